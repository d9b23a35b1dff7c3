"""The scaling of inputs and outputs, from a DL4J normalizer or from model.toml."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ndserve.core.card import FREE, Shape, Signature, TensorSpec
from ndserve.core.errors import ModelError
from ndserve.core.source import Array

# This is Nd4j.EPS_THRESHOLD. DL4J never divides by less, so a constant feature stays finite.
_SMALLEST_SPREAD = 1e-5
# Beside a shift of this many spreads, float32 moves a scaled value by up to 6e-5.
_LARGE_SHIFT = 1000


class WrongNormalizer(ModelError):
    """It is sound, but does not fit the network."""


class ScalingStep(NamedTuple):
    """An ONNX operator and its second input. A Cast has none, and casts to that one's dtype."""

    op: str
    constant: Array


@dataclass(frozen=True)
class Scaling:
    """(x - shift) / spread * (high - low) + low, with one statistic per entry of axis 1."""

    kind: Literal["standardize", "min-max"]
    shift: tuple[float, ...]
    spread: tuple[float, ...]
    low: float = 0.0
    high: float = 1.0
    # The scaling is computed in this type. An export that does not say was made for float32.
    dtype: Literal["float32", "float64"] = field(default="float32", compare=False)

    def __post_init__(self) -> None:
        if not np.isfinite([*self.shift, *self.spread, self.low, self.high]).all():
            raise ModelError(f"the {self.kind} statistics hold NaN or infinity")
        if self.low == self.high:
            raise ModelError(f"the target range [{self.low}, {self.high}] is empty")
        if len(self.shift) != len(self.spread) or min(self.spread, default=0) <= 0:
            raise ModelError(f"the {self.kind} statistics lack a positive spread for each shift")

    @classmethod
    def standardize(cls, mean: ArrayLike, std: ArrayLike) -> Self:
        shift, spread = _pair_up(mean, std)
        spread = np.maximum(spread, _SMALLEST_SPREAD)
        return cls("standardize", _to_floats(shift), _to_floats(spread))

    @classmethod
    def min_max(cls, least: ArrayLike, most: ArrayLike, low: float, high: float) -> Self:
        shift, top = _pair_up(least, most)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.maximum(top - shift, _SMALLEST_SPREAD)
        return cls("min-max", _to_floats(shift), _to_floats(spread), low, high)

    @property
    def changes_nothing(self) -> bool:
        return set(self.shift) == {self.low} and set(self.spread) == {self.high - self.low}

    @property
    def has_large_shift(self) -> bool:
        """Whether float32 would lose the digits that matter, as it does of a timestamp."""
        # A feature that never varied has no such digits.
        pairs = zip(self.shift, self.spread, strict=True)
        return any(_SMALLEST_SPREAD < spread < abs(shift) / _LARGE_SHIFT for shift, spread in pairs)

    def recover_dtype(self) -> Self:
        """A large shift that float32 cannot hold was float64, even if its export does not say."""
        with np.errstate(over="ignore"):
            is_exact = np.array_equal(np.array(self.shift, np.float32), self.shift)
        return replace(self, dtype="float64") if self.has_large_shift and not is_exact else self

    def widen(self, spec: TensorSpec) -> TensorSpec:
        """The tensor as callers see it, which has to be as precise as its scaling."""
        return replace(spec, dtype="float64") if self.dtype == "float64" else spec

    def __str__(self) -> str:
        if self.kind == "standardize":
            return f"standardize: mean {_abbreviate(self.shift)}, std {_abbreviate(self.spread)}"
        most = tuple(a + b for a, b in zip(self.shift, self.spread, strict=True))
        target = f"[{self.low:g}, {self.high:g}]"
        return f"min-max: from {_abbreviate(self.shift)} .. {_abbreviate(most)} to {target}"

    def find_misfit(self, spec: TensorSpec) -> str | None:
        """Why these statistics cannot be this tensor's."""
        count = len(self.shift)
        if count == 1 or any(form[1:2] in ((count,), (FREE,)) for form in spec.forms):
            return None
        return (
            f"the scaling of {spec.name!r} has {count} statistics, one for each entry of axis 1, "
            f"but its shape is {list(spec.shape)}"
        )

    def list_steps(self, spec: TensorSpec, *, revert: bool = False) -> list[ScalingStep]:
        """The steps from a caller's tensor to the graph's own, which is `spec`, or the other way.

        Only the shift needs float64: what is left after it has few enough digits.
        """
        outer = self.widen(spec).dtype
        with np.errstate(over="ignore"):
            shift = np.array(self._arrange(self.shift, spec), outer)
            divisor = self._arrange(self.spread, spec) / (self.high - self.low)
            spread, low = (np.array(constant, spec.dtype) for constant in (divisor, self.low))
        if not (spread.all() and all(np.isfinite(x).all() for x in (shift, spread, low))):
            raise ModelError(f"the scaling of {spec.name!r} does not fit in {spec.dtype}: {self}")
        steps = [ScalingStep("Sub", shift), ScalingStep("Div", spread), ScalingStep("Add", low)]
        if outer != spec.dtype:
            steps.insert(1, ScalingStep("Cast", np.array(0, outer if revert else spec.dtype)))
        if revert:
            opposite = {"Sub": "Add", "Div": "Mul", "Add": "Sub", "Cast": "Cast"}
            steps = [ScalingStep(opposite[op], constant) for op, constant in reversed(steps)]
        neutral = {"Div": 1, "Mul": 1, "Cast": None}
        needed = [step for step in steps if np.any(step.constant != neutral.get(step.op, 0))]
        # A foreign graph is wired through the steps, so there is always one.
        return needed or steps[:1]

    def _arrange(self, values: tuple[float, ...], spec: TensorSpec) -> Array:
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
        raise ModelError(self.find_misfit(spec))


