from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

from ndserve.core.errors import InputError
from tests.processing.datavec.support import (
    apply,
    as_csv,
    column,
    condition,
    drop,
    java,
    load,
    step,
)

# This is 12:30 on 2024-07-01 in Paris.
MILLIS = 1_719_829_800_000
INSTANT = datetime(2024, 7, 1, 10, 30, tzinfo=UTC)


def load_times(pattern, *steps, width=1):
    parse = step("StringToTimeTransform", "x", timeFormat=pattern, timeZone="Europe/Paris")
    return load([column("x", "String")], parse, *steps, width=width)


def test_a_cell_is_the_text_that_a_csv_would_hold():
    states = ["59", "true", "", "0.1", "a"]
    process = load([column("x", states)], step("CategoricalToIntegerTransform", "x"))
    alike = [
        [59, 59.0, np.uint8(59), np.float32(59)],
        [True, np.True_],
        [None, float("nan"), np.float16("nan"), np.datetime64("NaT", "s")],
        [0.1, np.float32(0.1), Decimal("0.1")],
        ["a", np.str_("a")],
    ]
    for position, cells in enumerate(alike):
        assert apply(process, x=cells)[0] == [[position]] * len(cells)
        for cell in cells:
            assert apply(process, x=np.array([cell]))[0] == [[position]]


@pytest.mark.parametrize(
    "cell", [[1], {}, b"1", 1j, np.timedelta64(1, "s"), INSTANT, 10**5000, "1" * 1001], ids=type
)
def test_other_cells_are_refused(cell):
    with pytest.raises(InputError, match=r"^row 1, column 'x' has "):
        apply(load([column("x")]), x=[1, cell])


def test_a_decimal_comma_counts_in_numeric_columns_only():
    columns = [column("x"), column("k", ["a", "1,5"])]
    process = load(columns, step("CategoricalToIntegerTransform", "k"), width=2)
    assert apply(process, as_csv("x;k\n1,5;1,5", ","))[0] == [[1.5, 1]]
    with pytest.raises(InputError, match=r"row 0, column 'x' has '1\.234', with a point"):
        apply(process, as_csv("x;k\n1.234;a", ","))


def test_a_time_is_taken_where_it_has_one_reading():
    local = datetime(2024, 7, 1, 12, 30)
    process = load_times("dd/MM/yyyy HH:mm")
    assert apply(process, x=["01/07/2024 12:30", local, INSTANT])[0] == [[MILLIS]] * 3
    assert apply(process, x=np.array([local], "datetime64[ns]"))[0] == [[MILLIS]]
    assert apply(process, x=[date(2024, 7, 1)])[0] == [[MILLIS - 45_000_000]]
    for process in (load([column("x", "Time")]), load_times("yyyy-MM-dd HH:mmZ")):
        assert apply(process, x=[INSTANT])[0] == [[MILLIS]]
        with pytest.raises(InputError, match="no zone"):
            apply(process, x=[local])


def test_the_month_is_derived_though_datavec_cannot_read_that_step_back():
    month = {"columnName": "m", "columnType": "Integer", "fieldType": {"fieldType": "monthOfYear"}}
    derive = step("DeriveColumnsFromTimeTransform", "x", insertAfter="x", derivedColumns=[month])
    assert apply(load_times("yyyy-MM-dd", derive, width=2), x=["2024-07-01"])[0][0][1] == 7


def test_errors_name_the_raw_column_and_the_original_row():
    process = load(
        [column("x"), column("n", "Integer")],
        drop(condition("Double", "x", "LessThan", 0.0)),
        step("RenameColumnsTransform", oldNames=["n"], newNames=["count"]),
        step("IntegerMathOpTransform", "count", mathOp="ReverseDivide", scalar=-7),
        step("DoubleMathFunctionTransform", "x", mathFunction="LOG"),
        width=2,
    )
    assert apply(process, x=[-1, 1, -1], n=["?", 2, 0]) == ([[0, -3]], [0, 2])
    assert apply(process, x=[-1], n=[1]) == ([], [0])
    for x, n, message in [
        (1, 2.5, "'n' has '2.5', which is not a whole number"),
        (1, None, "'n' is empty, but must be a whole number"),
        (1, 2**31, "'n' has '2147483648', which is not a whole number that fits 32 bits"),
        (1, 0, "'n' leads to a division of whole numbers by zero"),
        (0, 1, "'x' makes the feature 'x' -inf"),
    ]:
        with pytest.raises(InputError, match=f"^row 2, column {message}"):
            apply(process, x=[-1, 1, x], n=[1, 1, n])


def test_a_part_of_a_condition_fails_only_if_java_would_reach_it():
    parts = [condition("Double", name, "LessThan", 0.0) for name in "xy"]
    process = load(
        [column("x"), column("y")],
        drop(java("BooleanCondition", type="AND", conditions=parts)),
        step("RemoveColumnsTransform", columnsToRemove=["y"]),
    )
    assert apply(process, x=[1, -1], y=["?", -1]) == ([[1]], [1])
    with pytest.raises(InputError, match=r"^row 1, column 'y' has '\?'"):
        apply(process, x=[1, -1], y=["?", "?"])
