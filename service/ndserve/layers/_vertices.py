"""Layers that join, split or rescale the tensors of a graph. DL4J calls them vertices."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Literal

from ndserve.layers._layout import crop
from ndserve.layers.tracing import Amount, Builder, Count, Layer, Tensor
from ndserve.layers.tracing.sizes import Dim, Size, at_least, either, equal, maximum


def _union_of_masks(g: Builder, inputs: Sequence[Tensor]) -> Tensor | None:
    """A step is kept if any input keeps it, so one input without a mask keeps them all."""
    masks = [x.mask for x in inputs if x.mask is not None]
    if len(masks) < len(inputs):
        return None
    union = masks[0]
    for mask in masks:
        if mask.value != union.value:
            union = _broadcast(g, "Max", union, mask)
    return union


def _broadcast(g: Builder, op: str, first: Tensor, second: Tensor) -> Tensor:
    """An elementwise operator, where an axis of size 1 stretches to fit the other input."""

    def joint(a: Dim, b: Dim) -> Dim:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        fitting = either(equal(a, b), either(equal(a, 1), equal(b, 1)))
        g.require(fitting, "cannot combine shapes {} and {}", first.shape, second.shape)
        if isinstance(a, Size) and isinstance(b, Size):
            return maximum(a, b)
        return a if isinstance(a, int) else b

    g.require_rank(second, first.rank)
    return first.apply(op, second, shape=tuple(map(joint, first.shape, second.shape)))


def _concatenate(g: Builder, inputs: Sequence[Tensor], axis: int) -> Tensor:
    first, *rest = inputs
    for x in rest:
        g.require_rank(x, first.rank)
        g.require_shape(x, first.resized(axis, x.shape[axis]))
    return first.concat(rest, axis) if rest else first


class Merge(Layer, dl4j="MergeVertex"):
    """Concatenates its inputs.

    The result's mask keeps a step if any input keeps it.

    Args:
        merge_axis: The axis to join along, where the batch is axis 0.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        One or more inputs, whose shapes are equal but for the merged axis.

    Output shape:
        The inputs' shape, with the sum of their sizes on the merged axis.

    Example:
        >>> a, b = layers.Input((2,), "a"), layers.Input((1,), "b")
        >>> net = Network([a, b], layers.Merge()(a, b))
        >>> ndserve.load(net).predict({"a": [[1, 2]], "b": [[3]]})["layer0"].tolist()
        [[1.0, 2.0, 3.0]]
    """

    merge_axis: int = 1

    arity = None

    def emit(self, g: Builder, *inputs: Tensor) -> Tensor:
        first, axis = inputs[0], self.merge_axis
        if len(inputs) == 1:
            return first
        inside = -first.rank <= axis < first.rank
        g.require(inside, f"joins on axis {axis}, which shape {{}} lacks", first.shape)
        if axis % first.rank == 0:
            g.mixes_rows()
        return _concatenate(g, inputs, axis).with_mask(_union_of_masks(g, inputs))


class ElementWise(Layer, dl4j="ElementWiseVertex"):
    """Combines its inputs cell by cell.

    The result's mask keeps a step if any input keeps it.

    Args:
        op: How the cells are combined. "subtract" gives the first input minus the second.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        One or more inputs of the same rank. An axis of size 1 broadcasts.

    Output shape:
        The shape that the inputs broadcast to.

    Example:
        >>> a, b = layers.Input((2,), "a"), layers.Input((2,), "b")
        >>> net = Network([a, b], layers.ElementWise("max")(a, b))
        >>> ndserve.load(net).predict({"a": [[1, 4]], "b": [[3, 2]]})["layer0"].tolist()
        [[3.0, 4.0]]
    """

    op: Literal["add", "subtract", "product", "average", "max"] = "add"

    arity = None

    def emit(self, g: Builder, *inputs: Tensor) -> Tensor:
        g.require(self.op != "subtract" or len(inputs) <= 2, "subtracts, so it takes two inputs")
        op = {"subtract": "Sub", "product": "Mul", "max": "Max"}.get(self.op, "Add")
        result = reduce(lambda a, b: _broadcast(g, op, a, b), inputs)
        if self.op == "average":
            result = result / float(len(inputs))
        return result.with_mask(_union_of_masks(g, inputs))


class Subset(Layer, dl4j="SubsetVertex"):
    """Takes a range of entries of axis 1.

    Args:
        first: The first entry, counted from 0.
        last: The last entry, which is included.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, ...].

    Output shape:
        [N, last - first + 1, ...].

    Example:
        >>> net = Network.stack([layers.Subset(1, 2)], input_shape=(4,))
        >>> ndserve.load(net).predict([[5, 6, 7, 8]])["output"].tolist()
        [[6.0, 7.0]]
    """

    first: Amount
    last: Amount

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"first": config["from"], "last": config["to"]}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        message = f"takes entries {self.first} to {self.last} of axis 1, which shape {{}} lacks"
        g.require(x.rank > 1 and self.first <= self.last, message, x.shape)
        g.require(at_least(x.shape[1], self.last + 1), message, x.shape)
        return x.slice(1, self.first, self.last + 1)


class Stack(Layer, dl4j="StackVertex"):
    """Concatenates the rows of its inputs. Either all of them have a mask, or none has.

    Args:
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        One or more inputs of shape [N, ...], whose rows have the same shape. Sequences of shape [N,
        C, T] may differ in T, and the shorter ones get zeros at the end.

    Output shape:
        [the sum of the inputs' rows, ...].

    Example:
        >>> a, b = layers.Input((2,), "a"), layers.Input((2,), "b")
        >>> net = Network([a, b], layers.Stack()(a, b))
        >>> ndserve.load(net).predict({"a": [[1, 2]], "b": [[3, 4]]})["layer0"].tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """

    arity = None

    def emit(self, g: Builder, *inputs: Tensor) -> Tensor:
        g.mixes_rows()
        masks = [x.mask for x in inputs if x.mask is not None]
        g.require(len(masks) in (0, len(inputs)), "needs a mask for every input, or for none")
        stacked = self._stack(g, inputs, sequence_rank=3)
        return stacked.with_mask(self._stack(g, masks, sequence_rank=2) if masks else None)

    @staticmethod
    def _stack(g: Builder, parts: Sequence[Tensor], sequence_rank: int) -> Tensor:
        if all(x.rank == sequence_rank for x in parts):
            longest = reduce(maximum, (x.shape[-1] for x in parts))
            unpadded: list[tuple[Dim, Dim]] = [(0, 0)] * (sequence_rank - 1)
            parts = [
                x.pad([*unpadded, (0, longest - x.shape[-1])]).with_size(-1, longest) for x in parts
            ]
        return _concatenate(g, parts, 0)


class Unstack(Layer, dl4j="UnstackVertex"):
    """Splits the rows into equal parts, and takes one. Leftover rows belong to no part.

    Args:
        index: The part to take, counted from 0.
        stack_size: The number of parts.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, ...], with at least `stack_size` rows.

    Output shape:
        [N // stack_size, ...].

    Example:
        >>> net = Network.stack([layers.Unstack(1, 2)], input_shape=(1,))
        >>> ndserve.load(net).predict([[1], [2], [3], [4]])["output"].tolist()
        [[3.0], [4.0]]
    """

    index: Amount
    stack_size: Count

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"index": config["from"]}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.mixes_rows()
        g.require(self.index < self.stack_size, f"takes part {self.index} of {self.stack_size}")
        message = f"needs at least {self.stack_size} rows, got {{}}"
        g.require(at_least(x.shape[0], self.stack_size), message, x.shape[0])

        def part(whole: Tensor) -> Tensor:
            rows = whole.shape[0] // self.stack_size
            return whole.slice(0, rows * self.index, rows * (self.index + 1)).with_size(0, rows)

        return part(x).with_mask(x.mask and part(x.mask))


class PoolHelper(Layer, dl4j="PoolHelperVertex"):
    """Drops the first row and the first column of each image.

    Args:
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W].

    Output shape:
        [N, C, H - 1, W - 1].

    Example:
        >>> net = Network.stack([layers.PoolHelper()], input_shape=(1, 2, 2))
        >>> ndserve.load(net).predict([[[[1, 2], [3, 4]]]])["output"].tolist()
        [[[[4.0]]]]
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 4)
        for axis in (2, 3):
            g.require(at_least(x.shape[axis], 2), "leaves nothing of shape {}", x.shape)
            x = crop(x, axis, 1, 0)
        return x


