"""The seam between the half that knows layers and the half that runs ONNX."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ndserve.core.card import Shape, Signature

Array = NDArray[Any]

STATE_IN = "state/"
STATE_OUT = "next_state/"
EPSILON = "epsilon/"
SHAPE_OF = "shape/"
LOOPING_OPERATORS = frozenset(["GRU", "LSTM", "Loop", "RNN", "Scan"])


class Backward(NamedTuple):
    """Which gradients a graph is to give."""

    # The outputs or layers that gradients arrive at, each with the dtype that it is sent in.
    epsilons: tuple[tuple[str, str], ...]
    wrt: tuple[str, ...]
    batch_statistics: bool


class Variant(NamedTuple):
    """The options that a graph is emitted under. The default is the plain graph."""

    # For each masked input: its name, and which axes of its mask have size 1.
    masks: tuple[tuple[str, tuple[bool, ...]], ...] = ()
    # Layers whose activations are wanted beside the outputs.
    activations: tuple[str, ...] = ()
    stateful: bool = False
    fused: bool = True
    # An input has a size of zero.
    empty: bool = False
    # Which of the signature's alternatives the inputs follow, if not the signature itself.
    alternative: int | None = None
    # Avoid the forms that onnxruntime runs only on the CPU. The engine sets this, never a request.
    cuda: bool = False
    # A source still emits the forward graph, and `gradients` derives the rest from it.
    backward: Backward | None = None
    # This wraps the source before it emits. Variants are keys, so it must hash by its value.
    transform: "Callable[[GraphSource], GraphSource] | None" = None


class Needs(NamedTuple):
    """What a run needs, as far as the shapes of its inputs tell."""

    states: Mapping[str, Shape] = {}
    # The bytes of its largest tensor, and which that is.
    least_bytes: int = 0
    largest: str = ""


def _accept_any(shapes: Mapping[str, Shape]) -> Needs:
    return Needs()


@dataclass(frozen=True)
class Graph:
    """One variant, ready for onnxruntime."""

    model: bytes
    # The ONNX value behind each name that a caller can ask for.
    outputs: Mapping[str, str]
    independent_rows: bool
    # Raises InputError for input shapes that cannot run.
    check: Callable[[Mapping[str, Shape]], Needs] = _accept_any
    # The external data that `model` refers to, by location.
    weights: Mapping[str, Array] = field(default_factory=dict)
    time_axes: Mapping[str, int] = field(default_factory=dict)
    # Further outputs, each with the refusal for a run that makes it positive. In the refusal,
    # "{row}" stands for the first such place.
    checks: Mapping[str, str] = field(default_factory=dict)
    # Of layers: each one's value, and every parameter, even one that the graph does not read. In a
    # backward variant, each of its activations reaches the later layers through that value alone.
    taps: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, Shape] = field(default_factory=dict)


class GraphSource(Protocol):
    @property
    def signature(self) -> Signature: ...

    @property
    def activations(self) -> Collection[str]:
        """The names that `Variant.activations` may hold."""

    @property
    def private(self) -> Collection[str]:
        """Those activations that would show weights, and so are only for gradients."""

    def graph(self, variant: Variant) -> Graph:
        """Emit a variant, or raise InputError to say why this model has no such variant."""
