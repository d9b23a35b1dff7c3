"""Which format a file counts as in a folder, and which reader it goes to."""

import subprocess
import sys
import zipfile

import pytest

import ndserve
from ndserve import ModelError
from ndserve.formats import registry
from ndserve.loading.folders import find_models
from tests.support.graphs import recurrent_network, write_onnx
from tests.support.zips import write_affine

RELU = "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }"


def read_wrapped(path, files, table, limits):
    """The reader of a made-up format, which is an ONNX file after four bytes."""
    from ndserve.formats.onnx.reader import read_onnx_file

    inner = path.with_name(".inner")
    inner.write_bytes(path.read_bytes()[4:])
    return read_onnx_file(inner, files, table, limits)


def test_an_entry_in_the_table_is_all_that_a_format_needs(tmp_path, monkeypatch):
    wrapped = registry.Format(
        "a wrapped file",
        suffix=".wrap",
        recognise=lambda _, head: head.startswith(b"WRAP"),
        reader=f"{__name__}:read_wrapped",
    )
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, wrapped))
    monkeypatch.setitem(registry.SERVED, ".wrap", wrapped)
    graph = write_onnx(tmp_path / "plain.onnx", RELU).read_bytes()
    (tmp_path / "new.data").write_bytes(b"WRAP" + graph)
    assert [entry.name for entry in find_models(tmp_path)] == ["new", "plain"]
    assert ndserve.load(tmp_path / "new.data").predict([[-1, 2]])["y"].tolist() == [[0, 2]]


def test_content_counts_before_a_suffix(tmp_path):
    write_onnx(tmp_path / "a.onnx", RELU).rename(tmp_path / "a.zip")
    write_affine(tmp_path / "b.onnx")
    formats = [ndserve.load(tmp_path / name).metadata["format"] for name in ("a.zip", "b.onnx")]
    assert formats == ["onnx", "dl4j"]


def test_samediff_as_model_zip_is_refused_and_not_passed_over(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("model.sdnb", b"SDNB")
    write_onnx(tmp_path / "other.onnx", RELU)
    with pytest.raises(ModelError, match="is a SameDiff model"):
        ndserve.load(tmp_path)


def test_a_file_loads_without_the_network_class(tmp_path):
    script = "import sys, ndserve; ndserve.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, write_affine(tmp_path / "m.zip")]
    imported = subprocess.check_output(command, text=True).split()
    assert "ndserve.formats.dl4j.archive" in imported
    assert not {"ndserve.formats.network", "ndserve.formats.onnx.reader"} & set(imported)


def test_threads_can_import_the_readers_at_once(tmp_path):
    recurrent_network().export(tmp_path / "export.onnx")
    paths = [tmp_path / "export.onnx", write_affine(tmp_path / "m.zip")]
    script = (
        "import sys; from concurrent.futures import ThreadPoolExecutor; from ndserve import load\n"
        "sys.setswitchinterval(1e-5)\n"
        "list(ThreadPoolExecutor(4).map(load, 2 * sys.argv[1:]))"
    )
    subprocess.run([sys.executable, "-c", script, *paths], check=True, timeout=60)
