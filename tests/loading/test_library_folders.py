import json

import pytest

import ndserve
from ndserve import ModelError
from ndserve.loading.folders import find_model, find_models
from ndserve.tasks.model import Model
from tests.loading.saved_folders import (
    read_scale,
    write_hub_folder,
    write_scaler,
    write_texts,
    write_weights,
)
from tests.server.repository.test_lifecycle import Watched
from tests.support.server import wait_until
from tests.support.zips import write_affine

pytestmark = pytest.mark.filterwarnings("error:ndserve ignores")

QUANTIZED = "onnx/model_quantized.onnx"


def list_library_files(path, top):
    return [item.relative_to(top).as_posix() for item in find_model(path).versions[0].library_files]


def list_names(path):
    return [entry.name for entry in find_models(path)]


@pytest.mark.parametrize(
    ("path", "name", "scale"),
    [
        ("", "net", 1),
        ("onnx", "net", 1),
        ("onnx/model.onnx", "model", 1),
        (QUANTIZED, "model_quantized", 2),
    ],
)
def test_the_top_folders_files_count_however_the_graph_is_named(tmp_path, path, name, scale):
    folder = write_hub_folder(tmp_path / "net")
    write_texts(folder, {"labels.txt": "a\nb", "onnx/preprocessor_config.json": "{}"})
    assert list_library_files(folder / path, folder) == [
        "config.json",
        "onnx/preprocessor_config.json",
    ]
    (folder / "onnx/preprocessor_config.json").unlink()
    model = ndserve.load(folder / path)
    assert (model.metadata["name"], model.metadata["labels"]) == (name, ["a", "b"])
    assert read_scale(model) == scale


def test_a_graph_at_the_top_comes_first_and_shares_the_files_with_its_variants(tmp_path):
    write_scaler(write_hub_folder(tmp_path) / "model.onnx", 3)
    variant = write_scaler(tmp_path / "model_fp16.onnx", 4)
    assert [read_scale(ndserve.load(x)) for x in (tmp_path, variant, tmp_path / "onnx")] == [
        3,
        4,
        1,
    ]
    assert list_library_files(variant, tmp_path) == ["config.json"]


def test_a_variant_does_not_take_the_sample(tmp_path):
    write_texts(write_hub_folder(tmp_path), {"sample_input.npy": ""})
    assert find_model(tmp_path / "onnx/model.onnx").versions[0].sample_inputs
    assert not find_model(tmp_path / QUANTIZED).versions[0].sample_inputs


def test_unrelated_models_do_not_share_a_librarys_files(tmp_path):
    write_scaler(write_texts(tmp_path, {"config.json": "{}"}) / "a.onnx")
    [files] = find_model(write_scaler(tmp_path / "b.onnx")).versions
    assert not files.library_files and "'config.json' beside it" in files.ignored[0]
    assert list_names(tmp_path) == ["a", "b"]


def test_a_triton_folder_has_its_config_and_text_files(tmp_path):
    graph = write_scaler(tmp_path / "1/model.onnx")
    write_texts(tmp_path, {"config.pbtxt": "", "label.txt": "a\nb", "1/config.json": "{}"})
    for path in (tmp_path, graph):
        assert list_library_files(path, tmp_path) == ["config.pbtxt", "label.txt", "1/config.json"]
        assert not find_model(path).versions[0].ignored


def test_a_librarys_file_is_no_datavec_process(tmp_path):
    write_texts(write_hub_folder(tmp_path), {"config.json": '{"label2id": {"actionList": 0}}'})
    [files] = find_model(tmp_path).versions
    assert files.companions == (tmp_path / "config.json",) and not files.processes


def test_a_repository_holds_hub_folders_and_versions_of_them(tmp_path):
    write_hub_folder(tmp_path / "whole")
    write_hub_folder(tmp_path / "versioned/2")
    write_scaler(tmp_path / "bare/onnx/model.onnx")
    found = {entry.name: entry.versions[0].model for entry in find_models(tmp_path)}
    assert found == {
        "bare": tmp_path / "bare/onnx/model.onnx",
        "versioned": tmp_path / "versioned/2/onnx/model.onnx",
        "whole": tmp_path / "whole/onnx/model.onnx",
    }


@pytest.mark.parametrize("other", ["dl4j.zip", "dl4j/model.zip"])
def test_a_repository_may_hold_a_model_called_onnx(tmp_path, other):
    write_scaler(tmp_path / "onnx/model.onnx")
    write_affine(tmp_path / other)
    assert list_names(tmp_path) == ["dl4j", "onnx"]
    assert list_names(tmp_path / "onnx") == ["onnx"]


def test_an_inner_folders_labels_win(tmp_path):
    write_hub_folder(tmp_path / "1")
    write_texts(tmp_path, {"model.toml": 'labels = ["a", "b"]', "1/labels.txt": "c\nd"})
    assert ndserve.load(tmp_path).metadata["labels"] == ["c", "d"]


def test_file_chooses_the_graph_and_an_override_wins(tmp_path):
    write_texts(write_hub_folder(tmp_path), {"model.toml": f'file = "{QUANTIZED}"'})
    assert [read_scale(ndserve.load(tmp_path / x)) for x in ("", "onnx", "onnx/model.onnx")] == [
        2,
        2,
        1,
    ]
    assert read_scale(ndserve.load(tmp_path, settings={"file": "./onnx/model.onnx"})) == 1
    with pytest.warns(UserWarning, match="ignores file, since 'model.onnx' is given as a file"):
        ndserve.load(tmp_path / "onnx/model.onnx", settings={"file": QUANTIZED})


