"""A layer, and the nodes that calling layers on inputs wires together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from ndserve.core.card import FREE, Shape
from ndserve.core.errors import ModelError, quoted
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.component import Component, note_use
from ndserve.layers.tracing.tensor import Tensor

# DL4J's sizes are Java ints.
Count = Annotated[int, Meta(gt=0, lt=2**31)]
Amount = Annotated[int, Meta(ge=0, lt=2**31)]
Counts = Count | tuple[Count, ...]
Amounts = Amount | tuple[Amount, ...]


class Layer(Component):
    """A layer, vertex or preprocessor: a dataclass whose `emit` turns tensors into a tensor."""

    name: str | None = field(default=None, kw_only=True)

    # How many tensors `emit` takes after the builder; None for any number.
    arity: ClassVar[int | None] = 1

    def emit(self, g: Builder, *args: Any, **kwargs: Any) -> Tensor:
        """Write as `emit(self, g, x)`, or with one argument for each input."""
        raise NotImplementedError

    def input_forms(self) -> tuple[Shape, ...]:
        """The interchangeable shapes of a network input that feeds this layer, if it has such."""
        return ()

    def parts(self) -> Sequence[Layer]:
        """The layers that this one is made of, in the order that data passes through them."""
        return [self]

    @property
    def title(self) -> str:
        return type(self).__name__

    def run(self, g: Builder, *inputs: Tensor) -> Tensor:
        """Emit this layer, from the network or from a layer that wraps it."""
        if not inputs or self.arity not in (None, len(inputs)):
            g.fail(f"takes {self.arity or 'one or more'} input(s), got {len(inputs)}")
        note_use(self, g)
        return self.emit(g, *inputs)

    def __call__(self, *inputs: Input | Call | Sequence[Input | Call]) -> Call:
        """Connect this layer to its inputs, given one by one or as a list."""
        flat: list[Any] = [
            x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])
        ]
        for item in flat:
            if not isinstance(item, Input | Call):
                raise ModelError(
                    f"{self.title} was called on {quoted(item)}; "
                    "expected an Input or the result of calling a layer"
                )
        return Call(self, tuple(flat))


@dataclass(frozen=True, eq=False)
class Input:
    """A network input. `shape` leaves out the batch axis; None or -1 is a free size."""

    shape: Sequence[int | None]
    name: str = "input"

    @property
    def batched_shape(self) -> Shape:
        sizes = tuple(FREE if size is None else int(size) for size in self.shape)
        if not sizes or any(size < 1 and size != FREE for size in sizes):
            raise ModelError(
                f"input {self.name!r}: expected positive sizes or None, got {list(self.shape)}"
            )
        return (FREE, *sizes)


@dataclass(frozen=True, eq=False)
class Call:
    """The result of calling a layer, to be passed to further layers or to a Network."""

    layer: Layer
    inputs: tuple[Input | Call, ...]