class Scale(Layer, dl4j="ScaleVertex"):
    """Multiplies by a constant.

    Args:
        scale_factor: The number to multiply by.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Scale(0.5)], input_shape=(2,))
        >>> ndserve.load(net).predict([[2, 4]])["output"].tolist()
        [[1.0, 2.0]]
    """

    scale_factor: float

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return x * self.scale_factor


class Shift(Layer, dl4j="ShiftVertex"):
    """Adds a constant.

    Args:
        shift_factor: The number to add.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Shift(0.5)], input_shape=(2,))
        >>> ndserve.load(net).predict([[2, 4]])["output"].tolist()
        [[2.5, 4.5]]
    """

    shift_factor: float

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return x + self.shift_factor


class L2Normalize(Layer, dl4j="L2NormalizeVertex"):
    """Divides by the Euclidean norm: x / max(norm, eps).

    Args:
        dimension: The axes that the norm spans, where the batch is axis 0 and may not be named.
            With no axes, the norm spans the whole row.
        eps: The least divisor.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, ...].

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.L2Normalize()], input_shape=(4,))
        >>> ndserve.load(net).predict([[3, 3, 3, -3]])["output"].tolist()
        [[0.5, 0.5, 0.5, -0.5]]
    """

    dimension: tuple[int, ...] = ()
    eps: float = 1e-8

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        axes = list(self.dimension or range(1, x.rank))
        inside = all(0 < axis < x.rank for axis in axes)
        g.require(inside, f"needs axes of shape {{}} other than the batch's, got {axes}", x.shape)
        if x.rank == 3 and any(isinstance(x.shape[axis], Size) for axis in axes):
            g.spans_time()
        return x / x.reduce("ReduceL2", axes, keep=True).combine("Max", self.eps)


class L2Distance(Layer, dl4j="L2Vertex"):
    """The Euclidean distance between the rows of two inputs.

    Args:
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Two inputs of the same shape, [N, ...].

    Output shape:
        [N, 1].

    Example:
        >>> a, b = layers.Input((2,), "a"), layers.Input((2,), "b")
        >>> net = Network([a, b], layers.L2Distance()(a, b))
        >>> ndserve.load(net).predict({"a": [[3, 0]], "b": [[0, 4]]})["layer0"].tolist()
        [[5.0]]
    """

    arity = 2

    def emit(self, g: Builder, a: Tensor, b: Tensor) -> Tensor:
        g.require_shape(b, a.shape)
        if a.rank == 3:
            g.spans_time()
        return (a - b).reduce("ReduceL2", range(1, a.rank)).unsqueeze(1)
