"""A foreign file's external data is read once, and never mapped."""

import numpy as np
import onnx
import pytest

import ndserve
from ndserve.loading import open_model
from tests.support.graphs import write_onnx

# Gather reads its table in place, where MatMul would have made a copy.
LOOK_UP = """g (int64[N] x) => (float[N] y) <float[1] table = {0}> {
    found = Gather(table, x)
    half = Constant<value = float[1] {0}>()
    y = Add(found, half)
}"""
TABLE = np.arange(100_000, dtype="float32")


def saved(folder, table=TABLE):
    path = write_onnx(folder / "model.onnx", LOOK_UP)
    model = onnx.load(path)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(table, "table"))
    model.graph.node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([0.5])))
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


def test_overwriting_the_files_changes_nothing(tmp_path):
    model = ndserve.load(saved(tmp_path), device="cpu")
    with (tmp_path / "data").open("r+b") as file:
        file.write(bytes(TABLE.nbytes + 4))
    assert model.predict([7, 99_999])["y"].tolist() == [7.5, 99_999.5]
    (tmp_path / "data").write_bytes(b"")
    assert model.predict([99_999], outputs=["found"])["found"].tolist() == [99_999]


def test_an_export_holds_the_data(tmp_path):
    _, _, blueprint = open_model(saved(tmp_path / "source"), {})
    blueprint.export(tmp_path / "export.onnx")
    assert ndserve.load(tmp_path / "export.onnx").predict([70_000])["y"].tolist() == [70_000.5]


@pytest.mark.parametrize("length", [None, 0, 200_000])
def test_missing_or_half_copied_data_is_refused(tmp_path, length):
    path, data = saved(tmp_path), tmp_path / "data"
    data.unlink() if length is None else data.write_bytes(data.read_bytes()[:length])
    with pytest.raises(ndserve.ModelError, match="external data") as refusal:
        ndserve.load(path)
    assert str(tmp_path) not in str(refusal.value)


def test_nan_is_found_in_external_data(tmp_path):
    with pytest.raises(ndserve.ModelError, match="'table' holds NaN"):
        ndserve.load(saved(tmp_path, np.where(TABLE == 9, np.float32("nan"), TABLE)))
