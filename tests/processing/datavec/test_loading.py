import json

import pytest

from ndserve.core.errors import ModelError
from ndserve.core.table import SavedProcess
from ndserve.processing.datavec import read_process
from tests.oracle.datavec.recording import read_recorded
from tests.processing.datavec.support import (
    DROP_INVALID,
    apply,
    column,
    condition,
    drop,
    java,
    load,
    step,
)

X = [column("x")]


def at_time(pattern, zone="UTC", **fields):
    return step("StringToTimeTransform", "x", timeFormat=pattern, timeZone=zone, **fields)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (step("PivotTransform"), "step 1, 'PivotTransform', is not supported"),
        ({"transform": {"@class": "com.acme.ConvertToDouble"}}, "'com.acme.ConvertToDouble'"),
        (drop(java("SequenceLengthCondition")), "condition 'SequenceLengthCondition'"),
        ({"reducer": java("Reducer")}, "reducer, joins rows"),
        (step("SequenceOffsetTransform"), "'SequenceOffsetTransform', joins rows"),
        (step("ConvertToDouble", "X"), "ConvertToDouble: unknown column 'X'"),
        (step("CategoricalToOneHotTransform", "x"), "'x' is Double, not Categorical"),
        (step("DoubleMathFunctionTransform", "x", mathFunction="ERF"), "'ERF' is not supported"),
        (step("StandardizeNormalizer", "x", mean=[], stdev=1), "'mean' is"),
        (step("ConvertToString"), "'columnName' is missing"),
        (at_time("xxxx-ww"), "has 'xxxx'"),
        (at_time("d MMM yyyy", locale="fr_FR"), "locale 'fr_FR'"),
        (at_time("yyyy", "Mars/Olympus"), "time zone 'Mars/Olympus'"),
        (at_time("yyyy", "../../etc/hosts"), "time zone"),
    ],
)
def test_a_step_is_refused_by_name(action, message):
    with pytest.raises(ModelError, match=message):
        load(X, action)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("---\nactionList: []\n", r"YAML(?s:.*)toJson\(\)"),
        ("{", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"columns": []}', "no 'initialSchema'"),
    ],
    ids=["yaml", "cut", "deep", "schema"],
)
def test_other_files_are_refused(text, message):
    with pytest.raises(ModelError, match=f"'saved.json' cannot run: .*{message}"):
        read_process(SavedProcess("saved.json", text), 1, None, None)


def test_final_columns_have_to_be_numbers_that_fit_the_network():
    for kind in ("String", ["yes", "no"]):
        with pytest.raises(ModelError, match=r"final column 'x' is \w+, not a number"):
            load([column("x", kind)])
    assert apply(load([column("x", ["1", "0"])]), x=[1, 0]) == ([[1], [0]], [])
    with pytest.raises(ModelError, match=r"1 columns \('x'\), but the network takes 3"):
        load(X, width=3)
    with pytest.raises(ModelError, match=r"beside the label 'y' .* takes 2"):
        load([*X, column("y")], width=2, label="y")


def test_the_older_dialect_is_read():
    less = {"DoubleColumnCondition": {"columnName": "x", "op": "LessThan", "value": 0.0}}
    value = {"DoubleWritable": {"value": 7.0}}
    replace = {"columnToReplace": "x", "condition": less, "newValue": value}
    columns = [{"Double": {"name": "x"}}, {"Boloean": {"name": "b"}}]
    tree = {
        "actionList": [{"transform": {"ConditionalReplaceValueTransform": replace}}],
        "initialSchema": {"Schema": {"columns": columns}},
    }
    process = read_process(SavedProcess("old", json.dumps(tree)), 2, None, None)
    assert apply(process, x=[-1, 2], b=[True, "false"]) == ([[7, 1], [2, 0]], [])


def test_columns_are_those_that_a_feature_or_a_filter_reads():
    process = load(
        [column("id", "String"), column("n", "Integer"), column("k", "String"), column("age")],
        step("ReplaceEmptyIntegerWithValueTransform", "n", value=0),
        step("StringToCategoricalTransform", "k", stateNames=["a", "b"]),
        step("CategoricalToOneHotTransform", "k"),
        drop(condition("Double", "age", "LessThan", 18.0)),
        DROP_INVALID,
        step("RemoveColumnsTransform", columnsToRemove=["id", "age", "k[a]"]),
        width=2,
    )
    assert [(x.name, x.dtype, x.use.takes_gaps, x.use.categories) for x in process.columns] == [
        ("n", "int64", True, ()),
        ("k", "str", False, ("a", "b")),
        ("age", "float64", False, ()),
    ]
    assert process.make_example() == {"n": 1, "k": "a", "age": 18.0}


def test_most_random_processes_have_an_example_that_passes():
    found = tried = 0
    for case in read_recorded():
        saved = SavedProcess("drawn", json.dumps(case["process"]))
        if any(isinstance(x, list) and abs(sum(x)) < 1e308 for x in case["answers"]):
            try:
                process = read_process(saved, len(case["features"]), None, None)
            except ModelError:
                continue
            tried += 1
            if example := process.make_example():
                found += 1
                assert apply(process, [example])[1] == []
    # These processes end by taking only the texts that their recorded rows gave.
    assert found > 0.7 * tried > 200
