"""What is read from a library's files, what the owner overrides, and what is refused."""

import json

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import InputError, ModelError
from tests.libraries.photos import photo_file
from tests.support.commands import run_command
from tests.support.graphs import write_onnx
from tests.support.server import serving

PHOTO = photo_file("tiny").read_bytes()
# Its three logits are the means of the three channels.
MEANS = """g (float[N, 3, {}] pixel_values) => (float[N, 3] logits) <int64[2] axes = {{2, 3}}>
    {{ logits = ReduceMean<keepdims = 0>(pixel_values, axes) }}"""
CONFIG = {
    "model_type": "vit",
    "architectures": ["ViTForImageClassification"],
    "id2label": {"2": "blue", "0": "red", "1": "green"},
}
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 8}
TIMM = {"num_classes": 3, "pretrained_cfg": {"input_size": [3, 8, 8]}}
ULTRALYTICS = {"task": "detect", "names": "{0: 'a', 1: 'b'}", "imgsz": "[8, 8]", "head": "Detect"}


def write_classifier(folder, config=CONFIG, processor=PROCESSOR, sides="8, 8"):
    write_onnx(folder / "onnx/model.onnx", MEANS.format(sides))
    for name, values in ("config.json", config), ("preprocessor_config.json", processor):
        if values is not None:
            (folder / name).write_text(values if isinstance(values, str) else json.dumps(values))
    return folder


def write_detector(folder, shape=(1, 6, 32), **metadata):
    path = write_onnx(
        folder / "model.onnx",
        f"""g (float[1, 3, 8, 8] images) => (float{list(shape)} output0)
        <int64[3] shape = {{{str(shape)[1:-1]}}}> {{ output0 = Reshape(images, shape) }}""",
    )
    onnx.helper.set_model_props(model := onnx.load(path), metadata)
    onnx.save(model, path)
    return folder


def read_setting(model, key):
    return tuple(model.metadata["settings"][key].values())


def test_each_value_names_its_source(tmp_path, capsys):
    (write_classifier(tmp_path) / "model.toml").write_text('[image]\nfilter = "bicubic"')
    model = ndserve.load(tmp_path)
    assert read_setting(model, "labels") == (["red", "green", "blue"], "`id2label` in config.json")
    assert read_setting(model, "image.height") == (8, "`size` in preprocessor_config.json")
    assert read_setting(model, "image.mean") == (0.5, "the defaults of ViTImageProcessor")
    assert read_setting(model, "image.filter") == ("bicubic", "model.toml")
    run_command("inspect", tmp_path)
    assert "from `size` in preprocessor_config.json" in capsys.readouterr().out


def test_labels_go_by_number_and_may_repeat(tmp_path):
    names = {str(number): "crane" if number in (2, 10) else f"n{number}" for number in range(12)}
    write_onnx(
        tmp_path / "model.onnx",
        "g (float[N, 3, 2, 2] x) => (float[N, 12] logits) { logits = Flatten(x) }",
    )
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"id2label": names}, sort_keys=True))
    [found] = ndserve.load(tmp_path).classify(np.arange(12).reshape(1, 3, 2, 2), top=10)
    assert [(x.class_index, x.label) for x in found] == [
        (n, names[str(n)]) for n in range(11, 1, -1)
    ]


def test_the_problem_type_chooses_the_activation(tmp_path):
    x = np.zeros((1, 3, 8, 8))
    for problem, score in ("multi_label_classification", 1 / 2), (None, 1 / 3):
        model = ndserve.load(write_classifier(tmp_path, CONFIG | {"problem_type": problem}))
        assert [found.score for found in model.classify(x)[0]] == pytest.approx([score] * 3)
    model = ndserve.load(write_classifier(tmp_path, CONFIG | {"problem_type": "regression"}))
    with pytest.raises(InputError, match=r"`problem_type` in config\.json is 'regression'"):
        model.classify(x)


