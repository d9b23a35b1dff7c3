"""Sizes that depend on the request, as expressions over the axes of the inputs.

One expression serves three ends: it checks a request's shapes before anything runs, it is solved
to find the shapes that a network accepts, and it becomes ONNX arithmetic where a graph needs it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Mod": operator.mod,
    "Max": np.maximum,
    "Equal": operator.eq,
    "GreaterOrEqual": operator.ge,
    "Or": operator.or_,
}


class Size:
    """An axis of an input, or an ONNX operator applied to two sizes."""

    __slots__ = ("_hash", "arguments", "axes", "op")

    def __init__(self, op: str, arguments: tuple[Any, Any]) -> None:
        self.op = op
        self.arguments = arguments
        self._hash = hash((op, arguments))
        self.axes: frozenset[Size] = frozenset([self]) if op == "axis" else axes_of(arguments)

    @classmethod
    def axis(cls, input_name: str, index: int) -> Size:
        return cls("axis", (input_name, index))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Size)
            and self._hash == other._hash
            and (self.op, self.arguments) == (other.op, other.arguments)
        )

    def __repr__(self) -> str:
        return "-1"

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int) and self.op == "Add" and isinstance(self.arguments[1], int):
            base: Size = self.arguments[0]
            return base + (self.arguments[1] + other)
        return self if other == 0 else Size("Add", (self, other))

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self + -other
        return 0 if other == self else Size("Sub", (self, other))

    def __rsub__(self, other: int) -> Dim:
        return Size("Sub", (other, self))

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else Size("Mul", (self, other))

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        if other in (1, self):
            return self if other == 1 else 1
        if self.op == "Mul" and other in self.arguments:
            remaining: Dim = self.arguments[self.arguments[0] == other]
            return remaining
        return Size("Div", (self, other))

    def __rfloordiv__(self, other: int) -> Dim:
        return Size("Div", (other, self))

    def __mod__(self, other: Dim) -> Dim:
        if other in (1, self) or (self.op == "Mul" and other in self.arguments):
            return 0
        return Size("Mod", (self, other))

    def __rmod__(self, other: int) -> Dim:
        return Size("Mod", (other, self))


Dim = int | Size
Dims = tuple[Dim, ...]


def _combine(op: str, a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return int(_OPERATIONS[op](a, b))
    return Size(op, (a, b))


def equal(a: Dim, b: Dim) -> Dim:
    return 1 if a == b else _combine("Equal", a, b)


def at_least(a: Dim, b: Dim) -> Dim:
    return 1 if a == b else _combine("GreaterOrEqual", a, b)


def either(a: Dim, b: Dim) -> Dim:
    return 1 if 1 in (a, b) else _combine("Or", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return a if a == b else _combine("Max", a, b)


def axes_of(items: Iterable[object]) -> frozenset[Size]:
    """The input axes that these sizes depend on."""
    return frozenset().union(*(item.axes for item in items if isinstance(item, Size)))


def evaluate(dim: Dim, known: dict[Size, Any]) -> Any:
    """The value of a size, given each axis as an int or an array. Results are kept in `known`."""
    if not isinstance(dim, Size):
        return dim
    if dim not in known:
        a, b = dim.arguments
        known[dim] = _OPERATIONS[dim.op](evaluate(a, known), evaluate(b, known))
    return known[dim]


def evaluate_shape(dims: Dims, known: dict[Size, Any]) -> tuple[int, ...]:
    return tuple(int(evaluate(size, known)) for size in dims)


def pattern(dims: Dims) -> tuple[int, ...]:
    """A shape as the card shows it, with -1 for each free size."""
    return tuple(dim if isinstance(dim, int) else -1 for dim in dims)
