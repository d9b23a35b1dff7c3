"""Processes that real DL4J saved, with its answers."""

import csv
import json
import zipfile

import numpy as np
import pytest

from ndserve.core.errors import InputError
from ndserve.core.table import SavedProcess
from ndserve.processing.datavec import read_process
from tests.processing.datavec.support import apply, step
from tests.support.paths import shared

NAMES = ["s", "i", "d", "k", "when"]


def read_as_numbers(tree, columns, answers):
    """End a process so that each cell becomes its text's place among those that DL4J gave."""
    rows = [row for row in answers if isinstance(row, list)]
    states = sorted({"", *(cell for row in rows for cell in row)})
    for name in columns:
        tree["actionList"] += [
            step("StringToCategoricalTransform", name, stateNames=states),
            step("CategoricalToIntegerTransform", name),
        ]
    return read_process(SavedProcess("case", json.dumps(tree)), len(columns), None, None), states


def test_every_saved_step_gives_dl4js_cells():
    folder = shared("dl4j-pipelines/datavec_transforms")
    case = json.loads((folder / "case.json").read_text())
    results = {name: x for name, x in case["results"].items() if name != "replace_if_invalid"}
    assert len(results) == 31
    for name, result in results.items():
        tree = json.loads((folder / "transforms" / f"{name}.json").read_text())
        process, states = read_as_numbers(tree, result["columns"], result["answers"])
        assert list(process.features) == result["columns"], name
        for row, expected in zip(case["rows"], result["answers"], strict=True):
            try:
                values, filtered = apply(process, [dict(zip(NAMES, row, strict=True))])
                got = "filtered" if filtered else [states[int(x)] for x in values[0]]
            except InputError as error:
                # The steps that this test adds list the empty text first.
                assert "one of '', " not in str(error), (name, row)
                got = "error"
            if not isinstance(expected, list):
                expected = "error" if "Exception" in str(expected) else "filtered"
            assert got == expected, (name, row)


def test_the_condition_that_dl4j_cannot_read_back_runs():
    path = shared("dl4j-pipelines/datavec_transforms/transforms/replace_if_invalid.json")
    tree = json.loads(path.read_text())
    tree["actionList"].append(step("RemoveAllColumnsExceptForTransform", columnsToKeep=["d"]))
    process = read_process(SavedProcess("case", json.dumps(tree)), 1, None, None)
    assert apply(process, d=["1.5", "", " 4f", "soon"]) == ([[1.5], [0], [4], [0]], [])
    # DataVec finds NaN valid.
    with pytest.raises(InputError, match="row 0, column 'd' makes the feature 'd' nan"):
        apply(process, d=["NaN"])


def test_raw_churn_rows_give_the_inputs_that_dl4j_made():
    folder = shared("dl4j-pipelines/churn_objects_in_zip")
    with zipfile.ZipFile(folder / "model.zip") as archive:
        # The object stream is one string, after seven bytes.
        saved = SavedProcess("transform", archive.read("objects/transform")[7:].decode())
    process = read_process(saved, 3, None, ["stay", "leave", "upgrade"])
    assert (process.label, process.features) == ("outcome", ("balance", "age", "products"))
    assert [column.name for column in process.columns] == ["age", "balance", "products"]
    values, _ = apply(process, list(csv.DictReader((folder / "raw.csv").read_text().splitlines())))
    expected = json.loads((folder / "case.json").read_text())["inputs"]["input"]
    np.testing.assert_array_equal(np.float32(values), np.float32(expected))
