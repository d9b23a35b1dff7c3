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
    """The base of every layer, vertex and preprocessor, and of a plug-in's.

    A subclass is a dataclass, so its annotated fields are its arguments. `dl4j=` in its class
    statement names the Java classes that it stands for. Calling a layer on `Input`s, or on the
    results of such calls, wires it into a `Network`.

    Args:
        name: The name in a network. None gives a numbered one, such as "layer0".

    Attributes:
        arity: How many tensors `emit` takes, or None for any number. It is 1 by default.
        independent_rows: Whether each row of the result depends only on the same row of the inputs.
            Requests are not batched until a plug-in's own class sets it to True.

    Example:
        >>> class Power(layers.Layer):
        ...     exponent: float
        ...     independent_rows = True
        ...
        ...     def emit(self, g, x):
        ...         return x**self.exponent
        >>> net = Network.stack([Power(2)], input_shape=(2,))
        >>> ndserve.load(net).predict([[2, 3]])["output"].tolist()
        [[4.0, 9.0]]
    """

    name: str | None = field(default=None, kw_only=True)

    arity: ClassVar[int | None] = 1

    def emit(self, g: Builder, *args: Any, **kwargs: Any) -> Tensor:
        """Describe the computation. It is called when a graph is built, and not for each request.

        Write it as `emit(self, g, x)`, or with one argument for each input.

        Args:
            g: The `Builder`, which declares weights and checks sizes.
            args: The input `Tensor`s, as many as `arity` says.
            kwargs: ndserve passes no keyword arguments.

        Returns:
            The output `Tensor`.

        Example:
            >>> class Difference(layers.Layer):
            ...     arity = 2
            ...
            ...     def emit(self, g, a, b):
            ...         return a - b
            >>> Difference().emit(g, x, x).shape
            (-1, 4, 6)
        """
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
        flat = [x for item in inputs for x in wrap_in_list(item)]
        for item in flat:
            if not isinstance(item, Input | Call):
                raise ModelError(
                    f"{self.title} was called on {quoted(item)}; "
                    "expected an Input or the result of calling a layer"
                )
        return Call(self, tuple(flat))


@dataclass(frozen=True, eq=False)
class Input:
    """An input of a network, to call layers on.

    Args:
        shape: The shape of a row, without the batch axis. None or -1 is a free size.
        name: The name that callers send it under.

    Output shape:
        [N, *shape].

    Example:
        >>> series = layers.Input((3, None), name="series")
        >>> net = Network(series, layers.GlobalPooling(name="peak")(series))
        >>> ndserve.load(net).predict({"series": np.ones((2, 3, 5))})["peak"].shape
        (2, 3)
    """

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


def wrap_in_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]
