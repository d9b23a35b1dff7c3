"""Numbers as people paste them, and .npy files as NumPy writes them."""

import base64
import io

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.actions import card, cells, press

TABLE = np.array([[5.1, -3.5, 1400.25], [0.002, 3.0, 4.0]])
PASTED = {
    "excel": "5.1\t-3.5\t1400.25\r\n0.002\t3\t4\r\n",
    "excel with headings": "a\tb (cm)\tc\n5.1\t-3.5\t1400.25\t\n\n2.00E-03\t3\t4\t\n",
    "thousands": "5.1\t\N{MINUS SIGN}3.5\t1,400.25\n0.002\t3\t4",
    "german excel": "5,1\t-3,5\t1.400,25\n0,002\t3\t4",
    "semicolons": "5,1;-3,5;1400,25\n0,002;3;4",
    "french thousands": "5,1;-3,5;1\N{NARROW NO-BREAK SPACE}400,25\n0,002;3;4",
    "csv": "\N{ZERO WIDTH NO-BREAK SPACE}5.1, -3.5, 1400.25\n.002, +3, 4.",
    "quoted csv": '"5,1","-3,5","1400,25"\n"0,002",3,4',
    "pandas csv": ",a,b,c\n0,5.1,-3.5,1400.25\n1,0.002,3,4",
    "pandas print": "       a    b        c\n0  5.100 -3.5  1400.25\n1  0.002  3.0     4.00",
    "savetxt": "5.1e+00 -3.5e+00 1.40025e+03\n2.0e-03 3.0e+00 4.0e+00\n",
    "list": str(TABLE.tolist()),
    "tuples": "x = [(5.1, -3.5, 1400.25),\n     (0.002, 3, 4),]",
    "lists in lines": "[5.1, -3.5, 1400.25]\n[0.002, 3, 4]",
    "print": str(TABLE),
    "repr": repr(TABLE.astype(np.float32)),
    "source": f"np.array({TABLE.tolist()}, dtype=np.float32)",
    "list of arrays": repr(list(TABLE.astype(np.float32))),
    "list of scalars": repr([list(row) for row in TABLE]),
    "torch": f"tensor({TABLE.tolist()}, device='cuda:0', grad_fn=<AddBackward0>)",
}
REFUSED = {
    "": "no numbers",
    "1\t\t3": "Line 1: A cell is empty",
    "1 2\n3 x": "Line 2: “x”",
    "1,234\t5": "decimals or thousands",
    "1,5\t2.5": "decimal point",
    "5,1 3,5": "“1 3”",
    "1 2\n3": "rows differ",
    "[[1, 2], [3, 4]": "not closed",
    "[1, inf]": "“inf”",
    "12%": "“12%”",
    "[np.log(2), 1]": "“np.log”",
    str(np.zeros(2000)): "left out",
}


def call(page, module, function, *arguments):
    return page.evaluate(
        """async ([module, name, given]) => {
            try { return (await import(`./console/${module}.js`))[name](...given); }
            catch (error) { return error.message; }
        }""",
        [module, function, list(arguments)],
    )


def test_every_way_to_paste_a_table_gives_the_table_or_the_cause(visit):
    page = visit()
    for name, text in PASTED.items():
        found = call(page, "numbers", "parseNumbers", text)
        assert isinstance(found, dict), (name, found)
        assert (found["shape"], found["values"]) == ([2, 3], TABLE.ravel().tolist()), name
    found = call(page, "numbers", "parseNumbers", "[True, false, nan, None, np.nan]")
    np.testing.assert_equal(found["values"], [1, 0, np.nan, np.nan, np.nan])
    for text, cause in REFUSED.items():
        assert cause in call(page, "numbers", "parseNumbers", text), text


def test_a_paste_gains_axes_of_size_one_and_is_never_rearranged(visit):
    page = visit()
    for pasted, forms, fitted in [
        ([4], [[-1, 4]], [1, 4]),
        ([4, 1], [[-1, 4]], [1, 4]),
        ([4], [[-1, 1]], [4, 1]),
        ([9, 1], [[-1, 1, -1]], [1, 1, 9]),
        ([28, 28], [[-1, 784], [-1, 1, 28, 28]], [1, 1, 28, 28]),
        ([28, 28], [[-1, 28, 28, 1]], [1, 28, 28, 1]),
        ([784], [[-1, 1, 28, 28]], [1, 1, 28, 28]),
        ([2, 2], [[-1, 4]], [2, 2]),
        ([9, 3], [[-1, 3, -1]], [9, 3]),
    ]:
        spec = {"shape": forms[0], "also_accepts": forms[1:]}
        assert call(page, "arrays", "fittedShape", pasted, spec) == fitted, (pasted, forms)


def test_npy_files_of_any_order_and_type_are_read_and_written(visit):
    page, random = visit(), np.random.default_rng(0)
    for dtype, order in zip(
        ["<f4", ">f8", "<f2", "|u1", ">i2", "<i8", "|b1"], "CFFCFCF", strict=True
    ):
        array = np.asarray(
            random.integers(0, 100, (2, 3, 4)) * random.integers(0, 2, 4), dtype, order
        )
        np.save(file := io.BytesIO(), array)
        read, written = page.evaluate(
            """async bytes => {
                const { readNpy, writeNpy } = await import("./console/npy.js");
                const read = await readNpy(new File([new Uint8Array(bytes)], "x.npy"));
                return [read, [...new Uint8Array(await writeNpy(read, "y.npy").arrayBuffer())]];
            }""",
            list(file.getvalue()),
        )
        values = np.frombuffer(base64.b64decode(read["data"]), read["dtype"]).reshape(read["shape"])
        np.testing.assert_array_equal(values, array)
        np.testing.assert_array_equal(np.load(io.BytesIO(bytes(written))), array)


def test_pasted_rows_are_run_and_a_wrong_shape_gets_the_servers_words(visit, server):
    page = visit("foreign", logs=[400])
    page.get_by_role("textbox").fill(PASTED["excel with headings"])
    page.keyboard.press("Control+Enter")
    shown = np.array(cells(page, "Values of y"), float)
    assert shown[:, 1:] == pytest.approx(3 * TABLE, rel=1e-4)
    expect(card(page, "Input")).to_contain_text("without the headings")
    # Three scores a row, but no labels and no probabilities.
    expect(page.locator(".ranking")).to_have_count(0)

    page.get_by_role("textbox").fill("1 2\n3 4")
    press(page, "Run")
    words = server.post("/models/foreign/predict", json=[[1, 2], [3, 4]]).json()["error"]
    expect(card(page, "Answer").get_by_role("alert")).to_have_text(words)
    expect(card(page, "The same call")).to_be_hidden()


def test_cells_are_raw_rows_to_a_datavec_model_and_a_logit_is_not_ranked(visit):
    page = visit("transformed")
    page.get_by_role("textbox").fill("1\t2")
    press(page, "Run")
    expect(card(page, "Answer").get_by_role("alert")).to_contain_text("DataVec")
    page.get_by_role("textbox").fill("[[1, 2]]")
    press(page, "Run")
    assert len(cells(page, "Values of output")) == 1
    expect(page.locator(".ranking")).to_have_count(0)
