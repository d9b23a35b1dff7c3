"""The seam between the half that knows layers and the half that runs ONNX."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ndserve.card import Shape, Signature

Array = NDArray[Any]

STATE_IN = "state/"
STATE_OUT = "next_state/"


class Variant(NamedTuple):
    """The options that a graph is emitted under. The default is the plain graph."""

    # For each masked input: its name, and which axes of its mask have size 1.
    masks: tuple[tuple[str, tuple[bool, ...]], ...] = ()
    # Layers whose activations are wanted beside the outputs.
    activations: tuple[str, ...] = ()
    stateful: bool = False
    fused: bool = True
    # Which of the signature's alternatives the inputs follow, if not the signature itself.
    alternative: int | None = None


def _accept_any(shapes: Mapping[str, Shape]) -> Mapping[str, Shape]:
    return {}


@dataclass(frozen=True)
class Graph:
    """One variant, ready for onnxruntime."""

    model: bytes
    # The ONNX value behind each name that a caller can ask for.
    outputs: Mapping[str, str]
    independent_rows: bool
    # Raises InputError for input shapes that cannot run; returns the shape of each state.
    check: Callable[[Mapping[str, Shape]], Mapping[str, Shape]] = _accept_any
    # The external data that `model` refers to: in memory by location, or in files under `folder`.
    weights: Mapping[str, Array] = field(default_factory=dict)
    folder: Path | None = None
    time_axes: Mapping[str, int] = field(default_factory=dict)


class GraphSource(Protocol):
    @property
    def signature(self) -> Signature: ...

    @property
    def activations(self) -> Collection[str]:
        """The names that `Variant.activations` may hold."""

    def graph(self, variant: Variant) -> Graph:
        """Emit a variant, or raise InputError to say why this model has no such variant."""
