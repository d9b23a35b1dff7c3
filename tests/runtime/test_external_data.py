"""A foreign file's external data is read once, and never mapped."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

import ndserve
from ndserve.loading.models import open_model
from tests.support.graphs import TABLE, write_look_up


def test_overwriting_the_files_changes_nothing(tmp_path):
    model = ndserve.load(write_look_up(tmp_path), device="cpu")
    with (tmp_path / "data").open("r+b") as file:
        file.write(bytes(TABLE.nbytes + 4))
    assert model.predict([7, 99_999])["y"].tolist() == [7.5, 99_999.5]
    (tmp_path / "data").write_bytes(b"")
    assert model.predict([99_999], outputs=["found"])["found"].tolist() == [99_999]


def test_an_export_holds_the_data(tmp_path):
    _, _, blueprint = open_model(write_look_up(tmp_path / "source"), {})
    blueprint.export(tmp_path / "export.onnx")
    assert ndserve.load(tmp_path / "export.onnx").predict([70_000])["y"].tolist() == [70_000.5]


@pytest.mark.parametrize("length", [None, 0, 200_000])
def test_missing_or_half_copied_data_is_refused(tmp_path, length):
    path, data = write_look_up(tmp_path), tmp_path / "data"
    data.unlink() if length is None else data.write_bytes(data.read_bytes()[:length])
    with pytest.raises(ndserve.ModelError, match="external data") as refusal:
        ndserve.load(path)
    assert str(tmp_path) not in str(refusal.value)


def test_nan_is_found_in_external_data(tmp_path):
    with pytest.raises(ndserve.ModelError, match="'table' holds NaN"):
        ndserve.load(write_look_up(tmp_path, np.where(TABLE == 9, np.float32("nan"), TABLE)))


def answer(path):
    return ndserve.load(path).predict([7])["y"].item()


def test_a_linked_model_has_the_weights_beside_the_link(tmp_path):
    first, second = write_look_up(tmp_path / "1"), write_look_up(tmp_path / "2", 2 * TABLE)
    second.unlink()
    second.symlink_to("../1/model.onnx")
    assert (answer(first), answer(second), answer(tmp_path)) == (7.5, 14.5, 14.5)
    (tmp_path / "alone.onnx").symlink_to(first)
    assert answer(tmp_path / "alone.onnx") == 7.5


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_both_files_may_be_links_to_blobs_of_other_names(tmp_path, link):
    write_look_up(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in ("model.onnx", "a"), ("data", "b"):
        link(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob),
            tmp_path / "snapshot" / name,
        )
    assert answer(tmp_path / "snapshot") == 7.5


@pytest.mark.parametrize("shared", [["model.onnx"], ["data"], ["model.onnx", "data"]])
def test_either_file_may_lie_in_the_store_that_the_hubs_cache_shares(tmp_path, shared):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/c"
    snapshot.mkdir(parents=True)
    write_look_up(blobs)
    for name in "model.onnx", "data":
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    for number, name in enumerate(shared):
        (folder := tmp_path / f"blobs/0{number}").mkdir(parents=True)
        (blobs / name).symlink_to((blobs / name).rename(folder / "hash"))
    with pytest.raises(ndserve.ModelError, match="leaves the model's folder"):
        answer(snapshot / "model.onnx")
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1\n")
    assert answer(snapshot / "model.onnx") == 7.5


def test_data_that_cannot_be_had_is_named_with_the_reason(tmp_path, monkeypatch):
    path, data = write_look_up(tmp_path / "m"), tmp_path / "m/data"
    outside = data.rename(tmp_path / "private")
    with pytest.raises(ndserve.ModelError, match="'data' is missing"):
        answer(path)
    data.symlink_to(outside)
    with pytest.raises(ndserve.ModelError, match="leaves the model's folder"):
        answer(path)
    data.unlink()
    data.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ndserve.ModelError, match="Git LFS pointer"):
        answer(path)

    # No mode keeps root out, so the refusal is made here.
    def opened(file, *arguments, real=Path.open, **options):
        if file == data:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(file, *arguments, **options)

    monkeypatch.setattr(Path, "open", opened)
    with pytest.raises(ndserve.ModelError, match="'data': Permission denied"):
        answer(path)
