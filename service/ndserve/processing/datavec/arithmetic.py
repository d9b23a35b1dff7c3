"""Java's operators and functions, which wrap round or give NaN where Python's grow or raise."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ndserve.processing.datavec import writables
from ndserve.processing.datavec.writables import Cell, CellError, round_to_single, wrap

Operator = Callable[[Any, Any], Any]


class NumberType(NamedTuple):
    convert: Callable[[Cell], Any]
    # This brings a result that Python worked out into the type's range and precision.
    narrow: Callable[[Any], Any]
    is_whole: bool


NUMBER_TYPES = {
    "Integer": NumberType(writables.to_int, lambda x: wrap(x, 32), True),
    "Long": NumberType(writables.to_long, lambda x: wrap(x, 64), True),
    "Time": NumberType(writables.to_long, lambda x: wrap(x, 64), True),
    "Float": NumberType(writables.to_float, round_to_single, False),
    "Double": NumberType(writables.to_double, float, False),
}


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def log(x: float, function: Callable[[float], float] = math.log) -> float:
    return function(x) if x > 0 else -math.inf if x == 0 else math.nan


def _divide_whole(a: int, b: int) -> int:
    if not b:
        raise CellError("leads to a division of whole numbers by zero")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _take_remainder(a: float, b: float) -> float:
    return math.fmod(a, b) if b and not math.isinf(a) else math.nan


def _take_least(a: float, b: float) -> float:
    """NaN wins, and -0.0 is less than 0.0."""
    return a if a < b or math.isnan(a) or (a == b and math.copysign(1, a) < 0) else b


def find_operator(name: str, kind: NumberType) -> Operator:
    quotient: Operator = _divide_whole if kind.is_whole else divide
    operators: dict[str, Operator] = {
        "Add": operator.add,
        "Subtract": operator.sub,
        "Multiply": operator.mul,
        "Divide": quotient,
        "Modulus": (lambda a, b: a - b * quotient(a, b)) if kind.is_whole else _take_remainder,
        "ReverseSubtract": lambda a, b: b - a,
        "ReverseDivide": lambda a, b: quotient(b, a),
        "ScalarMin": _take_least,
        "ScalarMax": lambda a, b: -_take_least(-a, -b),
    }
    operate, narrow = operators[name], kind.narrow
    return lambda a, b: narrow(operate(a, b))


def _round_with(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "ABS": abs,
    "CEIL": _round_with(math.ceil),
    "FLOOR": _round_with(math.floor),
    "LOG": log,
    "LOG10": lambda x: log(x, math.log10),
    "SIGNUM": lambda x: 1.0 if x > 0 else -1.0 if x < 0 else x,
} | {
    x.upper(): getattr(math, x)
    for x in "acos asin atan cos cosh exp sin sinh sqrt tan tanh".split()
}


def find_function(name: str, kind: NumberType) -> Callable[[float], Any]:
    function, narrow = _FUNCTIONS[name], kind.narrow

    def apply(x: float) -> Any:
        try:
            return narrow(function(x))
        except ValueError:
            return narrow(math.nan)
        except OverflowError:
            return narrow(math.copysign(math.inf, x if name == "SINH" else 1))

    return apply
