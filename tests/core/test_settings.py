import pytest

import ndserve
from ndserve import ModelError
from ndserve.core.settings import parse_overrides
from tests.support.zips import layer, stack, write_affine, write_zip


@pytest.fixture
def folder(tmp_path):
    return write_affine(tmp_path / "model.zip").parent


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normalise = false", "unknown key 'normalise' .did you mean 'normalize'"),
        ("[image]\nchanels = 'rgb'", "did you mean 'image.channels'"),
        ("[inputs.input]\nmaen = 1", "did you mean 'inputs.input.mean'"),
        ("[inputs.inptu]\nmean = 1\nstd = 1", "unknown input 'inptu' .did you mean 'input'"),
        ("[inputs.input]\nmean = 1", "expected mean and std"),
        ("[inputs.input]\nmean = [1, 2]\nstd = [1, 2, 3]", "do not pair up"),
        ("[inputs.input]\nshape = [-1, 3]", r"does not run.*needs shape \[-1, 2\]"),
        ("normalize = 'no'", "Invalid enum value 'no'"),
        ("conv1d_layout = 'sideways'", "conv1d_layout is 'sideways'"),
        ("device = 'tpu'", "tpu"),
        ("normalize = False", "not valid TOML.*line 1"),
        ("labels = ['a', 'b', 'c']", "3 labels, but the output has 2 classes"),
    ],
)
def test_a_mistake_in_model_toml_is_named(folder, text, message):
    (folder / "model.toml").write_text(text)
    with pytest.raises(ModelError, match=message):
        ndserve.load(folder)


@pytest.mark.parametrize(
    "data", [b"cat\ndog", b"cat\r\ndog\r\n", b"\xef\xbb\xbfcat\ndog\n\n", b" cat \rdog\r"]
)
def test_labels_are_the_same_however_they_were_saved(folder, data):
    (folder / "labels.txt").write_bytes(data)
    assert ndserve.load(folder).metadata["labels"] == ["cat", "dog"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_text_that_is_not_utf8_says_so(folder, encoding):
    (folder / "labels.txt").write_text("café\nthé", encoding)
    with pytest.raises(ModelError, match=r"labels\.txt .*save it as UTF-8"):
        ndserve.load(folder)


def test_overrides_win_key_by_key(folder):
    (folder / "model.toml").write_bytes(b"\xef\xbb\xbf[inputs.input]\r\nmean = 1\r\nstd = 2\r\n")
    model = ndserve.load(folder, settings=parse_overrides(["inputs.input.std=4"]))
    assert model.predict([[5, 9]])["output"].tolist() == [[12, 24]]


def test_set_reads_toml_or_plain_text():
    given = ["normalize=False", "image.range=[0, 1]", "image.channels=bgr", "dl4j_release=0.9.1"]
    assert parse_overrides(given) == {
        "normalize": False,
        "image": {"range": [0, 1], "channels": "bgr"},
        "dl4j_release": "0.9.1",
    }
    with pytest.raises(ModelError, match="expected KEY=VALUE"):
        parse_overrides(["normalize"])


def test_a_shape_fixes_the_free_sizes(tmp_path):
    path = write_zip(tmp_path / "net.zip", stack(layer("RnnLossLayer")))
    model = ndserve.load(path, settings={"inputs": {"input": {"shape": [-1, 3, 5]}}})
    assert model.metadata["outputs"][0]["shape"] == [-1, 3, 5]