@pytest.mark.parametrize(
    ("processor", "named"),
    [
        ({"image_processor_type": "OwlViTImageProcessor"}, "OwlViTImageProcessor"),
        ({"do_flip_channel_order": True}, "do_flip_channel_order"),
        ({"pad_size": {"height": 9, "width": 9}}, "pad_size"),
        ({"auto_map": {"AutoImageProcessor": "own.Processor"}}, "auto_map"),
        ({"resample": 1}, "`resample`"),
        ({"do_resize": False}, "`do_resize`"),
        ({"size": {"max_height": 8, "max_width": 8}}, "`size`"),
        ({"size": 16}, "height from `size` in preprocessor_config.json"),
        ({"image_mean": [0.5, 0.5]}, "mean from `image_mean`"),
    ],
)
def test_what_would_change_the_picture_refuses_pictures_and_not_arrays(tmp_path, processor, named):
    model = ndserve.load(write_classifier(tmp_path, processor=PROCESSOR | processor))
    with pytest.raises(InputError, match=named):
        model.classify(PHOTO)
    assert model.classify(np.eye(3)[1].reshape(3, 1, 1) * np.ones((8, 8)))[0][0].label == "green"


def test_a_missing_processor_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"preprocessor_config\.json .* is missing"):
        ndserve.load(write_classifier(tmp_path, processor=None)).classify(PHOTO)


def test_a_key_that_changes_nothing_is_listed(tmp_path):
    model = ndserve.load(write_classifier(tmp_path, processor=PROCESSOR | {"author": "someone"}))
    assert model.metadata["ignored"] == ["'author' in preprocessor_config.json"]
    assert len(model.classify(PHOTO)[0]) == 3


@pytest.mark.parametrize("processor", [PROCESSOR, {"image_processor_type": "Unknown"}])
def test_a_complete_image_section_means_what_it_does_beside_any_model(tmp_path, processor):
    settings = {"image": {"channels": "bgr", "range": [0, 1]}}
    folders = write_classifier(tmp_path / "a", processor=processor), tmp_path / "b"
    write_classifier(folders[1], None, None)
    beside, alone = (ndserve.load(x, settings=settings).predict(PHOTO)["logits"] for x in folders)
    np.testing.assert_array_equal(beside, alone)


def test_the_owners_labels_win(tmp_path):
    (write_classifier(tmp_path) / "labels.txt").write_text("r\ng\nb")
    assert read_setting(ndserve.load(tmp_path), "labels") == (["r", "g", "b"], "labels.txt")


@pytest.mark.parametrize("encode", [lambda x: "\ufeff" + x, lambda x: x.replace("\n", "\r\n")])
def test_a_file_that_an_editor_saved_is_read_alike(tmp_path, encode):
    texts = (encode(json.dumps(values, indent=1)) for values in (CONFIG, PROCESSOR))
    edited, clean = write_classifier(tmp_path / "a", *texts), write_classifier(tmp_path / "b")
    assert ndserve.load(edited).classify(PHOTO) == ndserve.load(clean).classify(PHOTO)


@pytest.mark.parametrize(
    ("config", "processor", "message"),
    [
        ('{"model_type": ', PROCESSOR, "config.json is not valid JSON"),
        (CONFIG, "", "preprocessor_config.json is not valid JSON"),
        (CONFIG, "version https://git-lfs.github.com/spec/v1", "preprocessor_config.json.*LFS"),
        (CONFIG | {"id2label": {"0": "a", "2": "b"}}, None, "`id2label` in config.json.*class 1"),
        (CONFIG | {"id2label": {"0": "a", "1": "b"}}, None, "`id2label` in config.json has 2"),
        (CONFIG, PROCESSOR | {"size": "big"}, "`size` in preprocessor_config.json is 'big'"),
        (CONFIG, PROCESSOR | {"size": 10**6}, "`size` in preprocessor_config.json"),
        (CONFIG, PROCESSOR | {"image_std": [1, 0, 1]}, "`image_std` in preprocessor_config"),
        (CONFIG, PROCESSOR | {"image_mean": float("nan")}, "`image_mean` in preprocessor_config"),
        (CONFIG, PROCESSOR | {"do_normalize": "no"}, "`do_normalize` in preprocessor_config"),
        (TIMM | {"num_classes": 5}, None, "`num_classes` in config.json is 5.*has 3"),
        ({"pretrained_cfg": {"crop_pct": 0}}, None, "`pretrained_cfg.crop_pct` in config.json"),
    ],
)
def test_a_damaged_file_is_named_with_its_key(tmp_path, config, processor, message):
    with pytest.raises(ModelError, match=message):
        ndserve.load(write_classifier(tmp_path, config, processor))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"names": "{0: __import__('os').getpid()}"}, "`names` in the metadata.*not a Python lit"),
        ({"imgsz": "[8, 8, 8]"}, "`imgsz` in the metadata of model.onnx"),
    ],
)
def test_damaged_metadata_is_named_with_its_key(tmp_path, metadata, message):
    with pytest.raises(ModelError, match=message):
        ndserve.load(write_detector(tmp_path, **ULTRALYTICS | metadata))


