"""The scaling of inputs and outputs, from a DL4J normalizer or from model.toml."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ndserve.card import FREE, Shape, TensorSpec
from ndserve.errors import ModelError
from ndserve.source import Array

# Nd4j.EPS_THRESHOLD: DL4J never divides by less, so a constant feature stays finite.
_SMALLEST_SPREAD = 1e-5


@dataclass(frozen=True)
class Scaling:
    """(x - shift) / spread * (high - low) + low, with one statistic per entry of axis 1."""

    kind: Literal["standardize", "min-max"]
    shift: tuple[float, ...]
    spread: tuple[float, ...]
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not np.isfinite([*self.shift, *self.spread, self.low, self.high]).all():
            raise ModelError(f"the {self.kind} statistics hold NaN or infinity")
        if self.low == self.high:
            raise ModelError(f"the target range [{self.low}, {self.high}] is empty")
        if len(self.shift) != len(self.spread) or min(self.spread, default=0) <= 0:
            raise ModelError(f"the {self.kind} statistics lack a positive spread for each shift")

    @classmethod
    def standardize(cls, mean: ArrayLike, std: ArrayLike) -> Self:
        shift, spread = _paired(mean, std)
        return cls("standardize", _floats(shift), _floats(np.maximum(spread, _SMALLEST_SPREAD)))

    @classmethod
    def min_max(cls, least: ArrayLike, most: ArrayLike, low: float, high: float) -> Self:
        shift, top = _paired(least, most)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.maximum(top - shift, _SMALLEST_SPREAD)
        return cls("min-max", _floats(shift), _floats(spread), low, high)

    def __str__(self) -> str:
        if self.kind == "standardize":
            return f"standardize: mean {_brief(self.shift)}, std {_brief(self.spread)}"
        most = tuple(a + b for a, b in zip(self.shift, self.spread, strict=True))
        target = f"[{self.low:g}, {self.high:g}]"
        return f"min-max: from {_brief(self.shift)} .. {_brief(most)} to {target}"

    def misfit(self, spec: TensorSpec) -> str | None:
        """Why these statistics cannot be this tensor's."""
        count = len(self.shift)
        if count == 1 or any(form[1:2] in ((count,), (FREE,)) for form in spec.forms):
            return None
        return (
            f"the scaling of {spec.name!r} has {count} statistics, one for each entry of axis 1, "
            f"but its shape is {list(spec.shape)}"
        )

    def steps(self, spec: TensorSpec, *, revert: bool = False) -> list[tuple[str, Array]]:
        """The ONNX operators, each with its constant, that scale a tensor or undo the scaling."""
        with np.errstate(over="ignore"):
            divisor = self._arranged(self.spread, spec) / (self.high - self.low)
            wide = (self._arranged(self.shift, spec), divisor, np.array(self.low))
            shift, spread, low = (constant.astype(spec.dtype) for constant in wide)
        if not (spread.all() and all(np.isfinite(x).all() for x in (shift, spread, low))):
            raise ModelError(f"the scaling of {spec.name!r} does not fit in {spec.dtype}: {self}")
        steps = [("Sub", shift), ("Div", spread), ("Add", low)]
        if revert:
            opposite = {"Sub": "Add", "Div": "Mul", "Add": "Sub"}
            steps = [(opposite[op], constant) for op, constant in reversed(steps)]
        needed = [(op, x) for op, x in steps if (x != (1 if op in ("Div", "Mul") else 0)).any()]
        # A foreign graph is wired through the steps, so there is always one.
        return needed or steps[:1]

    def _arranged(self, values: tuple[float, ...], spec: TensorSpec) -> Array:
        """Statistics shaped to broadcast against the tensor, whichever form they were fitted on."""
        count = len(values)
        if count == 1:
            return np.array(values[0])
        forms: list[Shape] = [form for form in spec.forms if len(form) > 1]
        for form in forms:
            if form[1] in (count, FREE):
                along_axis_1 = np.reshape(values, (count,) + (1,) * (len(form) - 2))
                if form == spec.shape:
                    return along_axis_1
                return np.broadcast_to(along_axis_1, form[1:]).reshape(spec.shape[1:])
        raise ModelError(self.misfit(spec))


@dataclass(frozen=True)
class Scalings:
    """Scalings by tensor name. Inputs are scaled; on outputs the scaling is undone."""

    inputs: dict[str, Scaling] = field(default_factory=dict)
    outputs: dict[str, Scaling] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)

    def in_words(self) -> dict[str, dict[str, str]]:
        return {
            "inputs": {name: str(scaling) for name, scaling in self.inputs.items()},
            "outputs": {name: f"undo {scaling}" for name, scaling in self.outputs.items()},
        }


def _paired(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    # Widening a signalling NaN is an invalid operation.
    with np.errstate(invalid="ignore"):
        a, b = (np.asarray(values, np.float64).ravel() for values in (first, second))
    if 0 in (a.size, b.size) or (a.size != b.size and 1 not in (a.size, b.size)):
        raise ModelError(f"the statistics do not pair up: {a.size} and {b.size} values")
    a, b = np.broadcast_arrays(a, b)
    return a, b


def _floats(values: Array) -> tuple[float, ...]:
    return tuple(values.tolist())


def _brief(values: tuple[float, ...]) -> str:
    shown = ", ".join(f"{value:.4g}" for value in values[:4])
    if len(values) == 1:
        return shown
    return f"[{shown}, ... {len(values)} values]" if len(values) > 4 else f"[{shown}]"
