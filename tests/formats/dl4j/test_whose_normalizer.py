"""A normalizer that cannot be read, or may be another model's, is never passed over in silence."""

import io
import re
import struct
import zipfile

import numpy as np
import pytest

import ndserve
from ndserve import ModelError
from ndserve.loading.models import open_model
from tests.support.graphs import write_onnx
from tests.support.server import serving
from tests.support.zips import nd4j, normalizer, utf, write_affine

pytestmark = pytest.mark.filterwarnings("ignore:ndserve ignores")

# The network is 2 * x + [10, 20], and the input is [5, 6].
OURS, SCALED, UNSCALED = normalizer("STANDARDIZE", b"\0", [1, 2], [2, 4]), [14, 22], [20, 32]
HALVING, HALVED = normalizer("STANDARDIZE", b"\0", [0, 0], [2, 2]), [15, 26]
TOO_WIDE = normalizer("STANDARDIZE", b"\0", [1, 2, 3], [1, 1, 1])
CLASS = "org.nd4j.linalg.dataset.api.preprocessor.NormalizerStandardize"
ARRAY = nd4j(np.ones((1, 2), "float32"))


def java(*classes):
    return b"\xac\xed\0\5" + b"".join(b"sr" + utf(name) + bytes(5000) for name in classes)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def answer(path, **settings):
    return ndserve.load(path, settings=settings).predict([[5, 6]])["output"].ravel().tolist()


def put(model, files, inside=False):
    for name, data in files.items():
        if inside:
            with zipfile.ZipFile(model, "a") as archive:
                archive.writestr(f"objects/{name}", data)
        else:
            model.with_name(name).write_bytes(data)
    return model


UNREADABLE = [
    {"prep.ser": java(CLASS)},
    {"everything": java("java.util.HashMap", CLASS)},
    {"scaler.ser": java("com.acme.Own")},
    {"mean.bin": ARRAY, "std.bin": ARRAY},
    {"featureMin": ARRAY, "featureMax": ARRAY},
    {"train_means.npy": saved(np.save, [1, 2])},
    {"stds.txt": b"1.5, 2e-3\n"},
    {"mean": java("[D")},
    {"meanstd.bin": nd4j(np.ones((2, 2), "float32"))},
]


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("files", UNREADABLE, ids=lambda files: next(iter(files)))
def test_one_that_cannot_be_read_fails_the_load_until_the_owner_speaks(tmp_path, files, inside):
    model = put(write_affine(tmp_path / "net.zip"), files, inside)
    for settings in {}, {"normalize": True}, {"inputs": {"input": {"shape": [-1, 2]}}}:
        with pytest.raises(ModelError, match=next(iter(files))) as refusal:
            answer(model, **settings)
        assert "NormalizerSerializer.getDefault().write(" in str(refusal.value)
    assert answer(model, normalize=False) == UNSCALED
    assert answer(model, inputs={"input": {"mean": [1, 2], "std": [2, 4]}}) == SCALED
    assert answer(put(model, {"normalizer.bin": OURS})) == SCALED


def test_statistics_are_found_in_an_npz_and_above_a_version(tmp_path):
    write_affine(tmp_path / "2/best.zip")
    (tmp_path / "stats.npz").write_bytes(saved(np.savez, mean=[1, 2], std=[2, 4]))
    for path in tmp_path, tmp_path / "2/best.zip":
        with pytest.raises(ModelError, match=r"stats\.npz"):
            answer(path)


def test_other_objects_and_arrays_stop_nothing(tmp_path):
    files = {
        "labels": java("java.util.ArrayList"),
        "pool_max.bin": ARRAY,
        "meaning.bin": ARRAY,
        "max_len.txt": b"40",
        "min_df.txt": b"2",
        "mean.txt": b"The mean error was small.",
        "Train.java": f"import {CLASS};".encode(),
    }
    assert answer(put(put(write_affine(tmp_path / "net.zip"), files), files, True)) == UNSCALED


