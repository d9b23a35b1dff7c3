"""A full disk gives one message that names the file, and leaves an older file whole."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ndserve import Network, layers
from ndserve.cli.export import int8
from tests.support.full_disk import limit_files
from tests.support.paths import MODELS
from tests.support.server import COMMAND, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's /dev/full")

DIGITS, DIGIT = MODELS / "digits", MODELS / "digits/sample.png"
INT8 = f"export {DIGITS} --precision int8 --calibrate {DIGIT} -o"


def read_folder():
    return {path: path.is_dir() or path.read_bytes() for path in Path().iterdir()}


@pytest.fixture(autouse=True)
def rows(ndserve):
    np.save("rows.npy", np.random.default_rng(0).random((5000, 2)))
    Path("rows.csv").write_text("1,2\n" * 1000)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("run net.zip rows.npy -o", f"y.{x}") for x in ("csv", "jsonl", "npz")),
        *(("run net.zip x.npy -o", f"y.{x}") for x in ("csv", "npz")),
        ("export net.zip -o", "y.onnx"),
        (INT8, "y.onnx"),
        (f"explain {DIGITS} {DIGIT} --method saliency -o", "y.png"),
        ("explain net.zip x.npy -o", "y.npz"),
    ],
)
def test_an_older_file_stays_whole(ndserve, command, name):
    assert ndserve(command, name)[0] == 0
    before, size = read_folder(), Path(name).stat().st_size
    for room in 0, size // 2, size - 1:
        with limit_files(room):
            code, text = ndserve(command, name)
        assert (code, text.replace(f"{Path.cwd()}/", "")) == (
            1,
            f"ndserve: error: {name}: File too large",
        )
        assert read_folder() == before


def test_a_working_file_of_onnxruntime_is_no_fault_of_the_model(ndserve, monkeypatch):
    def quantize(*arguments, usual=int8._quantize_export, **options):
        with limit_files(1000):
            return usual(*arguments, **options)

    monkeypatch.setattr(int8, "_quantize_export", quantize)
    before = read_folder()
    assert ndserve(INT8, "y.onnx") == (1, "ndserve: error: y.onnx: File too large")
    assert read_folder() == before


@pytest.mark.parametrize("kind", ["json", "html"])
def test_a_load_tests_report_is_named(ndserve, kind):
    before = read_folder()
    with serving("net.zip") as server, limit_files(100):
        line = f"load {server.base_url} --model net --duration 0.2s --warm-up 0s --concurrency 1"
        code, text = ndserve(line, f"--{kind}", "report")
    assert code == 1 and text.endswith("ndserve: error: report: File too large")
    assert read_folder() == before


def test_python_gets_an_os_error_with_the_files_name():
    network = Network.stack([layers.Dense(2)], input_shape=(3,))
    network.randomize_weights()
    network.export("y.onnx")
    before = read_folder()
    with pytest.raises(OSError) as caught, limit_files(100):
        network.export("y.onnx")
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, "y.onnx")
    assert read_folder() == before


def test_a_device_is_told_from_the_temporary_folder(ndserve, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    line = "run net.zip rows.npy -o /dev/full"
    assert ndserve(line) == (1, "ndserve: error: /dev/full: No space left on device")
    with limit_files(100):
        assert ndserve(line) == (1, f"ndserve: error: {tmp_path}: File too large")


@pytest.mark.parametrize(
    ("line", "unbuffered"),
    [("inspect net.zip", ""), ("run net.zip rows.csv", ""), ("run net.zip rows.csv", "1")],
)
def test_redirected_output_is_named(line, unbuffered):
    with open("printed", "wb") as file, limit_files(100):
        done = subprocess.run(
            [*COMMAND, *line.split()],
            stdout=file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            timeout=60,
        )
    assert done.stderr == b"ndserve: error: standard output: File too large\n"
    assert done.returncode == 1


def test_a_file_system_that_is_really_full(ndserve):
    Path("disk").mkdir()
    # The mount ends with the namespace, so nothing is left to unmount.
    mounted = 'exec unshare -rm sh -ec \'mount -t tmpfs -o size=16k tmpfs disk; eval "$0"\' "$@"'
    if subprocess.run(["sh", "-c", mounted, "sh", "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs with `unshare`")
    assert ndserve("run net.zip x.npy -o y.csv")[0] == 0
    script = (
        'cp y.csv disk; "$@" run net.zip rows.npy -o disk/y.csv || echo $?; '
        "cmp y.csv disk/y.csv; ls -A disk"
    )
    command = ["sh", "-c", mounted, "sh", script, *COMMAND]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stderr == "ndserve: error: disk/y.csv: No space left on device\n"
    assert done.stdout == "1\ny.csv\n"
