"""Labels in a zip's objects/ are used where nothing has to be guessed, and never fail a load."""

import json
import zipfile

import numpy as np
import pytest

import ndserve
from ndserve.core.card import Sourced
from ndserve.loading.models import open_model
from tests.support.paths import shared
from tests.support.zips import (
    java,
    layer,
    parse_streams,
    process,
    schema,
    stack,
    write_classifier,
    write_zip,
)

NAMES, STREAMS = ("b", "a", "c"), parse_streams()
LIST = list(NAMES)


@pytest.fixture
def card_of(tmp_path):
    def read(**objects):
        return open_model(write_classifier(tmp_path / "model.zip", **objects), {})[2].card

    return read


@pytest.mark.parametrize("name", [x for x in STREAMS if x.startswith(("list.", "map."))])
def test_every_list_and_map_of_a_jvm_gives_labels(card_of, name):
    card = card_of(labels=STREAMS[name])
    assert (card.labels, card.ignored) == (NAMES, ())
    assert card.settings["labels"] == Sourced(LIST, "objects/labels")


@pytest.mark.parametrize(
    "objects",
    [
        {"myLabels": {"c": 2, "a": 1, "b": 0}},
        {"labelVocabulary": LIST},
        {"classList": json.dumps(LIST)},
        {"id2label": json.dumps({"2": "c", "0": "b", "1": "a"})},
        {"about": {"author": "me", "classNames": LIST}},
        {"about": json.dumps({"labels": LIST})},
        {"own": STREAMS["own"]},
        {"labels": LIST, "copy": LIST, "classIndex": dict(enumerate(LIST))},
        {"labels": LIST, "width": 3},
        {"Names": LIST},
        {"categories": LIST},
        {"OUTCOMES": LIST, "copy": LIST},
        {"about": {"targets": LIST}},
        {"mine": LIST, "numbers": dict(enumerate(LIST))},
        {"labels": LIST, "function": "Identity"},
    ],
    ids=lambda value: str(value)[:40],
)
def test_other_forms_and_those_that_agree(card_of, objects):
    card = card_of(**objects)
    assert (card.labels, card.ignored) == (NAMES, ())


def test_a_key_that_says_so_wins_and_may_hold_numbers(card_of):
    card = card_of(mine=LIST, labels=[7, 3, 5])
    assert (card.labels, card.ignored) == (("7", "3", "5"), ("the zip entry 'objects/mine'",))
    assert card_of(labels=["no", "yes"], classes=1, function="Sigmoid").labels == ("no", "yes")


