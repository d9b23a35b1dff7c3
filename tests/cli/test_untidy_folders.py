"""Files that would change a result are used, or else named."""

from pathlib import Path

import numpy as np
import pytest

import ndserve as package
from tests.support.graphs import recurrent_network
from tests.support.zips import normalizer, write_affine

HALVING = normalizer("STANDARDIZE", b"\0", [0, 0], [2, 2])


def test_the_only_zip_keeps_its_normalizer_beside_its_export(ndserve):
    write_affine(Path("z/heart.zip")).with_name("normalizer.bin").write_bytes(HALVING)
    assert ndserve("export z/heart.zip -o z/model.onnx")[0] == 0
    assert "[[15. 26.]]" in ndserve("run z/heart.zip x.npy")[1]


@pytest.mark.parametrize(
    ("name", "content"),
    [("model.toml.txt", b""), ("heart.toml", b""), ("normalizer.ser", b"a")],
)
def test_a_file_that_is_passed_over_is_named(ndserve, name, content):
    folder = write_affine(Path("z/heart.zip")).parent
    (folder / name).write_bytes(content)
    for command in "run z/heart.zip x.npy", "export z/heart.zip -o out.onnx":
        assert f"ignoring {name!r}" in ndserve(command)[1]
    with pytest.warns(UserWarning, match=name):
        package.load("z/heart.zip")


def test_a_failed_version_is_named_and_a_versions_labels_win(ndserve):
    write_affine(Path("m/1/model.zip")).with_name("model.toml").write_text('labels = ["b", "a"]')
    write_affine(Path("m/2/model.zip")).write_bytes(b"PK")
    Path("m/labels.txt").write_text("a\nb")
    _, text = ndserve("run m x.npy")
    assert "ignoring version 2, which failed" in text and "  a  score 32" in text


def test_numbered_folders_of_data_are_no_versions(ndserve):
    (write_affine(Path("m/model.zip")).parent / "0").mkdir()
    assert "[[20. 32.]]" in ndserve("run m x.npy")[1]


def test_an_export_harms_nothing_in_its_sources_folder(ndserve):
    write_affine(Path("m/model.zip")).with_name("normalizer.bin").write_bytes(HALVING)
    assert "would overwrite" in ndserve("export m -o m/normalizer.bin")[1]
    assert "a second model" in ndserve("export m -o m/model.onnx")[1]


@pytest.mark.parametrize("pair", ["min=3 max=1", "mean=0 std=-2"])
def test_statistics_that_cannot_be_are_refused(ndserve, pair):
    flags = [f"--set=inputs.input.{item}" for item in pair.split()]
    code, text = ndserve("run net.zip x.npy --set normalize=false", *flags)
    assert code and ("above its max" in text or "negative" in text)


def test_state_moves_on_only_after_a_match_and_only_for_its_own_model(ndserve):
    recurrent_network().export("a.onnx")
    other = recurrent_network()
    other.randomize_weights(2)
    other.export("b.onnx")
    np.save("step.npy", np.ones((1, 3)))
    assert ndserve("run a.onnx step.npy --state s.npz --expect x.npy")[0] == 1
    assert not Path("s.npz").exists()
    assert ndserve("run a.onnx step.npy --state s.npz")[0] == 0
    assert "have changed" in ndserve("run b.onnx step.npy --state s.npz")[1]


@pytest.mark.parametrize(
    ("text", "flags", "says"),
    [
        ("0,1,2\n5,6,1", "--header --skip 2", "also the name of column 3"),
        ("0,1,2\n5,6,1", "--header --skip 3-3", "14.0,22.0"),
        ("id,2019,2020\nx,5,6", "--header --columns 2019,2020", "14.0,22.0"),
        ("id,2019,2020\nx,5,6", "--skip 1", "counts up"),
        ("5,6,setosa\n7,8,setosa", "--skip setosa", "pass --header"),
        ("#DIV/0!,#REF!\n5,6", "", "#DIV/0!"),
        ("5,6,\n" * 30 + "5,6,note", "--skip 3", "14.0,22.0"),
        ("nan,6", "--top 1", "\n,-1,nan"),
    ],
)
def test_a_row_is_not_taken_for_a_header_nor_a_name_for_a_number(ndserve, text, flags, says):
    Path("rows.csv").write_text(text)
    assert says in ndserve(f"run net.zip rows.csv {flags}")[1]


def test_expect_reads_what_run_wrote_and_no_second_array(ndserve):
    Path("rows.csv").write_text("id,a,b\nx,5,6")
    assert ndserve("run net.zip rows.csv --keep id -o y.npz")[0] == 0
    assert ndserve("run net.zip x.npy --expect y.npz")[0] == 0
    Path("x.npy").write_bytes(Path("x.npy").read_bytes() * 2)
    assert "goes on after its array" in ndserve("run net.zip x.npy")[1]


def test_a_plugin_file_is_run_whatever_it_is_called(ndserve):
    for name in "json.py", "my.layers.py":
        Path(name).write_text("raise ValueError('it ran')")
        assert "it ran" in ndserve(f"inspect net.zip --plugin {name}")[1]
        Path(name).unlink()
    assert "No such file" in ndserve("inspect net.zip --plugin json.py")[1]
