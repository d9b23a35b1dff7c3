import pytest

from ndserve.core.errors import ModelError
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

STATES = ["stay", "leave", "upgrade"]
COLUMNS = [column("outcome", STATES), column("x")]
INDEX = step("CategoricalToIntegerTransform", "outcome")
ONE_HOT = step("CategoricalToOneHotTransform", "outcome")
RENAME = step("RenameColumnsTransform", oldNames=["outcome"], newNames=["y"])
LEFT = condition("Categorical", "outcome", "Equal", "leave")
NEGATIVE = condition("Double", "x", "LessThan", 0.0)


@pytest.mark.parametrize("steps", [[], [INDEX], [ONE_HOT], [DROP_INVALID, drop(LEFT), INDEX]])
@pytest.mark.parametrize("hint", [{"label": "outcome"}, {"labels": STATES}])
def test_a_caller_sends_no_label(steps, hint):
    process = load(COLUMNS, *steps, **hint)
    assert (process.label, process.labels, process.features) == ("outcome", tuple(STATES), ("x",))
    assert apply(process, x=[2]) == ([[2]], [])


@pytest.mark.parametrize("name", ["outcome", "y"])
def test_a_renamed_label_has_either_name(name):
    assert load(COLUMNS, INDEX, RENAME, label=name).labels == tuple(STATES)


def test_a_process_that_fits_the_network_has_no_label():
    process = load(COLUMNS, INDEX, width=2, labels=STATES)
    assert (process.label, process.features) == (None, ("outcome", "x"))


@pytest.mark.parametrize("labels", [None, sorted(STATES)])
def test_the_label_is_never_guessed(labels):
    with pytest.raises(ModelError, match=r"(?s)'x', 'outcome'.*\n\[table\]\nlabel = <"):
        load(COLUMNS[::-1], INDEX, labels=labels)


def test_two_columns_with_the_models_classes_are_no_answer():
    with pytest.raises(ModelError, match="label = <"):
        load([*COLUMNS, column("before", STATES)], width=2, labels=STATES)


def test_an_unknown_label_is_refused_with_the_nearest():
    with pytest.raises(ModelError, match="did you mean 'outcome'"):
        load(COLUMNS, label="Outcome")


def test_classes_follow_the_final_columns():
    reorder = step("ReorderColumnsTransform", newOrder=["outcome[upgrade]"])
    assert load(COLUMNS, ONE_HOT, reorder, label="outcome").labels == ("upgrade", "stay", "leave")
    shift = step("IntegerMathOpTransform", "outcome", mathOp="ReverseSubtract", scalar=2)
    assert load(COLUMNS, INDEX, shift, label="outcome").labels is None
    assert load([column("y", ["1", "0"]), column("x")], label="y").labels == ("0", "1")


def test_a_feature_may_not_depend_on_the_label():
    zero = java("DoubleWritable", value=0.0)
    leak = step(
        "ConditionalReplaceValueTransform", columnToReplace="x", newValue=zero, condition=LEFT
    )
    with pytest.raises(ModelError, match="feature 'x' depends on the label 'outcome'"):
        load(COLUMNS, leak, label="outcome")


def test_only_the_labels_part_of_a_filter_is_skipped():
    either, both = (
        java("BooleanCondition", type=x, conditions=[LEFT, NEGATIVE]) for x in ("OR", "AND")
    )
    assert apply(load(COLUMNS, drop(either), label="outcome"), x=[-1, 1]) == ([[1]], [0])
    with pytest.raises(ModelError, match="ConditionFilter: it reads the label together"):
        load(COLUMNS, drop(both), label="outcome")


def test_a_column_that_only_makes_the_label_is_not_needed():
    ratio = step(
        "DoubleColumnsMathOpTransform", newColumnName="y", mathOp="Divide", columns=["price", "x"]
    )
    remove = step("RemoveColumnsTransform", columnsToRemove=["price"])
    process = load([column("price"), column("x")], DROP_INVALID, ratio, remove, label="y")
    assert apply(process, x=[3, "?"]) == ([[3]], [1])
