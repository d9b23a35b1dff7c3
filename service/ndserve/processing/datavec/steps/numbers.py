"""Steps that scale, convert and combine numbers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.arithmetic import (
    NUMBER_TYPES,
    divide,
    find_function,
    find_operator,
    log,
)
from ndserve.processing.datavec.plan import Plan
from ndserve.processing.datavec.saved import SavedObject
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.writables import to_double

# No plausible value lies so many standard deviations, or ranges, from the data of the training.
_FAR = 100
# Nor is any 2 to this power times as far from the minimum as the mean is.
_FAR_DOUBLINGS = 40


def map_numbers(
    plan: Plan,
    step: SavedObject,
    function: Callable[[Any], Any],
    kind: str = "Double",
    result: ColumnType | None = None,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> None:
    """Without `result`, a column that is of this kind already keeps its limits."""
    field, conversion = plan.find(step.get("columnName", str)), NUMBER_TYPES[kind].convert
    value = plan.compute(function, plan.convert(field.value, conversion))
    result = result or (field.type if field.type.kind == kind else ColumnType(kind))
    plan.change(field, value._replace(converted_by=conversion), result)
    plan.scaled_bounds[field.origin] = min(bounds), max(bounds)


def standardize(plan: Plan, step: SavedObject) -> None:
    mean, stdev = step.get_number("mean"), step.get_number("stdev")
    map_numbers(plan, step, lambda x: divide(x - mean, stdev), bounds=(-_FAR, _FAR))


def subtract_mean(plan: Plan, step: SavedObject) -> None:
    mean = step.get_number("mean")
    map_numbers(plan, step, lambda x: x - mean)


def scale_to_range(plan: Plan, step: SavedObject) -> None:
    low, high, new_low, new_high = map(step.get_number, ("min", "max", "newMin", "newMax"))
    ratio = divide(new_high - new_low, high - low)

    def scale(x: float) -> Any:
        return 0.0 if math.isnan(x) else ratio * (x - low) + new_low

    margin = _FAR * (new_high - new_low)
    result, bounds = ColumnType("Double", new_low, new_high), (new_low - margin, new_high + margin)
    map_numbers(plan, step, scale, result=result, bounds=bounds)


def scale_by_log2(plan: Plan, step: SavedObject) -> None:
    mean, low, factor = map(step.get_number, ("columnMean", "columnMin", "scalingFactor"))

    def scale(x: float) -> Any:
        return 0.0 if math.isnan(x) else factor * (log(divide(x - low, mean - low) + 1) / log(2))

    plan.suggest(plan.find(step.get("columnName", str)).value, [mean])
    far = factor * _FAR_DOUBLINGS
    map_numbers(plan, step, scale, result=ColumnType("Double", 0.0), bounds=(-far, far))


def apply_scalar(kind: str, plan: Plan, step: SavedObject) -> None:
    old, scalar = plan.find(step.get("columnName", str), kind).type, step.get_number("scalar", kind)
    operate = find_operator(step.get("mathOp", str), NUMBER_TYPES[kind])
    low, high = (None if x is None else operate(x, scalar) for x in (old.low, old.high))
    if low is not None and high is not None and low > high:
        low, high = high, low
    map_numbers(plan, step, lambda x: operate(x, scalar), kind, ColumnType(kind, low, high))


def apply_function(kind: str, plan: Plan, step: SavedObject) -> None:
    map_numbers(plan, step, find_function(step.get("mathFunction", str), NUMBER_TYPES[kind]), kind)


def combine_columns(kind: str, plan: Plan, step: SavedObject) -> None:
    op, names, number = step.get("mathOp", str), step.get("columns", list[str]), NUMBER_TYPES[kind]
    # A sum starts from zero, which turns -0.0 into 0.0.
    start = {"Add": [0], "Multiply": [1]}.get(op, [])
    if not start and (op not in ("Subtract", "Divide", "Modulus") or len(names) != 2):
        raise ModelError(f"{quoted(op)} cannot combine {len(names)} columns")
    operate = find_operator(op, number)
    inputs = [plan.convert(plan.find(name).value, number.convert) for name in names]
    value = plan.compute(lambda *cells: reduce(operate, cells, *start), *inputs)
    plan.append(step.get("newColumnName", str), ColumnType(kind), value)


def convert(kind: str, plan: Plan, step: SavedObject) -> None:
    field = plan.find(step.get("columnName", str))
    value = plan.convert(field.value, NUMBER_TYPES[kind].convert)
    plan.expand(field, [replace(field, type=ColumnType(kind), value=value)])


def parse_texts(plan: Plan, step: SavedObject) -> None:
    fields = []
    for field in plan.fields:
        value = plan.compute(lambda x: to_double(x) if isinstance(x, str) else x, field.value)
        kind = ColumnType("Double") if field.type.kind == "String" else field.type
        fields.append(replace(field, type=kind, value=value))
    plan.set_fields(fields)


def replace_empty(plan: Plan, step: SavedObject) -> None:
    field, number = plan.find(step.get("columnName", str)), step.get_number("value", "Integer")
    plan.change(field, plan.compute(lambda cell: number if cell == "" else cell, field.value))


def replace_invalid(plan: Plan, step: SavedObject) -> None:
    field, number = plan.find(step.get("columnName", str)), step.get_number("value", "Integer")
    if is_valid := field.type.make_check():
        plan.change(field, plan.compute(lambda x: x if is_valid(x) else number, field.value))


STEPS: dict[str, Callable[[Plan, SavedObject], None]] = {
    "StandardizeNormalizer": standardize,
    "SubtractMeanNormalizer": subtract_mean,
    "MinMaxNormalizer": scale_to_range,
    "Log2Normalizer": scale_by_log2,
    "ParseDoubleTransform": parse_texts,
    "ReplaceEmptyIntegerWithValueTransform": replace_empty,
    "ReplaceInvalidWithIntegerTransform": replace_invalid,
}
for _kind in ("Integer", "Long", "Float", "Double"):
    STEPS[f"{_kind}MathOpTransform"] = partial(apply_scalar, _kind)
    STEPS[f"{_kind}ColumnsMathOpTransform"] = partial(combine_columns, _kind)
for _kind in ("Integer", "Float", "Double"):
    STEPS[f"ConvertTo{_kind}"] = partial(convert, _kind)
for _kind in ("Float", "Double"):
    STEPS[f"{_kind}MathFunctionTransform"] = partial(apply_function, _kind)
