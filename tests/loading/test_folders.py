import pickle
import zipfile

import pytest

import ndserve
from ndserve import ModelError
from ndserve.server.repository.catalog import Catalog
from tests.support.graphs import write_onnx
from tests.support.zips import write_affine

RELU = "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }"


def names(*paths):
    return list(Catalog(paths).scan(allow_none=False))


def test_a_repository_finds_models_by_content_and_skips_the_rest(tmp_path):
    write_affine(tmp_path / "checkpoint.bin")
    write_affine(tmp_path / "bare")
    write_affine(tmp_path / "folder/model.txt")
    write_affine(tmp_path / "renamed/best.zip")
    write_affine(tmp_path / ".hidden/model.zip")
    write_onnx(tmp_path / "graph.dat", RELU)
    (tmp_path / "README.md").write_text("hello")
    (tmp_path / "notes").mkdir()
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("cat.jpg", "meow")
    assert names(tmp_path) == ["bare", "checkpoint", "folder", "graph", "renamed"]


def test_a_damaged_model_is_found_so_that_it_can_fail(tmp_path):
    whole = write_affine(tmp_path / "half.bin")
    whole.write_bytes(whole.read_bytes()[:100])
    (tmp_path / "empty.zip").touch()
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "link.zip").symlink_to("gone")
    for folder, file in (("junk", "model.bin"), ("lonely", "model.toml")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text("# junk")
    assert names(tmp_path) == ["empty", "half", "junk", "link", "lonely", "pointer"]
    for name, message in (("junk", "not a DL4J zip"), ("lonely", "no model file")):
        with pytest.raises(ModelError, match=message):
            ndserve.load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("model.pt", "a PyTorch checkpoint"),
        ("pytorch_model.bin", "a PyTorch checkpoint"),
        ("net.keras", "a Keras model"),
        ("NET.H5", "a Keras model"),
        ("model.safetensors", "weights without a graph"),
        ("forest.joblib", "a Python pickle"),
    ],
)
def test_another_librarys_file_needs_an_export(tmp_path, name, kind):
    path = tmp_path / name
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    for content in path.read_bytes(), pickle.dumps({}):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"{name} looks like {kind}.*to ONNX"):
            ndserve.load(path)
    # What a file holds counts for more than its name.
    assert ndserve.load(write_affine(path)).predict([[1, 2]])["output"].tolist() == [[12, 24]]


def test_two_of_one_name_are_an_error(tmp_path):
    write_affine(tmp_path / "net.zip")
    write_affine(tmp_path / "net/model.zip")
    with pytest.raises(ModelError, match="same name: 'net'"):
        names(tmp_path)


def test_two_model_files_in_a_model_folder_are_an_error(tmp_path):
    write_affine(tmp_path / "model.zip")
    write_onnx(tmp_path / "model.onnx", RELU)
    with pytest.raises(ModelError, match="several models"):
        ndserve.load(tmp_path)


@pytest.mark.filterwarnings("ignore:ndserve ignores")
def test_another_model_in_a_model_folder_is_reported(tmp_path):
    write_affine(tmp_path / "model.zip")
    write_affine(tmp_path / "older.zip")
    assert "'older.zip'" in ndserve.load(tmp_path).metadata["ignored"][0]


@pytest.mark.filterwarnings("ignore:ndserve ignores")
def test_the_highest_version_that_loads_inherits_the_folders_files(tmp_path):
    for version in (2, 9, 10):
        write_affine(tmp_path / str(version) / "model.zip", scale=version)
    (tmp_path / "11").mkdir()
    (tmp_path / "11/model.zip").write_text("half-copied")
    (tmp_path / "labels.txt").write_text("a\nb")
    (tmp_path / "model.toml").write_text("[inputs.input]\nmean = 1\nstd = 1")
    (tmp_path / "10/model.toml").write_text("[inputs.input]\nstd = 2")
    for path in (tmp_path, tmp_path / "10/model.zip"):
        model = ndserve.load(path)
        assert model.metadata["labels"] == ["a", "b"]
        assert model.predict([[3, 5]])["output"].tolist() == [[20, 40]]
    assert ndserve.load(tmp_path).metadata["version"] == "10"


def test_the_current_folder_has_its_real_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write_affine(tmp_path / "iris/model.zip").parent)
    assert ndserve.load(".").metadata["name"] == "iris"


@pytest.mark.parametrize(
    ("name", "message"), [("missing", "does not exist"), ("", "holds no model")]
)
def test_a_path_without_models_says_so(tmp_path, name, message):
    with pytest.raises(ModelError, match=message):
        ndserve.load(tmp_path / name)


def test_a_volumes_lost_and_found_is_no_model(tmp_path):
    write_affine(tmp_path / "net.zip")
    write_affine(tmp_path / "lost+found/#131074")
    assert names(tmp_path) == ["net"]
