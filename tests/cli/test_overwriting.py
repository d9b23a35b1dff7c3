"""A command replaces only what it could have written, and only with a whole file."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.graphs import write_onnx
from tests.support.paths import MODELS
from tests.support.server import COMMAND, wait_until
from tests.support.zips import write_affine

DIGIT = MODELS / "digits/sample.png"


@pytest.fixture
def belongings(ndserve):
    shutil.copy(DIGIT, "photo.png")
    write_affine(Path("other.zip"))
    write_onnx(Path("other.onnx"), "g (float[N] x) => (float[N] y) { y = Neg(x) }")
    np.savez("inputs.npz", data=[[1, 2]], output=[[3, 4]])
    for name, text in {
        "rows.csv": "a,b,output\n5,6,1\n",
        "more.csv": "a,b,output\n7,8,0\n",
        "bare.csv": "5,6\n",
        "rows.jsonl": '{"a": 5, "b": 6}\n',
        "body.json": '{"inputs": [[5, 6]]}',
        "page.html": "<!doctype html><title>Mine</title>",
    }.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("run net.zip x.npy -o", x) for x in ("photo.png", "other.zip", "other.onnx")),
        *(("run net.zip x.npy -o", x) for x in ("inputs.npz", "bare.csv", "rows.jsonl")),
        ("run net.zip rows.csv --skip output -o", "more.csv"),
        ("run net.zip bare.csv -o", "more.csv"),
        *(("export net.zip -o", x) for x in ("other.onnx", "other.zip", "photo.png")),
        (f"explain {MODELS / 'digits'} {DIGIT} -o", "photo.png"),
        ("explain net.zip x.npy -o", "inputs.npz"),
        ("load http://127.0.0.1:9 --model m --json", "body.json"),
        ("load http://127.0.0.1:9 --model m --html", "page.html"),
    ],
)
def test_a_file_of_another_kind_is_left_alone(ndserve, belongings, command, name):
    before = Path(name).read_bytes()
    code, text = ndserve(command, name)
    assert code == 1 and f"{name} exists and is not" in text
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("run net.zip x.npy -o", f"y.{x}") for x in ("csv", "tsv", "jsonl", "npz", "out")),
        ("run net.zip x.npy --top 1 --set labels=['a','b'] --encoding utf-16 -o", "y.csv"),
        (f"run {MODELS / 'shapes'} {MODELS / 'shapes/sample.png'} -o", "y.csv"),
        ("export net.zip -o", "y.onnx"),
        (f"explain {MODELS / 'digits'} {DIGIT} --method saliency -o", "y.png"),
        ("explain net.zip x.npy -o", "y.npz"),
    ],
)
def test_a_command_replaces_its_own_output_and_keeps_the_mode(ndserve, command, name):
    Path(name).touch(0o600)
    for _ in range(2):
        before = Path(name).stat().st_ino
        assert ndserve(command, name)[0] == 0
        assert Path(name).stat().st_ino != before and Path(name).stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == sorted(["net.zip", "x.npy", name])


def test_results_with_kept_columns_or_of_a_layer_are_replaced_too(ndserve):
    Path("rows.csv").write_text("the id,output,a,b\nx,1,5,6\n")
    for flags in "--layer layer0", "", "":
        assert ndserve(f"run net.zip rows.csv --keep 1,2 -o y.csv {flags}")[0] == 0
    assert Path("y.csv").read_text() == "the id,output,output_0,output_1\nx,1,14.0,22.0\n"


def test_a_second_run_does_not_write_into_the_first_ones_file(ndserve):
    Path("slow.py").write_text(
        "import os, time\n"
        "sync = os.fsync\n"
        "def wait(file):\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    sync(file)\n"
        "os.fsync = wait\n"
    )
    Path("first.csv").write_text("1,2\n")
    first = subprocess.Popen([*COMMAND, *"run net.zip first.csv -o y.csv --plugin slow.py".split()])
    try:
        wait_until(lambda: Path("y.csv.partial").exists() and Path("y.csv.partial").read_text())
        code, text = ndserve("run net.zip x.npy -o y.csv")
    finally:
        Path("go").touch()
        first.wait(60)
    assert code == 1 and "another process is writing y.csv" in text
    assert (first.returncode, Path("y.csv").read_text()) == (0, "output_0,output_1\n10.0,20.0\n")
