"""How a rule is written and called, and the steps that rules of several families share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ndserve.core.errors import quoted
from ndserve.transforms.builder import Unsupported, Value

# A rule gives a gradient for each input, with None for zero. An input past the end is refused.
Gradients = Sequence[Value | None]
_Function = TypeVar("_Function", bound=Callable[..., Value | Gradients])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Value | Gradients]
    several_outputs: bool

    def __call__(
        self,
        arriving: Gradients,
        outputs: Sequence[Value],
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
    ) -> Gradients:
        honoured = inspect.getfullargspec(self.function).kwonlyargs
        for name in attributes:
            if name not in honoured:
                raise Unsupported(f"has the attribute {quoted(name)}, which no rule covers")
        if self.several_outputs:
            result = self.function(arriving, outputs, *inputs, **attributes)
        elif any(arriving[1:]):
            raise Unsupported("has a rule for its first output only")
        else:
            result = self.function(arriving[0], outputs[0], *inputs, **attributes)
        return [result] if isinstance(result, Value) else result


RULES: dict[str, Rule] = {}


def rule(*operators: str, several_outputs: bool = False) -> Callable[[_Function], _Function]:
    """Register `function(g, y, *inputs, **attributes)`, where `g` is the gradient at `y`.

    Its keyword-only arguments are the attributes that it honours, with ONNX's defaults. It may
    derive every input's gradient, since what nobody asked for is dropped.
    """

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(operators, Rule(function, several_outputs)))
        return function

    return register


def make_refusal(attribute: str, value: object) -> Unsupported:
    return Unsupported(f"has {attribute}={quoted(value)}, which no rule covers")


def unbroadcast(gradient: Value, x: Value, y: Value) -> Value:
    """Sum a gradient of y's shape over the axes along which x was repeated."""
    gradient = gradient.sum(range(y.rank - x.rank))
    ones: list[int] = []
    doubtful: list[int] = []
    for axis, (own, full) in enumerate(zip(x.shape[::-1], y.shape[::-1], strict=False)):
        if own != full and full != 1 and (own == 1 or isinstance(own, str)):
            (ones if own == 1 else doubtful).append(x.rank - 1 - axis)
    gradient = gradient.sum(ones, keep=True)
    if not doubtful:
        return gradient
    # Each slice holds its axis if the sizes turn out to differ, and is empty otherwise.
    axes = [x.tape.integers([i]).slice(0, 0, gradient.size(i) - x.size(i)) for i in doubtful]
    summed = gradient.apply("ReduceSum", x.tape.integers(axes), noop_with_empty_axes=1)
    return summed.reshape_as(x)


def keep_zeros(gradient: Value, g: Value) -> Value:
    """Zero where no gradient arrives, even if the slope there is infinite or undefined."""
    return gradient.unless(g.test("Equal", 0))


def scatter_add(g: Value, places: Value, x: Value) -> Value:
    """Add each element of g to its place in the flattened x."""
    flat = g.full(0, x.count())
    added = flat.apply("ScatterElements", places.reshape(-1), g.reshape(-1), reduction="add")
    return added.reshape_as(x)
