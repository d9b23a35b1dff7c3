"""A DataVec process or schema is found and chosen, or rows are refused with the cure."""

import json
import zipfile
from pathlib import Path

import pytest

from ndserve import ModelError, layers
from ndserve.core.table import SavedProcess
from ndserve.loading.models import open_model
from ndserve.server.repository.catalog import take_snapshot
from tests.support.graphs import random_stack, write_onnx
from tests.support.paths import shared
from tests.support.zips import (
    DATAVEC,
    java,
    layer,
    process,
    schema,
    stack,
    utf,
    write_classifier,
    write_zip,
)

RAW = schema(id="String", a="Double", b="Double", c="Double")
OURS, OTHER = process(RAW, "id", "a"), process(RAW, "id", "b")
STATES = ["low", "high", "mid"]
FINAL = json.dumps(schema(age="Double", outcome=STATES, size="Integer"))
ANALYSIS = json.dumps({"columnAnalysis": [], "schema": RAW})
AS_OBJECT = b"\xac\xed\0\5sr" + utf(f"{DATAVEC}TransformProcess") + bytes(8) + b"\2\0\0xp"
SCALING = {"input": {"mean": [1, 2], "std": [2, 4]}}


@pytest.fixture
def write(tmp_path):
    def write(beside=None, **objects):
        path = write_classifier(tmp_path / "m/model.zip", **objects)
        for name, data in (beside or {}).items():
            path.with_name(name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return write


def read(path, inputs=None, **table):
    card = open_model(path, {"table": table, "inputs": inputs or {}})[2].card
    assert bool(card.transform) == bool(card.process or "rows" in card.refusals)
    assert not (card.process and "rows" in card.refusals)
    return card


def export(path, **table):
    open_model(path, {"table": table})[2].export(target := path.parents[1] / "out.onnx")
    return target


@pytest.mark.parametrize(
    ("objects", "name"),
    [
        ({"steps": OURS}, "objects/steps"),
        ({"steps": OURS.encode()}, "objects/steps"),
        ({"all": {"steps": OURS, "analysis": ANALYSIS}}, "objects/all.steps"),
        ({"beside": {"steps.json": "\ufeff" + OURS}}, "steps.json"),
        ({"beside": {"steps.ser": java(OURS)}}, "steps.ser"),
        ({"beside": {"model.json": OURS}}, "model.json"),
        ({"a": OURS, "beside": {"b.json": json.dumps(json.loads(OURS), indent=2)}}, "objects/a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_process_is_found_and_survives_an_export(write, objects, name):
    path = write(**objects)
    for source in path, export(path):
        card = read(source)
        assert (card.process, card.transform, card.ignored) == (SavedProcess(name, OURS), name, ())
        assert card.settings["table.transform"].source == name
        assert read(source, transform=False).transform is None


def test_several_that_differ_need_a_name(write):
    path = write({"other.json": OTHER}, steps=OURS)
    refusal = read(path).refusals["rows"]
    assert "'objects/steps', 'other.json'" in refusal and "transform = <its name" in refusal
    assert read(export(path)).refusals["rows"] == refusal
    for name, text in ("other.json", OTHER), ("objects/steps", OURS), ("steps", OURS):
        for card in read(path, transform=name), read(export(path, transform=name)):
            assert card.process == SavedProcess(name, text)
    assert read(path, transform="steps").ignored == ("the DataVec process 'other.json'",)
    with pytest.raises(ModelError, match=r"one of: 'objects/steps', 'other.json'"):
        read(path, transform="third.json")


def test_a_versions_own_process_takes_the_place_of_its_folders(tmp_path):
    for version in "12":
        write_classifier(tmp_path / version / "model.zip")
    (tmp_path / "steps.json").write_text(OTHER)
    (tmp_path / "2/steps.json").write_text(OURS)
    assert read(tmp_path).process.json == OURS
    assert read(tmp_path / "1/model.zip").process.json == OTHER


def test_among_several_models_a_process_has_to_be_named(tmp_path):
    (tmp_path / "steps.json").write_text(OTHER)
    (tmp_path / "schema.json").write_text(FINAL)
    bare, own = write_classifier(tmp_path / "a.zip"), write_classifier(tmp_path / "b.zip", p=OURS)
    assert "or of another in its folder" in read(bare).refusals["rows"]
    assert read(bare, transform="steps.json").process.json == OTHER
    assert read(own).process.json == OURS
    (tmp_path / "steps.json").unlink()
    assert read(bare).column_names is None


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("steps.json", OURS, OTHER), ("schema.json", FINAL, FINAL.replace("age", "years"))],
    ids=["process", "schema"],
)
def test_a_file_beside_is_watched_and_counts_in_the_revision(write, name, first, second):
    path = write({name: first})
    _, files, before = open_model(path, {})
    snapshot, revision = take_snapshot(files), before.compute_revision()
    path.with_name(name).write_text(second + "\n")
    assert take_snapshot(files) != snapshot
    assert open_model(path, {})[2].compute_revision() != revision


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ({"steps": AS_OBJECT}, "'objects/steps' is a Java object"),
        ({"steps": AS_OBJECT[:-1]}, "ends early"),
        ({"steps": "---\nactionList: []\n"}, "YAML"),
        ({"steps": OURS[:-9]}, "cannot be read as JSON"),
        ({"beside": {"steps.yml": "---\nactionList: []\n"}}, "'steps.yml' is YAML"),
        ({"beside": {"s.json": OURS.replace('"c"', '"é"').encode("cp1252")}}, "dl4j_encoding"),
        ({"beside": {"s.json": f'{{"steps": {OURS}}}'}}, "not as toJson() writes it"),
        ({"beside": {"transform.json": ""}}, "'transform.json' is empty"),
        ({"beside": {"Process.yaml": " \n"}}, "'Process.yaml' is empty"),
        ({"beside": {"transform.json": OURS[:9]}}, "'transform.json' cannot be read as JSON"),
        ({"beside": {"transform.json": "Not Found"}}, "'transform.json' is not JSON"),
        ({"beside": {"transform.json": OURS.encode("utf-16")}}, "'transform.json' is in UTF-16"),
        ({"beside": {"steps.txt": OURS.encode("utf-16-be")}}, "'steps.txt' is in UTF-16"),
        ({"analysis": ANALYSIS}, "an analysis does not say how"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_a_readable_process_rows_are_refused_until_it_is_saved(write, objects, reason):
    path = write(**objects)
    for source in path, export(path):
        refusal = read(source).refusals["rows"]
        assert reason in refusal and "toJson()" in refusal and "transform = false" in refusal
        assert "rows" not in read(source, transform=False).refusals
        assert ("rows" in read(source, SCALING).refusals) == ("analysis" not in objects)
    path.with_name("transform.json").write_text(OURS)
    assert read(path).process == SavedProcess("transform.json", OURS)


@pytest.mark.parametrize("name", ["transform.json", "steps.json"])
def test_a_process_may_start_with_any_amount_of_space(write, name):
    assert read(write({name: " " * 5000 + OURS})).process.json.strip() == OURS


def test_a_file_of_another_kind_is_no_process_whatever_its_name(write):
    other = '{"scale": 2}'
    files = {"transform.json": other, "process.json": other.encode("utf-16"), "notes.json": ""}
    card = read(write(files | {"preprocess.yaml": "scale: 2\n", "processed.json": "{}\n{}"}))
    assert (card.transform, card.ignored) == (None, ())


def test_an_empty_process_counts_beside_an_export_but_not_a_foreign_file(write, tmp_path):
    exported = export(write())
    (tmp_path / "f").mkdir()
    graph = "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"
    foreign = write_onnx(tmp_path / "f/model.onnx", graph)
    for path in exported, foreign:
        path.with_name("transform.json").touch()
    assert "'transform.json' is empty" in read(exported).refusals["rows"]
    assert "rows" not in read(foreign).refusals


def test_a_process_that_cannot_be_opened_refuses_rows(write, monkeypatch):
    path, open_file = write({"transform.json": OURS}), Path.open

    def deny(self, *args, **keywords):
        if self.name == "transform.json":
            raise PermissionError(13, "Permission denied")
        return open_file(self, *args, **keywords)

    monkeypatch.setattr(Path, "open", deny)
    assert "'transform.json' cannot be read (Permission denied)" in read(path).refusals["rows"]


def test_a_name_alone_refuses_rows(write, tmp_path):
    # Format 1 kept only the name.
    network = random_stack([layers.Dense(1)], (2,))
    network.export(old := tmp_path / "old.onnx", {"table": {"transform": "objects/steps"}})
    assert "'objects/steps' made this model's inputs" in read(old).refusals["rows"]
    assert "'lost.json'" in read(write(), transform="lost.json").refusals["rows"]
    assert "'lost.json'" in read(export(write(a=OURS)), transform="lost.json").refusals["rows"]


def test_a_process_beside_an_onnx_file_or_an_export(tmp_path):
    graph = "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"
    (tmp_path / "m").mkdir()
    foreign = write_onnx(tmp_path / "m/model.onnx", graph)
    foreign.with_name("steps.json").write_text(OURS)
    for card in read(foreign), read(export(foreign)):
        assert (card.process, card.ignored) == (SavedProcess("steps.json", OURS), ())
    # An export keeps its own process, unless another is named.
    (tmp_path / "other.json").write_text(OTHER)
    assert read(tmp_path / "out.onnx").process.json == OURS
    assert read(tmp_path / "out.onnx", transform="other.json").process.json == OTHER
    network = random_stack([layers.Dense(1)], (2,))
    network.export(foreign)
    assert read(foreign).process.json == OURS
    network.export(foreign, {"table": {"transform": "objects/lost"}})
    assert "'objects/lost'" in read(foreign).refusals["rows"]
    assert read(foreign, transform="steps.json").process.json == OURS


def test_json_of_any_depth_leaves_the_model_loading(write):
    for depth in range(880, 1000, 3):
        text = '{"actionList": ' + "[" * depth + "]" * depth + "}"
        assert read(write(a=text, b=text)).transform == "objects/a"


def test_a_schema_names_the_columns_and_the_classes(write):
    # schema.ser is the same Schema, as a Java object of DataVec 1.0.0-M2.1.
    old = {"columns": [{"Double": {"name": "age"}}, {"Integer": {"name": "size"}}]}
    old["columns"].append({"Categorical": {"name": "outcome", "stateNames": STATES}})
    for objects in (
        {"schema": FINAL},
        {"schema": json.dumps({"Schema": old})},
        {"beside": {"schema.json": FINAL}},
        {"schema": Path(__file__).with_name("schema.ser").read_bytes()},
    ):
        path = write(**objects)
        for card in read(path), read(export(path)):
            assert (card.column_names, card.labels) == (("age", "size"), tuple(STATES))
            assert (card.transform, card.ignored) == (None, ())
    assert read(path, columns=["x", "y"]).column_names == ("x", "y")


def test_a_sequences_schema_names_the_columns_of_a_step(tmp_path):
    network = stack(layer("RnnOutputLayer", "Softmax", nin=2, nout=3))
    with zipfile.ZipFile(write_zip(tmp_path / "model.zip", network, [0] * 9), "a") as archive:
        archive.writestr("objects/s", java(FINAL.replace("schema.Schema", "schema.SequenceSchema")))
    assert read(tmp_path).column_names == ("age", "size")


def test_a_label_that_is_not_plain_has_to_be_named(write):
    path = write(schema=json.dumps(schema(a="Double", y="Integer", b="Double")))
    assert read(path).column_names is None and "label = <its name" in read(path).ignored[0]
    assert read(path, label="y").column_names == ("a", "b")
    with pytest.raises(ModelError, match="unknown column 'z'"):
        read(path, label="z")
    digits = ["0", "1", "2"]
    path = write(schema=json.dumps(schema(a=digits, y=digits, b="Double")))
    assert (read(path).column_names, read(path).labels) == (None, None)
    assert read(path, label="y").column_names == ("a", "b")


@pytest.mark.parametrize(
    ("columns", "names", "labels"),
    [
        ({"a": "Double", "b": "Long"}, ("a", "b"), None),
        ({"a": "Double", "b": "Long", "y": ["2", "0", "1"]}, ("a", "b"), None),
        ({"a": "Double", "y": STATES}, None, None),
        ({"a": "Double", "plan": ["basic", "full"], "y": STATES}, None, None),
        ({"id": "String", "a": "Double", "b": "Double", "y": STATES}, None, None),
    ],
)
def test_a_schema_gives_only_what_follows_from_it(write, columns, names, labels):
    card = read(write(schema=json.dumps(schema(**columns))))
    assert (card.column_names, card.labels, bool(card.ignored)) == (names, labels, not names)


def test_of_several_schemas_the_one_that_fits_counts(write):
    assert read(write(raw=json.dumps(RAW), final=FINAL)).column_names == ("age", "size")
    card = read(write(one=FINAL, two=FINAL.replace("age", "years")))
    assert card.column_names is None and "[table] columns = <" in card.ignored[0]
    assert read(write(steps=OURS, schema=FINAL)).column_names is None


def test_a_list_of_labels_beside_a_schema(write):
    numbered = json.dumps(schema(a="Double", b="Double", y=["0", "1", "2"]))
    assert read(write(schema=numbered, names=STATES)).labels == tuple(STATES)
    card = read(write(schema=FINAL, labels=sorted(STATES)))
    assert card.labels is None and "other labels than 'objects/schema'" in card.ignored[1]


def test_a_real_schema_applies_once_the_analysis_is_settled():
    path = shared("wild-models/code-origin-objects")
    assert "'objects/analysis'" in read(path).refusals["rows"]
    for card in read(path, transform=False), read(path, {"input": {"mean": [0], "std": [2]}}):
        assert "rows" not in card.refusals and card.labels == ("0", "1")
        assert card.column_names[::7] == ("num_lines", "numOfLoops")
