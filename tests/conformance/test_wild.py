"""Networks that DL4J's users published, through a real server."""

import json

import numpy as np
import onnx
import pytest

import ndserve
from ndserve.loading.models import open_model
from tests.support.checks import close
from tests.support.paths import shared, shared_folders
from tests.support.rewrites import SERVING_FLAGS, force_winograd
from tests.support.server import serving

REFUSALS = {
    "nan-weights": "layer 'layer0' has NaN weights",
    "mesh-damaged-sidecar": "normalizer.bin is damaged",
    "conv1d-sum-pool": "conv1d_layout",
    "audiveris-symbols": "'means.bin in model.zip', 'stds.bin in model.zip' may be",
}
CASES = shared_folders("wild-models")
SOUND = [case for case in CASES if case.id not in REFUSALS]


@pytest.fixture(scope="module", params=SERVING_FLAGS.values(), ids=SERVING_FLAGS)
def server(request):
    with serving(shared("wild-models"), *request.param) as server:
        yield server


def example_inputs(metadata, rows=1):
    random = np.random.default_rng(0)
    return {
        spec["name"]: random.random([rows, *spec["example_shape"][1:]], np.float32)
        for spec in metadata["inputs"]
        if not spec["optional"]
    }


def assert_answers(server, name):
    metadata = server.get(f"/models/{name}").json()
    outputs = server.predict(name, example_inputs(metadata))
    assert {key: list(array.shape) for key, array in outputs.items()} == {
        spec["name"]: spec["example_shape"] for spec in metadata["outputs"]
    }
    assert all(np.isfinite(array).all() for array in outputs.values())
    assert not [note for note in metadata["ignored"] if "the field" in note]


@pytest.mark.parametrize("folder", SOUND)
def test_model_answers(server, folder):
    assert_answers(server, folder.name)
    source = json.loads((folder / "source.json").read_text())
    if source["task"] == "mnist":
        digits = np.load(shared("mnist-sample.npz"))
        for shape in ((500, 784), (500, 1, 28, 28)):
            got = server.predict(folder.name, {"input": digits["x_test"].reshape(shape) / 255})
            right = np.sum(got["output"].argmax(axis=1) == digits["y_test"])
            assert abs(right - round(500 * source["accuracy_500"])) <= 1


@pytest.mark.parametrize("name", ["devanagari-keras", "minesweeper-cnnloss"])
def test_winograds_convolution_keeps_a_trained_models_answer(name):
    plain = ndserve.load(shared("wild-models") / name, device="cpu", settings={"optimize": False})
    with force_winograd():
        model = ndserve.load(shared("wild-models") / name, device="cpu")
    assert model.metadata["optimizations"] == ["winograd"]
    inputs = example_inputs(model.metadata, rows=8)
    close(*model.predict(inputs).values(), *plain.predict(inputs).values())


@pytest.mark.parametrize(("name", "cause"), REFUSALS.items())
def test_model_is_refused_with_its_cause(server, name, cause):
    assert server.states()[name]["state"] == "failed"
    assert cause in server.states()[name]["error"]


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("mesh-damaged-sidecar", "normalize=false"),
        ("audiveris-symbols", "normalize=false"),
        ("conv1d-sum-pool", "conv1d_layout=beta7"),
    ],
)
def test_setting_lifts_the_refusal(name, setting):
    with serving(shared("wild-models") / name, "--set", setting) as server:
        assert_answers(server, name)


@pytest.mark.parametrize("folder", SOUND)
def test_export_answers_as_its_source(folder, tmp_path):
    open_model(folder, {})[2].export(tmp_path / "export.onnx")
    onnx.checker.check_model(tmp_path / "export.onnx", full_check=True)
    source, export = ndserve.load(folder), ndserve.load(tmp_path / "export.onnx")
    for key in ("inputs", "outputs", "layers", "scaling", "batching"):
        assert export.metadata[key] == source.metadata[key]
    inputs = example_inputs(source.metadata, rows=2)
    for spec in source.metadata["inputs"]:
        if spec["optional"]:
            inputs[spec["name"]] = mask = np.ones([2, *spec["example_shape"][1:]])
            mask[0, ..., -2:] = 0
    np.testing.assert_equal(dict(export.predict(inputs)), dict(source.predict(inputs)))


def test_each_axis_before_a_flatten_is_checked():
    model = ndserve.load(shared("wild-models") / "flappy-a3c")
    for height, width in ((44, 100), (51, 107)):
        assert model.predict(np.zeros((1, 4, height, width)))["softmax"].shape[0] == 1
    for height, width in ((43, 100), (52, 100), (44, 108), (100, 44)):
        with pytest.raises(ndserve.InputError, match=r"needs shape \[1, 32, 4, 11\]"):
            model.predict(np.zeros((1, 4, height, width)))
