import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import ndserve
from ndserve import InputError, ModelError
from ndserve.loading.models import open_model
from tests.support.graphs import recurrent_network, write_onnx

AFFINE = """g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {2, 3}> {
    scaled = Mul(x, w)
    y = Relu(scaled)
}"""


@pytest.fixture
def load(tmp_path):
    return lambda text, **settings: ndserve.load(
        write_onnx(tmp_path / "g.onnx", text), settings=settings
    )


def test_a_plain_file_runs_and_shows_inner_values(load):
    got = load(AFFINE).predict([[1, -1]], outputs=["y", "scaled"])
    assert (got["y"].tolist(), got["scaled"].tolist()) == ([[2, 0]], [[2, -3]])


def test_an_integer_input_takes_any_dtype_that_keeps_its_values(load):
    model = load("g (int32[N] x) => (int32[N] y) { y = Neg(x) }")
    assert model.predict(np.array([1.0, 2.0]))["y"].tolist() == [-1, -2]
    for wrong in (1.5, 2**31, np.nan):
        with pytest.raises(InputError, match="expected int32 values"):
            model.predict([wrong])


def test_the_example_shape_is_one_that_ran(load):
    model = load(
        "g (float[N, 1, H, W] x) => (float[N, C, A, B] y) { y = SpaceToDepth<blocksize = 16>(x) }"
    )
    assert model.metadata["inputs"][0]["example_shape"] == [1, 1, 32, 32]
    with pytest.raises(InputError, match="cannot run this input") as refusal:
        model.predict(np.zeros((1, 1, 5, 5)))
    assert ".cc" not in str(refusal.value)


def test_scaling_goes_into_the_graph_once(tmp_path):
    settings = {
        "inputs": {"x": {"mean": 1, "std": 2}},
        "outputs": {"y": {"mean": [5, 6], "std": 10}},
    }
    source, export = write_onnx(tmp_path / "g.onnx", AFFINE), tmp_path / "export.onnx"
    open_model(source, settings)[2].export(export)
    onnx.checker.check_model(export, full_check=True)
    x, want = np.array([[3, 5]], "float32"), [[25, 66]]
    assert onnxruntime.InferenceSession(export).run(None, {"x": x})[0].tolist() == want
    for path, given in ((source, settings), (export, {}), (export, settings)):
        assert ndserve.load(path, settings=given).predict(x)["y"].tolist() == want
    with pytest.raises(ModelError, match="holds its scaling"):
        ndserve.load(export, settings={"inputs": {"x": {"mean": 2}}})


def test_external_weights_are_read_from_the_models_own_folder_only(tmp_path):
    model = onnx.load(write_onnx(tmp_path / "net/model.onnx", AFFINE))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([2, 3], "f4"), "w"))
    onnx.save(
        model,
        tmp_path / "net/model.onnx",
        save_as_external_data=True,
        location="w.data",
        size_threshold=0,
    )
    assert ndserve.load(tmp_path / "net").predict([[1, 1]])["y"].tolist() == [[2, 3]]
    (tmp_path / "net/w.data").rename(tmp_path / "w.data")
    model.graph.initializer[0].external_data[0].value = "../w.data"
    (tmp_path / "net/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=r"external data of 'w'.*outside"):
        ndserve.load(tmp_path / "net")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (seq(float) x) => (int64 y) { y = SequenceLength(x) }", "'x' is not a tensor of real"),
        ("g (float[N] x) => (float[N] y) { y = Sparkle(x) }", "Sparkle"),
        (AFFINE.replace("{2, 3}", "{2, nan}"), "'w' holds NaN"),
    ],
)
def test_what_cannot_be_served_is_named(load, text, message):
    with pytest.raises(ModelError, match=message):
        load(text)


def test_every_truncation_is_refused(tmp_path):
    path = write_onnx(tmp_path / "g.onnx", AFFINE)
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError):
            ndserve.load(path)


@pytest.mark.parametrize(
    ("body", "batching"),
    [
        ("y = Softmax(x)", True),
        ("y = Add(x, row)", True),
        ("y = MatMul(x, square)", True),
        ("y = Gemm(x, square, row)", True),
        ("y = ReduceSum(x, one)", True),
        ("y = Concat<axis = -1>(x, x)", True),
        ("y = Reshape(x, same)", True),
        ("y = Softmax<axis = 0>(x)", False),
        ("y = Softmax<axis = -2>(x)", False),
        ("y = Add(x, square)", False),
        ("y = MatMul(square, x)", False),
        ("y = Gemm<transA = 1>(x, square)", False),
        ("y = ReduceSum(x)", False),
        ("m = ReduceMean(x, zero) y = Sub(x, m)", False),
        ("m = ReduceMax<keepdims = 0>(x, one) y = Sub(x, m)", False),
        ("t = Transpose(x) y = MatMul(x, t)", False),
        ("y = Concat<axis = 0>(x, x)", False),
        ("y = Reshape(x, column)", False),
        ("y = Gather(x, zero)", False),
        ("a = Squeeze(zero) y = CumSum(x, a)", False),
    ],
)
def test_only_graphs_known_to_keep_rows_apart_are_batched(load, body, batching):
    constants = """<float[2] row = {1, 2}, float[2, 2] square = {1, 2, 3, 4}, int64[1] zero = {0},
        int64[1] one = {1}, int64[2] same = {-1, 2}, int64[2] column = {-1, 1}>"""
    text = f"g (float[N, 2] x) => (float[A, B] y) {constants} {{ {body} }}"
    assert load(text).metadata["batching"] is batching
    assert load(text, batching=not batching).metadata["batching"] is not batching


def test_a_foreign_file_starts_without_the_layers(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    script = "import sys, ndserve; ndserve.load(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "ndserve.formats.onnx.source" in imported
    assert "ndserve.layers" not in imported


def test_an_export_finds_its_layers_in_a_fresh_process(tmp_path):
    recurrent_network().export(path := tmp_path / "m.onnx")
    script = "import sys, ndserve; print(ndserve.load(sys.argv[1]).metadata['format'])"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "export\n"
