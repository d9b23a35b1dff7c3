import csv
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.boxes import iou
from tests.support.graphs import write_onnx
from tests.support.paths import MODELS


@pytest.mark.parametrize("order", "CF")
def test_a_npy_streams_to_a_npz(ndserve, order):
    write_onnx(Path("neg.onnx"), "g (float[N,2000] x) => (float[N,2000] y) { y = Neg(x) }")
    x = np.arange(4_002_000, dtype="f4").reshape(2001, 2000).copy(order)
    np.save("big.npy", x)
    # Imports would count otherwise.
    ndserve("run net.zip x.npy")
    tracemalloc.start()
    code, _ = ndserve("run neg.onnx big.npy -o y.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (code, peak < x.nbytes / 2) == (0, True)
    np.testing.assert_array_equal(np.load("y.npz")["y"], -x)


def test_rows_that_interact_are_cut_only_on_request(ndserve):
    write_onnx(Path("mix.onnx"), "g (float[N,1] x) => (float[N,1] y) { y = Softmax<axis=0>(x) }")
    np.save("x.npy", np.ones((200, 1)))
    for flags, share in (("", 1 / 200), ("--batch-size 4", 1 / 4)):
        ndserve(f"run mix.onnx x.npy -o y.npz {flags}")
        np.testing.assert_allclose(np.load("y.npz")["y"], np.full((200, 1), share), 1e-5)


def test_a_fixed_batch_size_is_asked_for_unless_it_is_one(ndserve):
    for n in (1, 2):
        write_onnx(Path(f"{n}.onnx"), f"g (float[{n},1] x) => (float[{n},1] y) {{ y = Neg(x) }}")
    np.save("x.npy", [[1], [2], [3], [4]])
    assert "pass --batch-size 2" in ndserve("run 2.onnx x.npy -o y.csv")[1]
    for line in ("1.onnx", "2.onnx --batch-size 2"):
        assert ndserve(f"run {line} x.npy -o y.csv")[0] == 0
        assert Path("y.csv").read_text() == "y\n-1.0\n-2.0\n-3.0\n-4.0\n"


def test_a_failure_keeps_the_old_output_and_the_rows_that_were_done(ndserve):
    Path("in.csv").write_text("5,6\n1,2\n1,oops\n")
    np.savez("y.npz", output=[7])
    code, text = ndserve("run net.zip in.csv --batch-size 2 -o y.npz")
    assert (code, "y.npz.partial" in text, np.load("y.npz")["output"]) == (1, True, [7])
    assert np.load("y.npz.partial")["output"].tolist() == [[14, 22], [10, 20]]


@pytest.mark.parametrize("output", ["x.npy", "link.npz", "net.zip"])
def test_an_input_is_never_overwritten(ndserve, output):
    Path("link.npz").symlink_to("x.npy")
    before = Path(output).read_bytes()
    assert "would overwrite" in ndserve(f"run net.zip input=x.npy -o {output}")[1]
    assert Path(output).read_bytes() == before


def test_a_folder_gives_boxes_by_file_and_outlives_a_bad_picture(ndserve):
    Path("photos/sub").mkdir(parents=True)
    sample = Path(shutil.copy(MODELS / "shapes/sample.png", "photos/2.png"))
    with Image.open(sample) as picture:
        picture.resize((2 * picture.width, 2 * picture.height)).save("photos/10.png")
    Image.new("RGB", (96, 96)).save("photos/sub/blank.jpg")
    Path("photos/3.png").write_bytes(sample.read_bytes()[:200])
    Path("photos/notes.txt").write_text("not a picture")
    code, text = ndserve("run", MODELS / "shapes", "photos", "-o", "boxes.csv")
    assert (code, "skipped photos/3.png" in text, "1 of 4 pictures" in text) == (3, True, True)

    *boxes, blank = csv.DictReader(Path("boxes.csv").read_text().splitlines())
    assert [box["file"] for box in boxes] == ["photos/2.png"] * 3 + ["photos/10.png"] * 3
    assert (blank["file"], blank["label"]) == ("photos/sub/blank.jpg", "")
    drawn = {x["label"]: x["box"] for x in json.loads((MODELS / "shapes/sample.json").read_text())}
    for box, scale in zip(boxes, [1, 1, 1, 2, 2, 2], strict=True):
        corners = [float(box[key]) / scale for key in ("x1", "y1", "x2", "y2")]
        assert iou(corners, drawn[box["label"]]) > 0.8