def test_nor_do_arrays_of_a_size_that_no_statistic_has(tmp_path):
    files = {"X_test_std.npy": saved(np.save, np.ones((9, 2))), "mean_loss.csv": b"0.9\n0.5\n0.2\n"}
    model = put(write_affine(tmp_path / "net.zip"), files)
    assert answer(model) == UNSCALED
    with pytest.raises(ModelError, match=r"mean\.npz"):
        answer(put(model, {"mean.npz": saved(np.savez, [1, 2])}))


def test_arrays_beside_a_foreign_graph_are_its_callers_business(tmp_path):
    model = write_onnx(tmp_path / "g.onnx", "g (float[N] x) => (float[N] y) { y = Neg(x) }")
    put(model, {"mean.npy": saved(np.save, [1])})
    assert "mean.npy" in ndserve.load(model).metadata["ignored"][0]


def test_a_normalizer_in_a_zip_may_have_any_name(tmp_path):
    assert answer(write_affine(tmp_path / "net.zip", scaler=OURS)) == SCALED


@pytest.mark.parametrize(
    "names",
    [
        ("latestModel.bin", "bestModel.bin"),
        ("latestGraph.bin", "bestGraph.bin"),
        ("checkpoint_9_MultiLayerNetwork.zip", "checkpoint_10_MultiLayerNetwork.zip"),
    ],
)
def test_every_model_of_a_training_folder_gets_its_normalizer(tmp_path, names):
    other, chosen = write_affine(tmp_path / names[0], 4), write_affine(tmp_path / names[1])
    put(chosen, {"normalizer.bin": OURS})
    assert (answer(other), answer(chosen), answer(tmp_path)) == ([18, 24], SCALED, SCALED)
    (tmp_path / "model.toml").write_text("normalize = false")
    assert (answer(other), answer(tmp_path)) == ([30, 44], UNSCALED)


def test_a_served_training_folder_is_scaled_and_only_its_best_has_the_sample(tmp_path):
    write_affine(tmp_path / "latestModel.bin", 4)
    put(write_affine(tmp_path / "bestModel.bin"), {"normalizer.bin": OURS})
    np.save(tmp_path / "sample_input.npy", [[5, 6]])
    np.save(tmp_path / "sample_output.npy", [SCALED])
    with serving(tmp_path) as server:
        for name, want in ("bestModel", SCALED), ("latestModel", [18, 24]):
            assert server.predict(name, {"input": [[5, 6]]})["output"].tolist() == [want]


@pytest.fixture
def one_of_two(tmp_path):
    write_affine(tmp_path / "iris.zip")
    return write_affine(tmp_path / "heart.zip")


def test_one_that_fits_beside_several_models_has_to_be_settled(one_of_two):
    put(one_of_two, {"scaler.bin": OURS})
    with pytest.raises(ModelError, match=r"'scaler\.bin' may be the normalizer of heart\.zip"):
        answer(one_of_two)
    assert answer(one_of_two, normalizer="scaler.bin") == SCALED
    assert answer(one_of_two, normalize=True) == SCALED
    assert answer(one_of_two, normalize=False) == UNSCALED
    with pytest.raises(ModelError, match=r"unknown normalizer 'scaler' \(did you mean"):
        answer(one_of_two, normalizer="scaler")
    one_of_two.with_name("model.toml").write_text('normalizer = "scaler.bin"')
    assert answer(one_of_two) == SCALED


@pytest.mark.parametrize("data", [OURS[:40], java(CLASS)], ids=["damaged", "java"])
def test_so_has_one_whose_fit_cannot_be_told(one_of_two, data):
    with pytest.raises(ModelError, match=r"prep\.bin"):
        answer(put(one_of_two, {"prep.bin": data}))


def test_one_that_does_not_fit_stops_nothing_nor_one_beside_a_zip_with_its_own(one_of_two):
    assert answer(put(one_of_two, {"normalizer.bin": TOO_WIDE})) == UNSCALED
    assert answer(put(write_affine(one_of_two, normalizer=HALVING), {"a.bin": OURS})) == HALVED


