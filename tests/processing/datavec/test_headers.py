import pytest

from ndserve.core.errors import InputError
from ndserve.core.table import Records
from tests.processing.datavec.support import as_csv, column, condition, drop, load, step

COLUMNS = [column("id", "String"), column("n", "Integer"), column("x"), column("y", ["no", "yes"])]
REMOVE = step("RemoveColumnsTransform", columnsToRemove=["id"])
SCALE = step("StandardizeNormalizer", "n", mean=1.0, stdev=4.0)


def load_with(*steps, width=2):
    index = step("CategoricalToIntegerTransform", "y")
    return load(COLUMNS, REMOVE, index, *steps, width=width, label="y")


@pytest.mark.parametrize(
    ("text", "is_transformed"),
    [
        ("id;n;x\n1;0.5;2", False),
        ("x;n\n2;0.5", False),
        ("x\n2", False),
        ("n;x\n1;2\n0.5;2\n-0.25;2", True),
        ("n;x;y\n0.5;2;", True),
        ("n;x;y\n1;2;0", True),
        ("n;x;y\n1;2;yes", False),
        ("n;x\n;2", False),
    ],
)
def test_a_csv_is_judged_by_its_header_and_then_its_cells(text, is_transformed):
    assert load_with(SCALE).is_own_output(as_csv(text)) is is_transformed
    assert load_with(SCALE).is_own_output(as_csv(text.replace(".", ","), ",")) is is_transformed


@pytest.mark.parametrize("text", ["n;x\n1;2.5", "n;x\n59.0;2", "n;x\n1;2\n0.5;2", "n;x\n590.5;2"])
def test_rows_with_two_readings_are_refused_with_both_cures(text):
    with pytest.raises(InputError, match=r"add 'id' .*table\.transform=false"):
        load_with(SCALE).is_own_output(as_csv(text))


def test_records_are_raw_unless_they_have_only_the_features():
    assert not load_with(SCALE).is_own_output(Records([{"n": 0.5, "x": 2}]))
    process = load_with(step("IntegerToOneHotTransform", "n", minValue=1, maxValue=2), width=3)
    assert process.is_own_output(Records([{"x": 2, "n[2]": 0, "n[1]": 1}]))
    assert not process.is_own_output(Records([{"x": 2, "n[2]": 0}]))


def test_a_process_that_changes_no_value_needs_no_judgement():
    rows = as_csv("n;x\n1;2")
    assert load_with().is_own_output(rows)
    assert not load_with(drop(condition("Double", "x", "LessThan", 0.0))).is_own_output(rows)


def load_filtering(*scalings):
    columns = [column("country", "String"), column("age", "Integer"), column("b"), column("y")]
    steps = drop(condition("String", "country", "Equal", "XX")), *scalings
    remove = step("RemoveColumnsTransform", columnsToRemove=["country"])
    return load(columns, *steps, remove, width=2, label="y")


STANDARDIZE = step("StandardizeNormalizer", "b", mean=1000.0, stdev=100.0)


@pytest.mark.parametrize(
    ("rows", "is_transformed"),
    [
        (Records([{"age": 59, "b": 1}]), False),
        (Records([{"contry": "DE", "age": 59, "b": 1}]), False),
        (as_csv("contry;age;b\n7;59;1"), False),
        (as_csv("b;age\n1;59"), False),
        (as_csv("age;b\nold;1"), False),
        (as_csv("age;b\n59;1"), True),
        (as_csv("age;b;y\n59;1;0"), True),
        (as_csv(";age;b\n0;59;1"), True),
        (as_csv("Unnamed: 0;age;b\n0;59;1"), True),
    ],
)
def test_without_a_needed_column_only_the_very_header_goes_straight(rows, is_transformed):
    assert load_filtering(STANDARDIZE).is_own_output(rows) is is_transformed


@pytest.mark.parametrize(
    ("scaling", "near", "far"),
    [
        (STANDARDIZE, -30, 1100),
        (step("MinMaxNormalizer", "b", min=0.0, max=9e3, newMin=0.0, newMax=10.0), 500, -1100),
        (step("Log2Normalizer", "b", columnMean=5e4, columnMin=0.0, scalingFactor=0.5), 9, 59),
    ],
)
def test_a_value_that_no_normalizer_would_give_is_refused(scaling, near, far):
    assert load_filtering(scaling).is_own_output(as_csv(f"age;b\n59;{near}"))
    rows = as_csv(f"age;b\n59;{near}\n59;{far}")
    with pytest.raises(InputError, match=rf"'b' has {far}, far .* add 'country' to the columns\."):
        load_filtering(scaling).is_own_output(rows)
    multiply = step("DoubleMathOpTransform", "b", mathOp="Multiply", scalar=1000.0)
    assert load_filtering(scaling, multiply).is_own_output(rows)
