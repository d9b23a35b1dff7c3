import json
import socket
import subprocess

import numpy as np
import pytest

from ndserve.runtime.devices import probe_cuda
from tests.support.graphs import recurrent_network
from tests.support.paths import MODELS
from tests.support.server import COMMAND, serving
from tests.support.zips import dense, nd4j, normalizer, stack, write_affine, write_zip


def test_inspect_shows_shapes_layers_and_scaling(ndserve):
    code, text = ndserve("inspect net.zip")
    assert code == 0
    assert all(part in text for part in ("[-1, 2]", "Dense", "6 parameters", "mean [1, 2]"))
    metadata = json.loads(ndserve("inspect net.zip --json --set normalize=false")[1])
    assert metadata["scaling"]["inputs"] == {}
    assert metadata["ignored"] == ["normalizer.bin in net.zip, since normalize = false"]


def test_a_name_cannot_drive_the_terminal(ndserve, tmp_path):
    write_zip(tmp_path / "odd.zip", stack(dense(1, 1, layerName="a\x1b[2Jb")), [1, 0])
    assert r"a\x1b[2Jb" in ndserve("inspect odd.zip")[1]


def test_export_then_run(ndserve):
    assert ndserve("export net.zip -o net.onnx")[0] == 0
    assert ndserve("run net.onnx x.npy -o y.npz")[0] == 0
    assert np.load("y.npz")["output"].tolist() == [[14, 22]]
    assert ndserve("run net.zip x.npy --expect y.npz")[0] == 0


def test_expect_reads_what_nd4j_wrote(ndserve, tmp_path):
    (tmp_path / "in.bin").write_bytes(nd4j(np.array([[5.0, 6], [1, 2]]), "JAVACPP"))
    (tmp_path / "out.bin").write_bytes(nd4j(np.array([[14, 22], [10, 20]], "float32"), order="F"))
    code, text = ndserve("run net.zip in.bin --expect out.bin")
    assert (code, "output: matches" in text) == (0, True)


@pytest.mark.parametrize(
    ("expected", "flags", "code", "message"),
    [
        ([[20, 32]], "", 1, "They match with normalize = false"),
        ([[20, 32]], "--set normalize=false", 0, "matches"),
        ([[14, 22.5]], "", 1, "at [0, 1], is 22 and should be 22.5"),
        ([[14, 22.5]], "--atol 0.6", 0, "matches"),
        ([[14, np.nan]], "--atol 99", 1, "does not help"),
        ([[14, 22, 0]], "", 1, "got shape [1, 2]"),
    ],
)
def test_expect_says_how_outputs_differ(ndserve, expected, flags, code, message):
    np.save("y.npy", expected)
    got = ndserve(f"run net.zip x.npy --expect y.npy {flags}")
    assert (got[0], message in got[1]) == (code, True), got


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("shapes", "--threshold 0.9 -o y.npz", "--threshold is for boxes"),
        ("shapes", "--iou 0 --layer output", "--iou is for boxes"),
        ("digits", "--atol 1", "--atol is for --expect"),
        ("shapes", "--top 2", "--top is for a classifier"),
        ("digits", "--threshold 0.5", "--threshold is for a detector"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(ndserve, model, flags, message):
    code, text = ndserve(f"run {flags}", MODELS / model, MODELS / model / "sample.png")
    assert (code, message in text) == (1, True), text


def test_statistics_that_do_not_fit_are_traced_to_their_file(ndserve, tmp_path):
    three = normalizer("STANDARDIZE", b"\0", [1, 2, 3], [1, 1, 1])
    write_affine(tmp_path / "inside/model.zip", normalizer=three)
    write_affine(tmp_path / "beside/model.zip").with_name("scaler.bin").write_bytes(three)
    assert "normalizer.bin in model.zip does not fit" in ndserve("inspect inside")[1]
    assert "scaler.bin does not fit" in ndserve("inspect beside")[1]
    own = "--set normalize=false --set inputs.input.mean=[1,2,3] --set inputs.input.std=1"
    assert "model.toml: the scaling of 'input' has 3" in ndserve(f"inspect beside {own}")[1]


def test_run_takes_masks_layers_and_state(ndserve):
    recurrent_network().export("rnn.onnx")
    x = np.random.default_rng(0).normal(size=(1, 3, 4))
    for name, array in {
        "all": x,
        "head": x[..., :3],
        "tail": x[..., 3:],
        "m": [[1, 1, 1, 0]],
    }.items():
        np.save(name, array)
    ndserve("run rnn.onnx input_mask=m.npy all.npy --layer memory -o masked.npz")
    assert np.load("masked.npz")["memory"].any(axis=1).tolist() == [[True, True, True, False]]
    ndserve("run rnn.onnx all.npy -o whole.npz")
    for part in ("head", "tail"):
        ndserve(f"run rnn.onnx {part}.npy --state state.npz -o part.npz")
    want = np.load("whole.npz")["output"][..., 3:]
    np.testing.assert_allclose(np.load("part.npz")["output"], want, atol=1e-6)


def test_run_shows_a_pictures_boxes(ndserve):
    _, text = ndserve("run", MODELS / "shapes", MODELS / "shapes/sample.png")
    assert all(label in text for label in ("3 box(es)", "circle", "rectangle", "triangle"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect missing.zip", "missing.zip does not exist"),
        ("inspect x.npy", "not a DL4J zip or an ONNX file"),
        ("inspect net.zip --set normalise=false", "did you mean 'normalize'"),
        ("inspect net.zip --plugin no_such_module", "no_such_module"),
        ("export net.zip -o net.zip", "would overwrite net.zip"),
        ("export net.zip -o nowhere/net.onnx", "a folder that exists"),
        ("run net.zip missing.npy", "missing.npy: No such file"),
        ("run net.zip x.npy x.npy", "got 2 files"),
        ("run net.zip net.zip", "not a .npz of arrays"),
        ("run net.zip x.npy -o nowhere/y.npz", "there is no folder nowhere"),
        ("serve --port 0 missing", "missing does not exist"),
        ("serve --port 0 --set colour=red", "unknown key 'colour'"),
        ("serve --port 0 --name one", "needs exactly one model"),
        ("serve --port 99999", "from 0 to 65535"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_gives_one_message_and_a_failing_exit(ndserve, line, message):
    code, text = ndserve(line)
    assert code != 0
    assert message in text
    assert len(text.strip().splitlines()) == 1


def test_a_port_in_use_is_named(ndserve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, text = ndserve("serve --port", taken.getsockname()[1])
    assert (code, "already in use" in text) == (1, True)


@pytest.mark.skipif(probe_cuda() is None, reason="needs a machine where CUDA does not work")
def test_cuda_fails_at_start_rather_than_falling_back():
    command = [*COMMAND, "serve", "--port", "0", "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith("ndserve: error: the device cuda was asked for")


def test_variables_stand_in_for_flags_and_flags_win(tmp_path):
    variables = {"NDSERVE_NAME": "mine", "NDSERVE_PORT": "1"}
    variables["NDSERVE_SET"] = """"labels=['a', 'b']" batching=false"""
    with serving(write_affine(tmp_path / "net.zip"), env=variables) as server:
        metadata = server.get("/models/mine").json()
        assert (metadata["labels"], metadata["batching"]) == (["a", "b"], False)
        assert server.base_url.port != 1
