import json

import numpy as np
import onnx
import onnxruntime
import pytest

import ndserve
from ndserve import ModelError
from ndserve.loading.models import open_model
from tests.support.graphs import recurrent_network
from tests.support.paths import MODELS
from tests.support.zips import normalizer, write_affine


@pytest.fixture
def export(tmp_path):
    data = normalizer("STANDARDIZE", b"\1", [1, 2], [2, 4], [100, 200], [10, 1])
    source = write_affine(tmp_path / "source/model.zip", normalizer=data)
    open_model(source, {"labels": ["a", "b"]})[2].export(tmp_path / "export.onnx")
    return tmp_path / "export.onnx"


def edit(path, change):
    model = onnx.load(path)
    change(model)
    onnx.save(model, path)


def test_the_normalizer_is_in_the_graph_and_can_still_be_switched_off(export):
    x = np.array([[5, 6]], "float32")
    assert onnxruntime.InferenceSession(export).run(["output"], {"input": x})[0].tolist() == [
        [240, 222]
    ]
    assert ndserve.load(export).predict(x)["output"].tolist() == [[240, 222]]
    assert ndserve.load(export, settings={"normalize": False}).predict(x)["output"].tolist() == [
        [20, 32]
    ]


def test_a_detector_keeps_its_labels_and_picture_settings(tmp_path):
    open_model(MODELS / "shapes", {})[2].export(tmp_path / "shapes.onnx")
    picture = (MODELS / "shapes/sample.png").read_bytes()
    want = ndserve.load(MODELS / "shapes").detect(picture)
    assert len(want[0]) == 3
    assert ndserve.load(tmp_path / "shapes.onnx").detect(picture) == want


def test_an_export_of_an_export_is_the_same_file(export, tmp_path):
    open_model(export, {})[2].export(tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == export.read_bytes()


def test_state_from_a_network_continues_in_its_export(tmp_path):
    network, x = recurrent_network(), np.random.default_rng(0).normal(size=(2, 3, 6))
    network.export(tmp_path / "net.onnx")
    source = ndserve.load(network)
    state = source.predict(x[..., :2], state={}).state
    got = ndserve.load(tmp_path / "net.onnx").predict(x[..., 2:], state=state)["output"]
    np.testing.assert_allclose(got, source.predict(x)["output"][..., 2:], atol=1e-6)


def test_a_graph_that_another_tool_changed_is_served_as_it_now_is(export):
    def negate(model):
        model.graph.node[-1].op_type = "Neg"

    edit(export, negate)
    model = ndserve.load(export)
    assert model.predict([[5, 6]])["output"].tolist() == [[-240, -222]]
    assert "changed after it was exported" in model.metadata["ignored"][0]
    assert model.metadata["labels"] == ["a", "b"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99}, "format 99"), ({"scaled": 1}, "damaged"), ({"network": {}}, "damaged")],
)
def test_metadata_that_cannot_be_read_is_refused(export, change, message):
    def rewrite(model):
        entry = model.metadata_props[0]
        entry.value = json.dumps(json.loads(entry.value) | change)

    edit(export, rewrite)
    with pytest.raises(ModelError, match=message):
        ndserve.load(export)
