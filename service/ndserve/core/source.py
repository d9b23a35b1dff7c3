"""A graph source, which a format provides and the runtime asks for ONNX graphs."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ndserve.core.card import Shape, Signature
from ndserve.core.errors import InputError, quoted
from ndserve.core.table import Rows

Array = NDArray[Any]
# A caller sends an input as an array, or as a list of files or of strings.
Sent = Array | list[bytes | str]
# All that a request holds for a model is that, or several by name, or a table.
AllSent = Sent | dict[str, Sent] | Rows

STATE_IN = "state/"
STATE_OUT = "next_state/"
EPSILON = "epsilon/"
SHAPE_OF = "shape/"
LOOPING_OPERATORS = frozenset(["GRU", "LSTM", "Loop", "RNN", "Scan"])
_STRINGS = (str, bytes, bytearray)


class StringRows(list[bytes | str]):
    """Strings that were sent in rows, such as pairs of texts, with one row after another."""

    width: int
    shape: Shape


def make_rows(items: Iterable[bytes | str], shape: Shape) -> list[bytes | str]:
    """Keep what matters of the shape that strings were sent in."""
    if min(shape[1:], default=1) < 1:
        raise InputError(
            f"strings came in the shape {quoted(list(shape))}; expected positive sizes"
        )
    if (width := math.prod(shape[1:])) == 1:
        return list(items)
    rows = StringRows(items)
    rows.width, rows.shape = width, shape
    return rows


def list_strings(what: str, value: Any) -> list[bytes | str]:
    """Give the files or texts in what a Python program passes as one input, or none for numbers."""
    if isinstance(value, _STRINGS):
        value = [value]
    elif getattr(getattr(value, "dtype", None), "kind", "") in ("O", "S", "T", "U"):
        # A NumPy array or a pandas column holds them.
        value = value.tolist() if value.ndim else [value.item()]
    if not isinstance(value, list | tuple):
        return []
    rows = [row if isinstance(row, list | tuple) else [row] for row in value]
    if not any(row and isinstance(row[0], _STRINGS) for row in rows):
        return []
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]) or not all(isinstance(item, _STRINGS) for item in row):
            raise refuse_row(what, index, quoted(value[index], 40))
    items = (x if isinstance(x, str) else bytes(x) for row in rows for x in row)
    return make_rows(items, (len(rows), len(rows[0])))


def list_documents(documents: Any) -> list[Any]:
    """A text is a collection too, and would be ranked by its characters."""
    if isinstance(documents, (*_STRINGS, Mapping)) or not isinstance(documents, Iterable):
        raise InputError(f"documents is {quoted(documents, 40)}; expected a list of texts")
    return list(documents)


def refuse_row(what: str, index: int, shown: str) -> InputError:
    return InputError(
        f"row {index} of {what} is {shown}; expected only texts, only pairs of texts, only files "
        "or only numbers"
    )


class Backward(NamedTuple):
    """Which gradients a graph is to give."""

    # Gradients arrive at these outputs or layers, and each is sent in the dtype beside it.
    epsilons: tuple[tuple[str, str], ...]
    wrt: tuple[str, ...]
    batch_statistics: bool


class Variant(NamedTuple):
    """The options that a graph is emitted under. The default is the plain graph."""

    # Each entry names a masked input, and tells which axes of its mask have size 1.
    masks: tuple[tuple[str, tuple[bool, ...]], ...] = ()
    # These layers' activations are wanted beside the outputs.
    activations: tuple[str, ...] = ()
    stateful: bool = False
    fused: bool = True
    # An input has a size of zero.
    empty: bool = False
    # The inputs follow this one of the signature's alternatives, or else the signature itself.
    alternative: int | None = None
    # The graph avoids the forms that onnxruntime runs only on the CPU. Only the engine sets this.
    cuda: bool = False
    # A source still emits the forward graph, and `gradients` derives the rest from it.
    backward: Backward | None = None
    # This wraps the source before it emits. Variants are keys, so it must hash by its value.
    transform: "Callable[[GraphSource], GraphSource] | None" = None


class Needs(NamedTuple):
    """What a run needs, as far as the shapes of its inputs tell."""

    states: Mapping[str, Shape] = {}
    # These give the bytes of the run's largest tensor, and say which that is.
    least_bytes: int = 0
    largest: str = ""


@dataclass(frozen=True)
class Graph:
    """One variant, ready for onnxruntime."""

    model: bytes
    # This gives the ONNX value behind each name that a caller can ask for.
    outputs: Mapping[str, str]
    independent_rows: bool
    # This function raises InputError for input shapes that cannot run.
    check: Callable[[Mapping[str, Shape]], Needs] = lambda shapes: Needs()
    # The model refers to this external data, by location.
    weights: Mapping[str, Array] = field(default_factory=dict)
    time_axes: Mapping[str, int] = field(default_factory=dict)
    # Each of these further outputs has the refusal for a run that makes it positive. In that,
    # "{row}" stands for the first such place.
    checks: Mapping[str, str] = field(default_factory=dict)
    # These name each layer's value, and every parameter, even one that the graph does not read. In
    # a backward variant, each activation reaches the later layers through that value alone.
    taps: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, Shape] = field(default_factory=dict)
    # This says why the rows are not independent, where that is known.
    row_mixing: str | None = None
    # Rewrites have made its weights this much larger than the owner's.
    added_bytes: int = 0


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
