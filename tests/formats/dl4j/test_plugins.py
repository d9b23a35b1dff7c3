import numpy as np
import pytest

import ndserve
from ndserve.layers import Activation, Layer
from ndserve.layers.tracing import component
from ndserve.loading.models import open_model
from tests.support.zips import dense, stack, write_zip


class Cubic(Activation, dl4j="com.acme.Cubic"):
    leading_factor: float = 1.0

    def emit(self, x):
        return x * x * x * self.leading_factor


class Weighted(Layer, dl4j="com.acme.WeightedVertex"):
    ratio: float

    arity = 2
    independent_rows = True

    def emit(self, g, a, b):
        return a * self.ratio + b * (1 - self.ratio)


class Centred(Layer, dl4j="com.acme.CentringPreProcessor"):
    def emit(self, g, x):
        return x - x.reduce("ReduceMean", [0], keep=True)


def blend(tmp_path):
    config = {
        "networkInputs": ["a", "b"],
        "networkOutputs": ["mix"],
        "vertices": {"mix": {"@class": "com.acme.WeightedVertex", "ratio": 0.25}},
        "vertexInputs": {"mix": ["a", "b"]},
    }
    return write_zip(tmp_path / "net.zip", config)


@pytest.mark.parametrize(
    "entry", [{"@class": "com.acme.Cubic", "leadingFactor": 2}, {"Cubic": {"leadingFactor": 2}}]
)
def test_an_activation_gets_its_fields_in_either_dialect(tmp_path, entry):
    path = write_zip(tmp_path / "net.zip", stack(dense(1, 1, activationFn=entry)), [1, 1])
    assert ndserve.load(path).predict([[2]])["output"].item() == 54


def test_a_vertex_takes_several_inputs_and_may_declare_its_rows_independent(tmp_path):
    model = ndserve.load(blend(tmp_path))
    assert model.predict({"a": [[4.0]], "b": [[8.0]]})["mix"].item() == 7
    assert model.metadata["batching"]


def test_a_plugin_is_not_batched_unless_it_says_so(tmp_path):
    config = stack(dense(1, 1), preprocessors={"0": {"@class": "com.acme.CentringPreProcessor"}})
    model = ndserve.load(write_zip(tmp_path / "net.zip", config, [1, 0]))
    assert model.predict([[1], [3]])["output"].tolist() == [[-1], [1]]
    assert not model.metadata["batching"]


def test_an_export_runs_without_its_plugin(tmp_path, monkeypatch):
    open_model(blend(tmp_path), {})[2].export(tmp_path / "net.onnx")
    assert ndserve.load(tmp_path / "net.onnx").metadata["format"] == "export"
    monkeypatch.delitem(component.BY_TYPE, "com.acme.WeightedVertex")
    model = ndserve.load(tmp_path / "net.onnx")
    np.testing.assert_array_equal(model.predict({"a": [[4.0]], "b": [[8.0]]})["mix"], [[7]])
    assert "com.acme.WeightedVertex" in model.metadata["ignored"][0]
