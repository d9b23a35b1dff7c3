import sys

import pytest

import ndserve
from tests.support.zips import normalizer, write_affine


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file name that is not UTF-8")
def test_an_ignored_file_is_listed_whatever_its_name(tmp_path):
    path = write_affine(tmp_path / "model.zip")
    (tmp_path / "norm\udcffalizer.bin").write_bytes(
        normalizer("STANDARDIZE", b"\0", [1, 2], [2, 4])
    )
    [note] = ndserve.load(path, settings={"normalize": False}).metadata["ignored"]
    assert note.startswith("norm\\udcffalizer.bin")