@pytest.mark.parametrize(
    ("shape", "metadata", "message"),
    [
        ((1, 6, 32), {"names": "{0: 'a'}"}, "`names` in the metadata of model.onnx has 1 labels"),
        ((1, 6, 32), {"end2end": "True"}, r"`end2end` in the metadata.*\[1, 6, 32\]"),
        ((1, 32, 6), {}, "has 28 classes as a detector of kind 'yolov8', which `task`"),
    ],
)
def test_a_head_that_its_metadata_contradicts_gives_only_raw_outputs(
    tmp_path, shape, metadata, message
):
    model = ndserve.load(write_detector(tmp_path, shape, **ULTRALYTICS | metadata))
    with pytest.raises(InputError, match=message):
        model.detect(PHOTO)
    assert model.predict(PHOTO)["output0"].shape == shape


@pytest.mark.parametrize("text", [b"", b"// mine\n{}", b"\xff\xfe{", b'{"pretrained_cfg": "x"}'])
def test_another_programs_config_does_not_stop_a_model_of_rows(tmp_path, text):
    write_scorer(tmp_path / "model.onnx")
    (tmp_path / "config.json").write_bytes(text)
    assert ndserve.load(tmp_path).predict([[0, 0]])["y"].tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("metadata", [{"stride": "1"}, {"imgsz": "8x8"}])
def test_another_programs_metadata_is_passed_over(tmp_path, metadata):
    model = ndserve.load(write_detector(tmp_path, names="a,b", **metadata))
    assert model.metadata["settings"] == {}


def test_a_null_turns_a_step_off(tmp_path):
    null, false = (
        ndserve.load(write_classifier(tmp_path / str(x), processor=PROCESSOR | {"do_rescale": x}))
        for x in (None, False)
    )
    assert null.metadata["image"] == false.metadata["image"]


def test_an_inputs_own_scaling_is_never_taken_for_the_librarys(tmp_path):
    want = ndserve.load(write_classifier(tmp_path)).predict(PHOTO)["logits"]
    settings = {"inputs": {"pixel_values": {"mean": 0.5, "std": 0.5}}}
    with pytest.raises(InputError, match=r"scaled both by.*\n\[image\]\nrange = <"):
        ndserve.load(tmp_path, settings=settings).predict(PHOTO)
    settings["image"] = {"range": [0, 1], "scale_twice": True}
    got = ndserve.load(tmp_path, settings=settings).predict(PHOTO)["logits"]
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_an_export_of_format_1_takes_nothing_from_the_metadata_that_it_kept(tmp_path):
    run_command("export", write_detector(tmp_path / "bare"), "-o", path := tmp_path / "old.onnx")
    model = onnx.load(path)
    for key, value in ULTRALYTICS.items():
        model.metadata_props.add(key=key, value=value)
    onnx.save(model, path)
    assert (ndserve.load(path).predict(np.full((1, 3, 8, 8), 255))["output0"] == 255).all()


def test_a_repository_may_have_a_config_and_weights_at_its_top(tmp_path):
    for name in "config.json", "pytorch_model.bin":
        (tmp_path / name).write_text("{}")
    write_scorer(tmp_path / "a/model.onnx")
    with serving(tmp_path) as server:
        assert list(server.states()) == ["a"]


