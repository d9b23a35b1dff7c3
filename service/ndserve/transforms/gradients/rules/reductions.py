"""Reductions over whole axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ndserve.transforms.builder import INT64, Value
from ndserve.transforms.gradients.rules.registry import keep_zeros, rule

# A reduction's rule takes `g` and `y`, both with the reduced axes kept, then `x` and the axes.
_Reduction = Callable[[Value, Value, Value, Sequence[int]], Value]


def _reduction(operator: str, pooling: str = "") -> Callable[[_Reduction], _Reduction]:
    """Register a reduction, and the global pooling operator that is a case of it."""

    def register(function: _Reduction) -> _Reduction:
        @rule(operator)
        def over_axes(
            g: Value,
            y: Value,
            x: Value,
            axes: Value | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Value:
            chosen = sorted({axis % x.rank for axis in axes.ints("axes")}) if axes else []
            if not chosen and not noop_with_empty_axes:
                chosen = list(range(x.rank))
            if not keepdims:
                g, y = g.unsqueeze(*chosen), y.unsqueeze(*chosen)
            return function(g, y, x, chosen)

        def over_space(g: Value, y: Value, x: Value) -> Value:
            return function(g, y, x, range(2, x.rank))

        if pooling:
            rule(pooling)(over_space)
        return function

    return register


@_reduction("ReduceSum")
def total(g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return g.apply("Expand", x.shape_value())


@_reduction("ReduceMean", "GlobalAveragePool")
def mean(g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return total(g / g.number(math.prod(x.size(axis) for axis in axes)), y, x, axes)


def _extreme(finder: str, g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    """In a tie the first takes all, as in DL4J."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    cells = math.prod(x.size(axis) for axis in axes)
    place = x.transpose(*order).reshape(-1, cells).apply(finder, dtype=INT64, axis=1)
    placed = g.reshape(-1, 1).unless(place.test("Equal", x.tape.arange(cells)).apply("Not"))
    return placed.reshape(*map(x.size, order)).transpose(*map(order.index, range(x.rank)))


_reduction("ReduceMax", "GlobalMaxPool")(partial(_extreme, "ArgMax"))
_reduction("ReduceMin")(partial(_extreme, "ArgMin"))


@_reduction("ReduceL1")
def absolute_sum(g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return g * x.apply("Sign")


@_reduction("ReduceL2")
def length(g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return (g / y).unless(y.test("Equal", 0)) * x


@_reduction("ReduceSumSquare")
def sum_of_squares(g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return g * 2 * x


@_reduction("ReduceLogSumExp")
def log_sum_exp(g: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return keep_zeros(g * (x - y).apply("Exp"), g)


@rule("CumSum")
def running_sum(
    g: Value, y: Value, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    return g.apply("CumSum", axis, exclusive=exclusive, reverse=1 - reverse)
