"""The losses that DL4J trains with, which also say how far a reconstruction is from its row."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.layers.tracing import Layer, Tensor
from ndserve.layers.tracing.component import class_and_fields

# This is Nd4j.EPS_THRESHOLD, and also the default of LossBinaryXENT's clipping.
_EPSILON = 1e-5
_PACKAGE = "org.nd4j.linalg.lossfunctions.impl."
# The other names of DL4J's classes, and of the enum that older files use.
_SYNONYMS = {
    "binaryxent": "xent",
    "negativeloglikelihood": "mcxent",
    "squaredloss": "mse",
    "kldivergence": "kld",
    "meanabsoluteerror": "mae",
    "meanabsolutepercentageerror": "mape",
    "meansquaredlogarithmicerror": "msle",
}


def square(x: Tensor) -> Tensor:
    return x * x


def complement(x: Tensor) -> Tensor:
    return x.apply("Neg") + 1.0


def _log(x: Tensor) -> Tensor:
    return x.apply("Log")


def _divergence(x: Tensor, y: Tensor) -> Tensor:
    x, y = x.apply("Clip", _EPSILON, 1.0), y.apply("Clip", _EPSILON, 1.0)
    return x * _log(x / y)


def _scale_to_unit(x: Tensor) -> Tensor:
    return x / square(x).reduce("ReduceSum", [-1], keep=True).apply("Sqrt").combine("Max", _EPSILON)


# Each gives a loss for every value, from the row x and the reconstruction y, with features last.
_FORMULAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l2": lambda x, y: square(x - y),
    "mse": lambda x, y: square(x - y),
    "l1": lambda x, y: (x - y).apply("Abs"),
    "mae": lambda x, y: (x - y).apply("Abs"),
    "msle": lambda x, y: square(_log((y + 1.0) / (x + 1.0))),
    "mape": lambda x, y: ((x - y) / x).apply("Abs") * 100.0,
    "xent": lambda x, y: (x * _log(y) + complement(x) * _log(complement(y))).apply("Neg"),
    "mcxent": lambda x, y: (x * _log(y)).apply("Neg"),
    "kld": _divergence,
    "poisson": lambda x, y: y - x * _log(y),
    "cosineproximity": lambda x, y: (_scale_to_unit(x) * _scale_to_unit(y)).apply("Neg"),
    "hinge": lambda x, y: complement(x * y).apply("Relu"),
    "squaredhinge": lambda x, y: square(complement(x * y).apply("Relu")),
}
_MEANS = ("mse", "mae", "msle", "mape")


@dataclass(frozen=True)
class LossFunction:
    name: str = "mse"
    weights: tuple[float, ...] = ()
    clip: float = _EPSILON
    # The file names this loss, which is not known, so the default stands in for it.
    replaces: str | None = None

    @classmethod
    def read(cls, entry: str | Mapping[str, Any] | None) -> Self:
        """Read a name, or an object of DL4J's JSON."""
        if not isinstance(entry, Mapping):
            entry = {entry or "mse": {}}
        java_name, fields = class_and_fields(entry)
        name = java_name.removeprefix(_PACKAGE).removeprefix("Loss").replace("_", "").lower()
        if (name := _SYNONYMS.get(name, name)) not in _FORMULAS:
            return cls(replaces=java_name)
        # Older releases wrote the weights as a plain list.
        weights = fields.get("weights") or ()
        values = weights["data"] if isinstance(weights, Mapping) else weights
        return cls(name, tuple(map(float, values)), float(fields.get("clipEps", _EPSILON)))

    def __str__(self) -> str:
        unknown = f" in place of the unknown {quoted(self.replaces)}" if self.replaces else ""
        return f"{'weighted ' * bool(self.weights)}{self.name}{unknown}"

    def emit(self, x: Tensor, y: Tensor) -> Tensor:
        """Give each value's share of the loss. Both tensors have their features last."""
        g, width = x.graph, x.shape[-1]
        if self.name == "xent" and self.clip > 0:
            y = y.apply("Clip", self.clip, 1 - self.clip)
        shares = _FORMULAS[self.name](x, y)
        if self.weights:
            g.size_of(x, -1, len(self.weights))
            shares = shares * np.array(self.weights)
        return shares / g.integers([width]).as_floats() if self.name in _MEANS else shares


class LayerWithLoss(Layer):
    """A layer that knows its loss. That changes none of its outputs."""

    # This is a name, or the object that a DL4J file holds, which is read only if it is needed.
    loss: str | dict[str, Any] | None = field(default=None, kw_only=True)

    loss_names: ClassVar[Collection[str]] = tuple(_FORMULAS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.loss, str) and self.loss not in self.loss_names:
            raise ModelError(f"{self.title}: {unknown('loss', self.loss, self.loss_names)}")

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        saved = config.get("lossfn") or config.get("lossfunction")
        return {"loss": saved if isinstance(saved, dict | None) else {str(saved): {}}}