def test_file_makes_one_model_of_a_folder_of_several(tmp_path):
    write_scaler(tmp_path / "a.onnx", 1)
    write_scaler(tmp_path / "b.onnx", 2)
    assert read_scale(ndserve.load(tmp_path, settings={"file": "b.onnx"})) == 2


def test_file_is_in_each_version_unless_it_names_one(tmp_path):
    write_hub_folder(tmp_path / "1")
    write_scaler(write_hub_folder(tmp_path / "2") / QUANTIZED, 5)
    assert read_scale(ndserve.load(tmp_path, settings={"file": QUANTIZED})) == 5
    write_texts(tmp_path, {"1/labels.txt": "a\nb"})
    with pytest.warns(UserWarning, match="ignores '2/onnx/"):
        model = ndserve.load(tmp_path, settings={"file": f"1/{QUANTIZED}"})
    assert (read_scale(model), model.metadata["labels"]) == (2, ["a", "b"])


@pytest.mark.parametrize(
    "file", ["../other.onnx", "onnx/../../other.onnx", "/other.onnx", "", ".", "a\0", 1]
)
def test_file_stays_inside_the_folder(tmp_path, file):
    write_scaler(tmp_path / "other.onnx")
    folder = write_hub_folder(tmp_path / "net")
    with pytest.raises(ModelError, match="expected a path inside the model's folder"):
        ndserve.load(folder, settings={"file": file})


def test_a_missing_graph_gets_the_line_to_add(tmp_path):
    with pytest.raises(ModelError, match=r"(?s)no file 'x\.onnx'.*file = <one of these"):
        ndserve.load(write_hub_folder(tmp_path), settings={"file": "x.onnx"})
    (tmp_path / "onnx/model.onnx").unlink()
    with pytest.raises(ModelError, match=f'\nfile = "{QUANTIZED}"$'):
        ndserve.load(tmp_path)
    with pytest.raises(ModelError, match="not valid TOML"):
        ndserve.load(write_texts(tmp_path, {"model.toml": f"file = {QUANTIZED}"}))


@pytest.mark.parametrize(
    ("config", "command"),
    [
        ({"architectures": ["ViTForImageClassification"]}, "--task image-classification"),
        ({"architectures": ["BertModel"]}, "--task feature-extraction"),
        ({"architectures": ["BertForSequenceClassification"]}, "--library-name transformers"),
        ({"architectures": 3}, "--task <its task>"),
        ({"pretrained_cfg": {}}, "onnx_export"),
        (3, "with the library that saved it"),
    ],
)
def test_weights_alone_get_the_command_that_exports_them(tmp_path, config, command):
    write_texts(write_weights(tmp_path / "full"), {"config.json": json.dumps(config)})
    write_texts(tmp_path / "old", {"config.json": json.dumps(config), "pytorch_model.bin": "PK"})
    assert list_names(tmp_path) == ["full", "old"]
    for name in ("full", "old"):
        with pytest.raises(ModelError, match=f"(?s)no ONNX file.*{command}"):
            ndserve.load(tmp_path / name)


def test_an_embedder_is_exported_with_its_modules_whatever_head_its_config_names(tmp_path):
    config = json.dumps({"architectures": ["MPNetForMaskedLM"]})
    write_texts(write_weights(tmp_path / "mpnet"), {"config.json": config, "modules.json": "[]"})
    install = "pip install .* sentence-transformers"
    export = "--task feature-extraction --library-name sentence_transformers .*mpnet/onnx$"
    with pytest.raises(ModelError, match=f"{install}\n.*{export}"):
        ndserve.load(tmp_path / "mpnet")


def test_a_model_that_lies_too_deep_is_named(tmp_path):
    write_affine(tmp_path / "old/runs/may/best.zip")
    with pytest.raises(ModelError, match=r"holds no model.*'old/runs/may/best\.zip'"):
        ndserve.load(tmp_path)
    write_affine(tmp_path / "net.zip")
    with pytest.warns(UserWarning, match=r"'old/runs/may/best\.zip'"):
        assert ndserve.load(tmp_path).metadata["name"] == "net"


def test_a_server_warns_once_of_a_model_that_lies_too_deep(tmp_path, caplog):
    write_hub_folder(tmp_path / "m")
    watched = Watched(tmp_path)
    assert "skipping" not in caplog.text
    write_scaler(tmp_path / "new/export/best.onnx")
    wait_until(lambda: watched.tick() or "skipping" in caplog.text, 30)
    watched.tick()
    assert caplog.text.count("skipping 'new/export/best.onnx'") == 1
    assert [model.name for model in watched.report()] == ["m"]


def test_watching_follows_file_and_the_librarys_files(tmp_path):
    folder = write_hub_folder(tmp_path / "m")
    watched = Watched(tmp_path)

    def look():
        watched.tick()
        return watched.repository.find("m").queue.engine

    write_texts(folder, {"model.toml": f'file = "{QUANTIZED}"'})
    assert read_scale(Model(look())) == 2
    write_scaler(folder / QUANTIZED, 3)
    assert read_scale(Model(before := look())) == 3
    write_texts(folder, {"config.json": "{ }"})
    assert (after := look()) is not before
    (folder / "config.json").unlink()
    assert look() is after and "config.json is gone" in watched.error()
