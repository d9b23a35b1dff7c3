"""Numbers as people paste them, and files as they save them."""

import io
import json
import os

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.actions import (
    alert,
    card,
    cells,
    choose_file,
    press,
    run,
    save,
    save_csv,
    upload,
)

TABLE = np.array([[5.1, -3.5, 1400.25], [0.002, 3.0, 4.0]])
LISTS = {
    "list": str(TABLE.tolist()),
    "tuples": "x = [(5.1, -3.5, 1400.25),\n     (0.002, 3, 4),]",
    "lists in lines": "[5.1, \N{MINUS SIGN}3.5, 1400.25]\n[.002, +3, 4.]",
    "print": str(TABLE),
    "repr": repr(TABLE.astype(np.float32)),
    "source": f"np.array({TABLE.tolist()}, dtype=np.float32)",
    "list of arrays": repr(list(TABLE.astype(np.float32))),
    "list of scalars": repr([list(row) for row in TABLE]),
    "torch": f"tensor({TABLE.tolist()}, device='cuda:0', grad_fn=<AddBackward0>)",
}
REFUSED = {
    "[[1, 2], [3, 4]": "not closed",
    "[1,,2]": "missing",
    "[1, inf]": "“inf”",
    "[np.log(2), 1]": "“np.log”",
    str(np.zeros(2000)): "left out",
}
# Two readers of tables could easily differ on each of these.
DOUBTFUL = [
    ("single", "x\n0,5\n0,25"),
    ("same", "age,infected,dose,days\n1,0,2,3\n4,1,5,6"),
    ("same", "2020\t2021\t2022\t2023\n1.5\t2\t3\t4"),
    ("same", "0,1,2,3\n1.5,2,3,4"),
    ("same", "NA,NA,NA,NA\n1,2,3,4"),
    ("same", "0,5;5.125;1;2\n0,25;3;1;2"),
    ("same", "1.234;2.500;1;2"),
    ("same", "4,3,2,1\n5,6,7,"),
    ("same", "4|3|2|1"),
    ("same", "1, 2, 3, 4"),
    ("same", "5.1 3.5  1.4 0.2"),
    ("same", "(1.5)\t2.2\t7\t(4)"),
    ("same", "[kg]\t[m]\t[s]\t[A]\n4\t3\t2\t1"),
    ("same", ",a,b,c,d\n0,5.1,-3.5,2,1\n1,7,3,4,2"),
    ("same", "weight(kg)\tb\tc\td\r\n5,1\t-3,5\t2\t1\r\n"),
]


def read_values(page, name="y"):
    return np.array([row[1:] for row in cells(page, f"Values of {name}")], float)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_every_way_to_write_a_list_gives_its_numbers_or_the_cause(visit):
    page = visit()

    def convert(text):
        return page.evaluate(
            """async text => {
                const { isList, listToJson } = await import("./console/lists.js");
                try { return isList(text) && listToJson(text); }
                catch (error) { return error.message; }
            }""",
            text,
        )

    for name, text in LISTS.items():
        assert json.loads(convert(text)) == TABLE.tolist(), name
    assert json.loads(convert("[True, false, nan, None, np.nan]")) == [1, 0, None, None, None]
    for text, cause in REFUSED.items():
        assert cause in convert(text), text


def test_pasted_cells_get_what_ndserve_run_gives(visit, ndserve, folder, tmp_path):
    outcomes = set()
    for model, text in DOUBTFUL:
        page = visit(model, logs=[400])
        expect(page.get_by_role("heading", level=1)).to_have_text(model)
        (tmp_path / "in.csv").write_text(text, newline="")
        status, printed = ndserve("run", folder / f"{model}.onnx", "in.csv", "-o", "out.npz")
        run(page, text)
        outcomes.add(status)
        if status:
            # The advice differs, since a command has flags.
            cause = printed.partition("in.csv, ")[2].partition(";")[0].strip()
            assert cause.startswith("line ")
            expect(alert(page)).to_contain_text(cause)
            expect(alert(page)).not_to_contain_text("Content-Type")
        else:
            np.testing.assert_allclose(read_values(page), np.load("out.npz")["y"], rtol=1e-4)
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    ("model", "text", "option", "word", "want"),
    [
        ("single", "x\n0,5\n0,25", "delimiter", "semicolon", [[0.5], [0.25]]),
        ("same", "2020,2021,2022,2023\n4,3,2,1", "header", "present", [[4, 3, 2, 1]]),
        ("same", "1,250;3;2;1", "decimal", "comma", [[1.25, 3, 2, 1]]),
    ],
)
def test_a_doubt_is_settled_on_the_page_as_the_refusal_says(visit, model, text, option, word, want):
    page = visit(model, logs=[400])
    run(page, text)
    expect(alert(page)).to_contain_text(option)
    expect(alert(page)).to_contain_text("under “How cells are read”")
    page.get_by_role("combobox", name=option).select_option(word)
    press(page, "Run")
    assert read_values(page).tolist() == want