def test_a_name_does_not_settle_whose_it_is(tmp_path):
    write_affine(tmp_path / "heart.zip")
    foreign = write_onnx(tmp_path / "g.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }")
    put(foreign, {"heart-normalizer.bin": OURS})
    assert answer(tmp_path / "heart.zip") == SCALED
    for other in foreign, write_affine(tmp_path / "heart_v2.zip"):
        with pytest.raises(ModelError, match="may be the normalizer"):
            answer(other)


def test_the_setting_picks_one_of_several_and_an_export_keeps_it(tmp_path):
    model = put(write_affine(tmp_path / "m/model.zip"), {"a.bin": OURS, "b.bin": HALVING})
    with pytest.raises(ModelError, match=r"(?s)differ.*normalizer = <"):
        answer(model)
    assert [answer(model, normalizer=name) for name in ("a.bin", "b.bin")] == [SCALED, HALVED]
    open_model(model, {"normalizer": "b.bin"})[2].export(tmp_path / "out.onnx")
    assert answer(tmp_path / "out.onnx") == HALVED


def test_the_setting_takes_the_name_that_the_refusal_prints(tmp_path):
    model = put(write_affine(tmp_path / "m/model.zip"), {"normalizer.bin": HALVING})
    with zipfile.ZipFile(model, "a") as archive:
        archive.writestr("normalizer.bin", OURS)
    inner = "normalizer.bin in model.zip"
    with pytest.raises(ModelError, match=f"differ: '{inner}', 'normalizer.bin'"):
        answer(model)
    assert [answer(model, normalizer=x) for x in (inner, "normalizer.bin")] == [SCALED, HALVED]
    with pytest.raises(ModelError, match=f"one of: 'normalizer.bin', '{inner}'$"):
        answer(model, normalizer="other")
    open_model(model, {"normalizer": inner})[2].export(tmp_path / "out.onnx")
    assert answer(tmp_path / "out.onnx") == SCALED


def test_a_versions_file_of_any_name_inherits_the_normalizer(tmp_path):
    (tmp_path / "normalizer.bin").write_bytes(OURS)
    assert answer(write_affine(tmp_path / "3/best.zip")) == SCALED


@pytest.mark.parametrize("name", ["model.toml.txt", "heart.toml", "model.toml"])
def test_scaling_in_a_settings_file_that_is_not_read_fails_the_load(tmp_path, name):
    model = write_affine(tmp_path / "heart.zip")
    if name == "model.toml":
        write_affine(tmp_path / "iris.zip")
    (tmp_path / name).write_text("[inputs.input]\nmean = [1, 2]\nstd = [2, 4]")
    with pytest.raises(ModelError, match=f"'{re.escape(name)}' sets scaling"):
        answer(model)
    assert answer(model, normalize=False) == UNSCALED


def test_an_empty_file_with_a_normalizers_name_is_a_damaged_one(tmp_path):
    with pytest.raises(ModelError, match=r"scaler\.bin is damaged"):
        answer(put(write_affine(tmp_path / "net.zip"), {"scaler.bin": b""}))


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize("name", ["model.zip", "scaler.bin", "labels.txt", "model.toml"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    put(write_affine(tmp_path / "model.zip"), {name: POINTER})
    with pytest.raises(ModelError, match=f"{name} is a Git LFS pointer"):
        answer(tmp_path)


@pytest.mark.parametrize("name", ["graph.fb", "graph.sdnb", "graph.sdz"])
def test_a_samediff_file_is_named(tmp_path, name):
    # The offset of the root table, the list of its fields, and the table's way back to that list.
    flat = struct.pack("<I5H2xi", 16, 12, 16, 0, 4, 8, 12) + bytes(64)
    (tmp_path / name).write_bytes(flat if name.endswith(".fb") else b"SDNB" + bytes(64))
    if name.endswith(".sdz"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("model.sdnb", b"SDNB")
    for path in tmp_path, tmp_path / name:
        with pytest.raises(ModelError, match=f"{name} is a SameDiff model"):
            answer(path)