@pytest.mark.parametrize(
    ("objects", "note"),
    [
        ({"labels": LIST, "classNames": ["a", "b", "c"]}, "other labels than 'objects/classNames'"),
        ({"labels": LIST, "classList": ["a", "b", "c"]}, 'model.toml: labels = ["b", "a", "c"]'),
        ({"labels": ["\u202e", "a", "c"], "classList": LIST}, "labels = <the names, in order>"),
        ({"targetSize": [8, 4, 2]}, ""),
        ({"labels": ["a", "b"]}, "has 2 labels, for 3 classes"),
        ({"labels": STREAMS["set.TreeSet"]}, "'java.util.TreeSet', which gives no order"),
        ({"labels": {1: "a", 2: "b", 3: "c"}}, "the numbers from 0"),
        ({"labels": {"a": 0, "b": 0, "c": 1}}, "the numbers from 0"),
        ({"labels": java(LIST)[:-3]}, "ends early"),
        ({"labels": '["b", "a", "c"'}, "cannot be read as JSON"),
        ({"labels": "[" * 5000}, "cannot be read as JSON"),
        ({"labels": b""}, ""),
        ({"featureLabels": LIST}, ""),
        ({"columns": LIST}, ""),
        ({"vocabulary": LIST}, ""),
        ({"sizes": [8, 4, 2]}, ""),
        ({"mine": ["a", "a", "b"]}, ""),
        ({"about": {"cities": LIST}}, ""),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_in_doubt_or_damaged_is_only_noted(card_of, objects, note):
    card = card_of(**objects)
    assert card.labels is None
    assert card.ignored[0].startswith(f"the zip entry 'objects/{next(iter(objects))}'")
    assert note in card.ignored[0]


LOGIN = ["db.internal", "root", "hunter2"]


@pytest.mark.parametrize(
    "objects",
    [
        {"jdbc": LOGIN},
        {"jdbc": LOGIN, "function": "Identity"},
        {"jdbc": LOGIN, "width": 3},
        {"jdbc": LOGIN, "owners": LIST},
        {"jdbc": LOGIN, "backup": LOGIN},
        {"jdbc": dict(enumerate(LOGIN))},
        {"userNames": LOGIN},
    ],
    ids=str,
)
def test_a_list_that_may_be_private_is_neither_used_nor_quoted(tmp_path, objects):
    blueprint = open_model(write_classifier(tmp_path / "model.zip", **objects), {})[2]
    note = blueprint.card.ignored[0]
    assert blueprint.card.labels is None and "hunter2" not in repr(blueprint.card)
    assert f"'objects/{next(iter(objects))}'" in note and "labels.txt" in note
    blueprint.export(tmp_path / "out.onnx")
    assert b"hunter2" not in (tmp_path / "out.onnx").read_bytes()


def test_a_list_under_any_key_is_used_if_it_is_a_columns_states(card_of):
    steps = process(schema(id="String", a="Double", b="Double", y=LIST), "id")
    assert card_of(mine=LIST, steps=steps).labels == NAMES


def test_a_wrong_checksum_or_a_huge_object_stops_nothing(tmp_path):
    path = write_classifier(tmp_path / "model.zip", labels=LIST)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("objects/huge", java("x" * (20 << 20)))
        archive.writestr("objects/classes", b"text " * 9000 + b"end", zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"text end", b"text END"))
    card = open_model(path, {})[2].card
    assert card.labels == NAMES
    assert "which is the limit" in card.ignored[0] and "is damaged" in card.ignored[1]


def test_a_detectors_labels_fit_its_classes_and_not_its_channels(tmp_path):
    priors = {"data": [1, 1], "shape": [1, 2]}
    yolo = layer("objdetect.Yolo2OutputLayer", boundingBoxes=priors)
    window = {"kernelSize": [1, 1], "stride": [1, 1], "padding": [0, 0], "hasBias": True}
    network = stack(layer("ConvolutionLayer", nin=3, nout=8, **window), yolo)
    for names, expected in (LIST, NAMES), (list("abcdefgh"), None):
        with zipfile.ZipFile(write_zip(tmp_path / "model.zip", network, [0] * 32), "a") as archive:
            archive.writestr("objects/labels", java(names))
        assert open_model(tmp_path, {})[2].card.labels == expected


def test_the_owners_labels_win_and_an_export_keeps_the_zips(tmp_path):
    path = write_classifier(tmp_path / "m/model.zip", labels=LIST)
    open_model(path, {})[2].export(export := tmp_path / "out.onnx")
    for source in path, export:
        assert ndserve.load(source).classify([[1, 2]])[0][0].label == "c"
        model = ndserve.load(source, settings={"labels": ["x", "y", "z"]})
        assert model.classify([[1, 2]])[0][0].label == "z"
    path.with_name("labels.txt").write_text("p\nq\nr\n")
    assert open_model(path, {})[2].card.labels == ("p", "q", "r")


@pytest.mark.parametrize(
    "name", ["labels_and_normalizers_kept", "photo_folders", "churn_objects_in_zip"]
)
def test_dl4js_own_zips_give_its_labels(name):
    folder = shared(f"dl4j-pipelines/{name}")
    case, model = json.loads((folder / "case.json").read_text()), ndserve.load(folder / "model.zip")
    scores = np.array(case["outputs"]["output"])
    names = case.get("classes", ["stay", "départ", "up, grade"])
    expected = case["labels"] if "churn" in name else [names[x] for x in scores.argmax(1)]
    assert [row[0].label for row in model.classify(case["inputs"]["input"])] == expected
    assert all("schema" in note for note in model.metadata["ignored"])