@pytest.mark.parametrize("days", [3, 5])
def test_the_user_says_which_way_the_steps_run(visit, days):
    page = visit("steps", logs=[400])
    features = np.random.default_rng(0).normal(size=(3, days)).round(2)
    for way, table in ("down", features.T), ("across", features):
        page.get_by_label("Steps run").select_option(way)
        run(page, "\n".join("\t".join(map(str, line)) for line in table))
        expect(page.get_by_role("group", name="The call")).to_contain_text(f"steps={way}")
        np.testing.assert_allclose(read_values(page)[:, 1:], features.T)
    saved = [[row[key] for key in ("step", "y_0", "y_1", "y_2")] for row in save_csv(page)]
    np.testing.assert_allclose(np.array(saved, float), np.c_[1 : days + 1, features.T], rtol=1e-6)
    run(page, "1.5,2,3\n4,5,6")
    expect(alert(page)).to_contain_text("let the steps run down")
    page.get_by_label("Steps run").select_option("down")
    run(page, "1.5,2\n4,3\n6,5")
    expect(alert(page)).to_contain_text("let the steps run across")


def test_a_column_is_one_sequence_for_a_model_of_one_feature(visit):
    page = visit("series")
    run(page, "price\n0.5\n0.2\n0.1")
    assert cells(page, "Values of y") == [["0", "1", "0.5"], ["0", "2", "0.2"], ["0", "3", "0.1"]]
    page.get_by_label("Steps run").select_option("across")
    run(page, "0.5,0.2\n0.1,0.7")
    expect(page.get_by_role("group", name="The call")).to_contain_text("across")
    assert cells(page, "Values of y")[2:] == [["1", "1", "0.1"], ["1", "2", "0.7"]]


def test_a_file_that_has_changed_is_asked_for_again(visit, tmp_path):
    page, path = visit("same"), tmp_path / "rows.csv"
    path.write_text("4,3,2,x")
    os.utime(path, (0, 1e9))
    choose_file(page, "Choose a file for x", path)
    expect(page.get_by_text("rows.csv")).to_be_visible()
    path.write_text("4,3,2,1\n")
    press(page, "Run")
    expect(alert(page)).to_contain_text("Choose it again")


def test_a_wrong_shape_gets_the_servers_words(visit, server):
    page = visit("foreign", logs=[400])
    page.get_by_role("textbox").fill(LISTS["repr"])
    page.keyboard.press("Control+Enter")
    assert read_values(page) == pytest.approx(3 * TABLE, rel=1e-4)
    # Three scores a row, but no labels and no probabilities.
    expect(page.get_by_role("group", name="Classes of y")).to_have_count(0)
    run(page, "[[1, 2], [3, 4]]")
    words = server.post("/models/foreign/predict", json=[[1, 2], [3, 4]]).json()["error"]
    expect(alert(page)).to_have_text(words)
    expect(card(page, "The same call")).to_be_hidden()


def test_a_file_is_read_or_gets_a_plain_message(visit):
    page, want = visit("same", logs=[400]), [[4.5, 3, 2, 1]]
    text = "größe\tb\tc\td\r\n4,5\t3\t2\t1\r\n"
    for name, content in {
        "x.npy": npy(np.asfortranarray(want, ">f8")),
        "x.CSV": text.encode("utf-8-sig"),
        "x.json": json.dumps(want).encode(),
    }.items():
        choose_file(page, "Choose a file for x", upload(name, content))
        press(page, "Run")
        expect(page.get_by_role("group", name="The call")).to_contain_text(name)
        assert read_values(page).tolist() == want
    for name, content, cause in [
        ("x.csv", b"", "x.csv is empty."),
        ("x.xlsx", b"PK", "x.xlsx is not read here"),
        ("x.txt", text.encode("utf-16"), "choose a charset"),
    ]:
        choose_file(page, "Choose a file for x", upload(name, content))
        press(page, "Run")
        expect(alert(page)).to_contain_text(cause)
    page.get_by_role("combobox", name="charset").select_option("utf-16")
    press(page, "Run")
    assert read_values(page).tolist() == want


def test_a_gray_picture_needs_no_axes_of_size_one_in_a_file_or_a_list(visit):
    page, one = visit("digits"), np.zeros((28, 28))
    one[4:24, 13:16] = 1
    press(page, "Numbers")
    choose_file(page, "Choose a file for input", upload("one.npy", npy(one)))
    press(page, "Run")
    expect(page.locator(".ranking .label").first).to_have_text("1")
    run(page, str(one.tolist()))
    expect(page.get_by_role("group", name="The call")).to_contain_text("inputs")
    expect(page.locator(".ranking .label").first).to_have_text("1")


def test_every_row_is_shown_and_saved(visit):
    page, rows = visit("same"), np.random.default_rng(0).normal(size=(1001, 4)).round(3)
    run(page, str(rows.tolist()))
    press(page, "Show more of the 1,001 rows")
    np.testing.assert_allclose(read_values(page), rows)
    saved = [[row[f"y_{n}"] for n in range(4)] for row in save_csv(page)]
    np.testing.assert_allclose(np.array(saved, float), rows, rtol=1e-6)
    answer = json.loads(save(page, "Save as JSON"))
    np.testing.assert_allclose(answer["outputs"]["y"]["data"], rows, rtol=1e-6)


def test_a_large_integer_is_never_rounded(visit):
    page, large = visit("whole"), str(2**62 + 1)
    run(page, f"[[{large}]]")
    assert cells(page, "Values of y") == [["0", large]]
    assert save_csv(page) == [{"y": large}]


def test_cells_are_raw_rows_to_a_datavec_model_and_a_logit_is_not_ranked(visit):
    page = visit("transformed", logs=[400])
    run(page, "1\t2")
    expect(alert(page)).to_contain_text("steps.json")
    run(page, "[[1, 2]]")
    assert len(cells(page, "Values of output")) == 1
    expect(page.locator(".ranking")).to_have_count(0)
