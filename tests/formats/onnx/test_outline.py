"""Large tensors are read apart from their graph, and held once."""

import mmap
import random
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ndserve
from ndserve.core import weight_store
from ndserve.formats.onnx.external import read_model
from tests.runtime.engines import MIB, engine_of, predict, resident
from tests.support.checks import close
from tests.support.graphs import compute_products, draw_matrices, write_onnx, write_products
from tests.support.outlines import check_outline, make_files
from tests.support.zips import write_products_zip

X = np.random.default_rng(0).standard_normal((2, 1024), "float32")
WRITERS = {"m.onnx": write_products, "m.zip": write_products_zip}


def can_store():
    with weight_store.WeightStore(MIB) as store:
        return weight_store.is_on_disk(store.keep(np.zeros(MIB, "uint8")))


needs_disk = pytest.mark.skipif(
    not can_store(), reason="needs Linux, and a temporary folder on a disk"
)


@pytest.mark.parametrize("form", ["raw", "listed", "constant", "float16"])
def test_a_tensor_stays_outside_however_it_was_written(tmp_path, form):
    [matrix] = draw_matrices(1, 1024)
    model = onnx.load(path := write_products(tmp_path / "m.onnx", [matrix]))
    graph, tensor = model.graph, model.graph.initializer[0]
    if form == "listed":
        tensor.CopyFrom(helper.make_tensor("w0", TensorProto.FLOAT, matrix.shape, matrix.ravel()))
    elif form == "constant":
        graph.node.insert(
            0, helper.make_node("Constant", [], ["w0"], value=graph.initializer.pop())
        )
    elif form == "float16":
        tensor.CopyFrom(numpy_helper.from_array(matrix := matrix.astype("float16"), "half"))
        graph.node.insert(0, helper.make_node("Cast", ["half"], ["w0"], to=TensorProto.FLOAT))
    onnx.save(model, path)
    outline, weights, _ = read_model(path)
    assert outline.ByteSize() < 1000
    assert [x.tobytes() for x in weights.values()] == [matrix.tobytes()]
    close(ndserve.load(path).predict(X)["output"], compute_products(X, [matrix]))


def test_large_indices_and_a_constant_with_gaps_still_load(tmp_path):
    text = """g (float[N] x) => (float[N] y) <int64 depth = {3}, float[2] values = {0, 1}> {
        hot = OneHot(indices, depth, values) gaps = IsNaN(table) ones = Cast<to = 1>(gaps)
        a = ReduceSum<keepdims = 0>(hot) b = ReduceSum<keepdims = 0>(ones) y = Sum(x, a, b) }"""
    model = onnx.load(path := write_onnx(tmp_path / "m.onnx", text))
    model.opset_import[0].version = 10
    model.graph.initializer.append(numpy_helper.from_array(np.arange(9000) % 3, "indices"))
    table = numpy_helper.from_array(np.full(20_000, np.nan, "float32"))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["table"], value=table))
    onnx.save(model, path)
    assert ndserve.load(path).predict([1.0])["y"].tolist() == [29_001]


def test_a_damaged_file_reads_as_protobuf_reads_it():
    draw = random.Random(0)
    for data in make_files():
        check_outline(data)
        for at in draw.choices(range(len(data)), k=300):
            check_outline(data[:at] + draw.randbytes(1) + data[at + draw.randrange(3) :])


def test_a_file_that_is_cut_inside_a_tensor_is_refused(tmp_path):
    path = write_products(tmp_path / "m.onnx", draw_matrices(2, 256))
    path.write_bytes(path.read_bytes()[:400_000])
    with pytest.raises(ndserve.ModelError, match="damaged or truncated"):
        ndserve.load(path)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_a_variant_has_the_weights_that_were_loaded(tmp_path, monkeypatch, name, has_room):
    if not has_room:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=MIB))
    matrices = draw_matrices(3, 1024)
    model = ndserve.load(path := WRITERS[name](tmp_path / name, matrices))
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    close(model.predict(X, outputs=["layer1"])["layer1"], compute_products(X, matrices[:2]))
    close(model.predict(X)["output"], compute_products(X, matrices))


@needs_disk
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_the_weights_are_held_once_and_all_variants_share_one_more_copy(tmp_path, name):
    engine_of(WRITERS[name](tmp_path / name, draw_matrices(1, 8)))
    path, before = WRITERS[name](tmp_path / name, draw_matrices(16, 1024)), resident()
    engine = engine_of(path)
    assert resident() < before + 1.4 * 64 * MIB
    for layer in range(6):
        predict(engine, X, [f"layer{layer}"])
    assert resident() < before + 2.5 * 64 * MIB
    assert 2 * 64 * MIB < engine.resident_bytes < 2.1 * 64 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux releases pages")
def test_a_callers_own_map_is_never_released():
    own = np.frombuffer(mmap.mmap(-1, MIB, flags=mmap.MAP_PRIVATE), "uint8")
    own[:] = 7
    weight_store.release_pages([own])
    assert own.min() == 7
