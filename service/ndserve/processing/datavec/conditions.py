"""DataVec's conditions, each as a value that is true or false for every row."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.arithmetic import NUMBER_TYPES
from ndserve.processing.datavec.plan import Field, Plan, Value
from ndserve.processing.datavec.regexes import Regex
from ndserve.processing.datavec.saved import SavedObject, read_number
from ndserve.processing.datavec.writables import Cell, CellError, refuse_cell, to_double, to_text

Test = Callable[[Cell], bool]

_COMPARISONS = {
    "LessThan": operator.lt,
    "LessOrEqual": operator.le,
    "GreaterThan": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
}


def _check_boolean(cell: Cell) -> bool:
    if not isinstance(cell, bool):
        raise refuse_cell(cell, "true or false")
    return cell


_PLAIN: dict[str, Test] = {
    "NaNColumnCondition": lambda cell: math.isnan(to_double(cell)),
    "InfiniteColumnCondition": lambda cell: math.isinf(to_double(cell)),
    "NullWritableColumnCondition": lambda cell: cell is None,
    "BooleanColumnCondition": _check_boolean,
}
_COMPARED = {f"{kind}ColumnCondition": kind for kind in (*NUMBER_TYPES, "String", "Categorical")}
_OTHERS = ("InvalidValueColumnCondition", "StringRegexColumnCondition")
CONDITIONS = (*_COMPARED, *_PLAIN, *_OTHERS, "TrivialColumnCondition", "BooleanCondition")


def add_condition(
    plan: Plan, saved: SavedObject, *, is_part: bool = False, in_filter: bool = False
) -> Value:
    if saved.kind not in CONDITIONS:
        raise ModelError(f"the condition {quoted(saved.kind)} is not supported")
    if saved.kind == "TrivialColumnCondition":
        return plan.compute(lambda: True)
    test: Callable[..., Any]
    if saved.kind == "BooleanCondition":
        parts = saved.get_objects("conditions")
        inputs = [add_condition(plan, x, is_part=True, in_filter=in_filter) for x in parts]
        if in_filter:
            plan.filter_slots.update(value.slot for value in inputs)
        test, source = _make_combination(saved.get("type", str), len(inputs)), None
    else:
        field = plan.find(saved.get("columnName", str))
        if (found := _make_test(plan, saved, field)) is None:
            return plan.compute(lambda: False)
        test, inputs, source = found, [field.value], next(iter(field.value.sources), None)
    return plan.compute(partial(_attempt, test, source) if is_part else test, *inputs)


def _attempt(test: Callable[..., bool], source: int | None, *cells: Cell) -> bool | CellError:
    """Java stops at the first part that decides, so a later part's error may never be raised."""
    try:
        return test(*cells)
    except CellError as error:
        error.source = source if error.source is None else error.source
        return error.with_traceback(None)


def _get_outcome(outcome: bool | CellError) -> bool:
    if isinstance(outcome, CellError):
        raise outcome
    return outcome


def _make_combination(kind: str, count: int) -> Callable[..., bool]:
    match kind, count:
        case "AND", _:
            return lambda *parts: all(map(_get_outcome, parts))
        case "OR", _:
            return lambda *parts: any(map(_get_outcome, parts))
        case "NOT", 1:
            return lambda part: not _get_outcome(part)
        case "XOR", 2:
            return lambda first, second: _get_outcome(first) != _get_outcome(second)
    raise ModelError(f"there is no {quoted(kind)} of {count} conditions")


def _make_test(plan: Plan, saved: SavedObject, field: Field) -> Test | None:
    """Give None for a condition that never holds."""
    if saved.kind == "InvalidValueColumnCondition":
        return make_invalid_test(field)
    if saved.kind == "StringRegexColumnCondition":
        regex = Regex(saved.get("regex", str), whole=True)
        return lambda cell: regex.matches(to_text(cell))
    return _PLAIN.get(saved.kind) or _make_comparison(plan, saved, field)


def make_invalid_test(field: Field) -> Test | None:
    is_valid = field.type.make_check()
    return None if is_valid is None else lambda cell: not is_valid(cell)


def _make_comparison(plan: Plan, saved: SavedObject, field: Field) -> Test:
    kind, op = _COMPARED[saved.kind], saved.get("op", str)
    is_number = kind in NUMBER_TYPES
    convert = NUMBER_TYPES[kind].convert if is_number else to_text
    if op in ("InSet", "NotInSet"):
        if is_number:
            members = [read_number(x, kind, "set") for x in saved.get("set", list[Any])]
        else:
            members = saved.get("set", list[str])
        plan.suggest(field.value, members)
        # In a Java set NaN equals itself and the two zeros differ, as their reprs do.
        reprs, wanted = frozenset(map(repr, members)), op == "InSet"
        return lambda cell: (repr(convert(cell)) in reprs) is wanted
    if op not in (_COMPARISONS if is_number else ("Equal", "NotEqual")):
        raise ModelError(f"a {saved.kind} has no op {quoted(op)}")
    compare = _COMPARISONS[op]
    value: Any = saved.get_number("value", kind) if is_number else saved.get("value", str)
    plan.suggest(field.value, [value, value + 1, value - 1] if is_number else [value])
    return lambda cell: compare(convert(cell), value)
