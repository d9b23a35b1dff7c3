"""What a foreign graph takes, and which of its values a caller may see."""

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

import ndserve
from ndserve import InputError, ModelError
from tests.support.graphs import write_onnx

GAIN = (
    "g (float[N, 2] x, float[1] gain) => (float[N, 2] y) <float[1] gain = {2}> { y = Mul(x, gain) }"
)
CACHE = "g (float[N, T] x, float[N, P] past) => (float[N, Q] y) { y = Concat<axis = 1>(past, x) }"
WEIGHTED = """g (float[N, 2] x, int64[1] size, float[2] also) => (float[N, 2] y)
    <int8[2] q = {3, 4}, float scale = {0.5}, float[2] also = {1, 1}> {
    dequantized = DequantizeLinear(q, scale)
    constant = Constant<value = float[2] {7, 8}>()
    derived = Add(dequantized, also)
    shape = Shape(x)
    expanded = Expand(derived, shape)
    reshaped = Reshape(constant, size)
    cast = CastLike(reshaped, x)
    hidden = Mul(x, expanded)
    y = Add(hidden, cast)
}"""


@pytest.fixture
def load(tmp_path):
    return lambda text: ndserve.load(write_onnx(tmp_path / "g.onnx", text))


def test_only_values_that_depend_on_an_input_are_offered(load):
    model, inputs = load(WEIGHTED), {"x": [[1, 2]], "size": [2]}
    assert model.predict(inputs, outputs=["hidden"])["hidden"].tolist() == [[2.5, 6]]
    for name in "dequantized constant derived expanded reshaped cast".split():
        with pytest.raises(InputError, match=r"expected one of: 'y', 'hidden'$"):
            model.predict(inputs, outputs=[name])
        with pytest.raises(InputError, match="unknown output"):
            model.explain(inputs, output=name)


def test_an_admins_gradients_still_reach_the_others(load):
    model = load("""g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {3, 4}>
        { negated = Neg(w) y = Mul(x, negated) }""")
    assert model.backward([[5, 6]], [[1, 1]], wrt="negated")["negated"].tolist() == [5, 6]


def test_an_input_with_a_default_may_be_set(load):
    model = load(GAIN)
    assert model.predict([[1, 2]])["y"].tolist() == [[2, 4]]
    assert model.predict({"x": [[1, 2], [3, 4]], "gain": [3]})["y"].tolist() == [[3, 6], [9, 12]]
    assert model.predict({"x": [1, 2], "gain": [3]})["y"].tolist() == [[3, 6]]
    assert [x["optional"] for x in model.metadata["inputs"]] == [False, True]
    with pytest.raises(InputError, match="leave out 'gain'"):
        model.backward({"x": [[1, 2]], "gain": [3]}, [[1, 1]])


def test_an_input_of_the_optional_type_may_be_left_out(load):
    model = load("""g (optional(float[1]) b, float[N, 2] x) => (float[N, 2] y, bool has)
        { has = OptionalHasElement(b) y = Neg(x) }""")
    for inputs, has in ([[1, 2]], False), ({"x": [[1, 2]], "b": [0]}, True):
        got = model.predict(inputs)
        assert (got["y"].tolist(), got["has"]) == ([[-1, -2]], has)


def test_an_empty_cache_is_taken_in_every_form(tmp_path):
    client = TestClient(ndserve.create_app(write_onnx(tmp_path / "m.onnx", CACHE)))
    for past in [[]], *({"dtype": "float32", "shape": [1, 0], "data": x} for x in ([], [[]], "")):
        answer = client.post("/models/m/predict", json={"inputs": {"x": [[1, 2]], "past": past}})
        assert answer.json()["outputs"]["y"]["data"] == [[1, 2]]
    tensors = [
        {"name": name, "datatype": "FP32", "shape": [1, len(data)], "data": data}
        for name, data in (("x", [1, 2]), ("past", []))
    ]
    answer = client.post("/v2/models/m/infer", json={"inputs": tensors})
    assert answer.json()["outputs"][0]["data"] == [1, 2]
    for shape, cause in ([0, 3], "no size of zero"), ([10**12, 0], "multiply to"):
        past = {"dtype": "float32", "shape": shape, "data": []}
        answer = client.post("/models/m/predict", json={"inputs": {"x": [[1]], "past": past}})
        assert cause in answer.json()["error"]


@pytest.mark.parametrize("way", ["Identity(x)", "Cast<to = 7>(x)"])
def test_a_token_outside_its_table_is_refused_before_any_device_sees_it(load, way):
    model = load(f"""g ({"int64" if "Identity" in way else "float"}[N] x) => (float[N] y)
        <float[3] table = {{10, 20, 30}}> {{ rows = {way} y = Gather(table, rows) }}""")
    assert model.predict([2, -3])["y"].tolist() == [30, 10]
    assert model.metadata["inputs"][0]["vocabulary"] == 3
    assert "Cast" not in way or model.predict([1.5])["y"].tolist() == [20]
    for token in 3, -4:
        with pytest.raises(InputError, match=f"holds {token}; expected whole numbers from -3 to 2"):
            model.predict([0, token])


def test_a_nodes_name_does_not_decide_whose_fault_it_is(tmp_path):
    path = write_onnx(
        tmp_path / "g.onnx", "g (float[N] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"
    )
    model = onnx.load(path)
    model.graph.node[0].name = "Failed to allocate: CUDA error"
    onnx.save(model, path)
    with pytest.raises(InputError, match="cannot run this input"):
        ndserve.load(path).predict({"x": np.ones(1), "i": [5]})


def test_an_opset_that_is_too_old_is_named(tmp_path):
    text = '<ir_version: 3, opset_import: ["": 3]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "old.onnx")
    with pytest.raises(ModelError, match="has opset 3, and needs 7 or later"):
        ndserve.load(tmp_path / "old.onnx")


def test_an_empty_tensor_never_reaches_a_kernel_that_would_end_the_process(load):
    model = load("""g (float[N, 1, T] x, float[N, 1, P] past, bool b) => (float[N, 1, 1] y) {
        y = If(b) <then_branch = t () => (float[N, 1, 1] z) {
            both = Concat<axis = 2>(past, x)
            z = Einsum<equation = "abc,adc->abd">(both, both)
        }, else_branch = e () => (float[N, 1, 1] w) <int64[1] last = {2}>
            { w = ReduceSum(past, last) }>
    }""")
    empty = np.zeros((1, 1, 0))
    assert model.predict({"x": [[[3]]], "past": empty, "b": True})["y"].item() == 9
    with pytest.raises(InputError, match="Einsum is not known to take"):
        model.predict({"x": empty, "past": empty, "b": True})


def test_nor_does_one_that_has_only_its_size_from_an_empty_input(load):
    model = load("""g (float[N, T] x) => (float[N, N] y) <float one = {1}> {
        shape = Shape(x) ones = Expand(one, shape) both = Concat<axis = 0>(x, ones)
        y = Einsum<equation = "ab,cb->ac">(both, both)
    }""")
    with pytest.raises(InputError, match="Einsum is not known to take"):
        model.predict(np.zeros((1, 0)))


def test_an_operator_whose_name_is_not_text_is_damage(tmp_path):
    path = write_onnx(tmp_path / "g.onnx", "g (float[N] x) => (float[N] y) { y = Relu(x) }")
    path.write_bytes(path.read_bytes().replace(b"Relu", b"Rel\xff"))
    with pytest.raises(ModelError, match="a name in it is not UTF-8"):
        ndserve.load(path)
