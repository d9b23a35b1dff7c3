"""Activation functions, with their options."""

from __future__ import annotations

from collections.abc import Callable

from ..recipe import Recipe, new
from .draft import Draft

_PLAIN = (
    *("Cube", "ELU", "GELU", "HardSigmoid", "HardTanH", "Identity", "LReLU", "Mish", "RReLU"),
    *("RationalTanh", "ReLU", "ReLU6", "RectifiedTanh", "SELU", "Sigmoid", "SoftPlus", "SoftSign"),
    *("Softmax", "Swish", "TanH", "ThresholdedReLU"),
)
_WITH_OPTIONS: dict[str, Callable[[Draft], list[object]]] = {
    "ELU": lambda d: [d.real(0.3, 1.8)],
    "GELU": lambda d: [True],
    "LReLU": lambda d: [d.real(0.05, 0.5)],
    "RReLU": lambda d: [d.real(0.05, 0.2), d.real(0.3, 0.6)],
    "ReLU": lambda d: [
        d.maybe(d.real(0.8, 1.5), 0.6),
        d.maybe(d.real(0.1, 0.5), 0.6),
        d.maybe(d.real(0.1, 0.5), 0.6),
    ],
    "ThresholdedReLU": lambda d: [d.real(0.1, 0.6)],
}
# These pass on most of what they get, so that they hide no mistake made before them.
_MILD = ("TanH", "TanH", "Identity", "SoftSign", "ELU", "Sigmoid", "ReLU", "LReLU")


def every_activation(d: Draft) -> list[Recipe]:
    plain = [new(f"Activation{name}") for name in _PLAIN]
    return plain + [new(f"Activation{name}", *draw(d)) for name, draw in _WITH_OPTIONS.items()]


def activation(d: Draft) -> Recipe:
    return d.pick(every_activation(d)) if d.chance(0.25) else new(f"Activation{d.pick(_MILD)}")


def cell_activation(d: Draft) -> Recipe:
    """One that does not blow up when a recurrent layer applies it at every step."""
    names = ("TanH", "TanH", "TanH", "SoftSign", "ReLU", "HardTanH", "ELU", "Identity", "Sigmoid")
    return new(f"Activation{d.pick(names)}")


def activation_constant(d: Draft) -> str:
    """SameDiff layers take an enum constant, and compute it with other code."""
    names = "CUBE ELU GELU HARDTANH IDENTITY LEAKYRELU RELU SIGMOID SOFTMAX"
    return d.pick([*names.split(), "SOFTPLUS", "SOFTSIGN", "TANH", "TANH", "IDENTITY"])