def test_other_models_serve_on_beside_a_damaged_file(tmp_path):
    write_classifier(tmp_path / "sound")
    write_classifier(tmp_path / "damaged", processor=PROCESSOR | {"size": "big"})
    with serving(tmp_path) as server:
        assert "`size` in preprocessor_config.json" in server.states()["damaged"]["error"]
        assert server.post("/models/sound/classify", content=PHOTO).status_code == 200


@pytest.mark.parametrize("metadata", [{}, {"task": "detect", "names": ULTRALYTICS["names"]}])
def test_a_shape_that_several_families_share_asks_for_the_kind(tmp_path, metadata):
    # Six columns are finished rows, YOLOv5's with one class, or RT-DETR's with two.
    model = ndserve.load(write_detector(tmp_path, (1, 32, 6), **metadata))
    with pytest.raises(InputError, match=r"\[detector\]\nkind = <one of"):
        model.detect(np.zeros((1, 3, 8, 8)))
    model = ndserve.load(tmp_path, settings={"detector": {"kind": "boxes"}})
    assert model.metadata["labels"] == (["a", "b"] if metadata else None)


def test_rows_of_scores_are_not_taken_for_rt_detrs_without_its_name(tmp_path):
    metadata = {"task": "detect", "names": "{0: 'a', 1: 'b', 2: 'c', 3: 'd'}"}
    with pytest.raises(InputError, match=r"\[detector\]\nkind = <one of"):
        ndserve.load(write_detector(tmp_path, (1, 24, 8), **metadata)).detect(
            np.zeros((1, 3, 8, 8))
        )
    named = write_detector(tmp_path, (1, 24, 8), description="rtdetr-l model", **metadata)
    assert ndserve.load(named).metadata["detector"]["kind"] == "rt-detr"


def test_a_kind_does_not_make_boxes_of_a_pose_export(tmp_path):
    folder = write_detector(tmp_path, **ULTRALYTICS | {"task": "pose"})
    model = ndserve.load(folder, settings={"detector": {"kind": "yolov8"}})
    with pytest.raises(InputError, match="'pose'"):
        model.detect(PHOTO)
    assert model.predict(PHOTO)["output0"].shape == (1, 6, 32)


def write_scorer(path):
    return write_onnx(path, "g (float[N, 2] x) => (float[N, 2] y) { y = Softmax(x) }")


def test_names_in_the_metadata_label_any_classifier(tmp_path):
    model = onnx.load(path := write_scorer(tmp_path / "model.onnx"))
    onnx.helper.set_model_props(
        model, {"names": "{0: 'cat', 1: 'dog'}", "task": "pets", "args": "Namespace()"}
    )
    onnx.save(model, path)
    assert ndserve.load(path).classify([[1, 2]])[0][0].label == "dog"


def test_a_triton_folder_gives_its_labels(tmp_path):
    write_scorer(tmp_path / "1/model.onnx")
    (tmp_path / "classes.txt").write_text("cat\r\ndog\r\n")
    config = '# label_filename: "old.txt"\noutput [{{ name: "y" label_filename: "{}" }}]'
    (tmp_path / "config.pbtxt").write_text(config.format("classes.txt"))
    model = ndserve.load(tmp_path)
    assert model.classify([[1, 2]])[0][0].label == "dog"
    assert model.metadata["ignored"] == ["config.pbtxt, apart from its label_filename"]
    for name in "absent.txt", f"../{tmp_path.name}/classes.txt":
        (tmp_path / "config.pbtxt").write_text(config.format(name))
        with pytest.raises(ModelError, match=r"`label_filename` in config\.pbtxt"):
            ndserve.load(tmp_path)


def test_an_export_carries_a_refusal_and_has_the_oldest_format_that_holds_it(tmp_path):
    def export(folder):
        run_command("export", folder, "-o", path := tmp_path / f"{folder.name}.onnx")
        [record] = (x.value for x in onnx.load(path).metadata_props if x.key == "ndserve")
        return path, json.loads(record)["format"]

    assert export(write_classifier(tmp_path / "bare", None, None))[1] == 1
    path, format = export(write_classifier(tmp_path / "odd", processor=PROCESSOR | {"resample": 1}))
    assert format == 2
    with pytest.raises(InputError, match=r"`resample` in preprocessor_config\.json"):
        ndserve.load(path).classify(PHOTO)