@dataclass(frozen=True)
class Scalings:
    """Scalings by tensor name. Inputs are scaled; on outputs the scaling is undone."""

    inputs: dict[str, Scaling] = field(default_factory=dict)
    outputs: dict[str, Scaling] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)

    def recover_dtypes(self) -> "Scalings":
        sides = self.inputs, self.outputs
        return Scalings(*({name: x.recover_dtype() for name, x in side.items()} for side in sides))

    def apply_to(self, signature: Signature) -> Signature:
        """The signature of the graph once it holds these scalings."""
        inputs = (
            replace(self.inputs[spec.name].widen(spec), vocabulary=None)
            if spec.name in self.inputs
            else spec
            for spec in signature.inputs
        )
        outputs = (
            replace(scaling.widen(spec), made_by=spec.made_by if scaling.changes_nothing else None)
            if (scaling := self.outputs.get(spec.name))
            else spec
            for spec in signature.outputs
        )
        alternatives = tuple(map(self.apply_to, signature.alternatives))
        return replace(
            signature, inputs=tuple(inputs), outputs=tuple(outputs), alternatives=alternatives
        )

    def describe(self) -> dict[str, dict[str, str]]:
        return {
            "inputs": {name: str(scaling) for name, scaling in self.inputs.items()},
            "outputs": {name: f"undo {scaling}" for name, scaling in self.outputs.items()},
        }


def _pair_up(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    # Widening a signalling NaN is an invalid operation.
    with np.errstate(invalid="ignore"):
        a, b = (np.asarray(values, np.float64).ravel() for values in (first, second))
    if 0 in (a.size, b.size) or (a.size != b.size and 1 not in (a.size, b.size)):
        raise ModelError(f"the statistics do not pair up: {a.size} and {b.size} values")
    a, b = np.broadcast_arrays(a, b)
    return a, b


def _to_floats(values: Array) -> tuple[float, ...]:
    return tuple(values.tolist())


def _abbreviate(values: tuple[float, ...]) -> str:
    shown = ", ".join(f"{value:.4g}" for value in values[:4])
    if len(values) == 1:
        return shown
    return f"[{shown}, ... {len(values)} values]" if len(values) > 4 else f"[{shown}]"
