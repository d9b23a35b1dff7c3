"""Operators that move, repeat or drop elements, and compute nothing."""

from collections.abc import Callable, Sequence

from onnx import TensorProto

from ndserve.transforms.builder import INT64, Size, Value, take_larger
from ndserve.transforms.gradients.rules.registry import Gradients, rule, scatter_add, unbroadcast


def undo_move(g: Value, x: Value, move: Callable[[Value], Value]) -> Value:
    """Moving the numbers of x's elements the same way shows where each gradient belongs."""
    numbers = x.tape.arange(x.count()).cast(TensorProto.INT32).reshape_as(x)
    return scatter_add(g, move(numbers), x)


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(
    g: Value, y: Value, x: Value, how: Value | None = None, *, allowzero: int = 0, axis: int = 1
) -> Value:
    return g.reshape_as(x)


@rule("Transpose")
def transpose(g: Value, y: Value, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return g.apply("Transpose", perm=[perm.index(axis) for axis in range(len(perm))] or None)


@rule("Expand")
def expand(g: Value, y: Value, x: Value, shape: Value) -> Value:
    return unbroadcast(g, x, y)


@rule("Tile")
def tile(g: Value, y: Value, x: Value, repeats: Value) -> Value:
    pairs = [(repeats.slice(0, axis, axis + 1), x.size(axis)) for axis in range(x.rank)]
    return g.reshape(*(size for pair in pairs for size in pair)).sum(range(0, 2 * x.rank, 2))


@rule("Concat")
def concat(g: Value, y: Value, *parts: Value, axis: int) -> Gradients:
    gradients = []
    start: Size = 0
    for part in parts:
        gradients.append(g.slice(axis, start, start := start + part.size(axis)))
    return gradients


@rule("Split", several_outputs=True)
def split(
    gs: Gradients,
    ys: Sequence[Value],
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
) -> Value:
    first, *rest = (g or y.zeros() for g, y in zip(gs, ys, strict=True))
    return first.apply("Concat", *rest, axis=axis)


@rule("Slice")
def slice_of(
    g: Value,
    y: Value,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    unknown = any(item and item.constant is None for item in (axes, steps)) or (
        starts.constant is None and not axes
    )
    if unknown or (steps and set(steps.ints("steps")) - {1, -1}):
        return undo_move(g, x, lambda numbers: numbers.apply("Slice", starts, ends, axes, steps))
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for i, axis in enumerate(axes.ints("axes") if axes else range(len(starts.ints("starts")))):
        size, length = x.size(axis), y.size(axis)
        start = starts.cast(INT64).slice(0, i, i + 1) if starts.constant is None else None
        first = _resolve_index(start or starts.ints("starts")[i], size)
        if steps and steps.ints("steps")[i] < 0:
            g, first = g.reverse(axis), _take_smaller(first + 1, size) - length
        before[axis], after[axis] = first, size - first - length
    return g.pad(before, after)


def _resolve_index(index: Size, size: Size) -> Size:
    """An index that may count from the end or lie outside, as one from 0 to `size`."""
    if isinstance(index, int):
        return _take_smaller(index, size) if index >= 0 else take_larger(size + index, 0)
    return _take_smaller(take_larger(index + index.step("Less", 0) * size, 0), size)


def _take_smaller(a: Size, b: Size) -> Size:
    if isinstance(a, Value):
        return a.apply("Min", b)
    return min(a, b) if isinstance(b, int) else a and b.apply("Min", a)


@rule("Pad")
def pad(
    g: Value,
    y: Value,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    if mode != "constant":
        return undo_move(g, x, lambda numbers: numbers.apply("Pad", pads, None, axes, mode=mode))
    if axes and (named := [axis % x.rank for axis in axes.ints("axes")]) != list(range(x.rank)):
        places = x.tape.integers([*named, *(x.rank + axis for axis in named)])
        pads = pads.full(0, 2 * x.rank).apply("ScatterElements", places, pads)
    return g.apply("Pad", -pads, None, x.tape.integers(range(x.rank)))


@rule("Gather")
def gather(g: Value, y: Value, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return undo_move(g, x, lambda numbers: numbers.apply("Gather", indices, axis=axis))


@rule("GatherElements")
def gather_elements(g: Value, y: Value, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return x.zeros().apply("ScatterElements", indices, g, axis=axis, reduction="add")


@rule("GatherND")
def gather_nd(g: Value, y: Value, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return undo_move(g, x, lambda places: places.apply("GatherND", indices, batch_dims=batch_dims))


@rule("TopK")
def top_k(
    g: Value, y: Value, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Value:
    _, places = x.tape.add("TopK", [x, k], 2, axis=axis, largest=largest, sorted=sorted)
    return gather_elements(g, y, x, Value(x.tape, places, INT64), axis=axis)


@rule("ReverseSequence")
def reverse_sequence(
    g: Value, y: Value, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return g.apply("ReverseSequence", lengths, batch_axis=batch_axis, time_axis=time_axis)


@rule("Trilu")
def triangle(g: Value, y: Value, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return g.apply("Trilu", k, upper=upper)


@rule("SpaceToDepth")
def space_to_depth(g: Value, y: Value, x: Value, *, blocksize: int) -> Value:
    return g.apply("DepthToSpace", blocksize=blocksize)


@rule("DepthToSpace")
def depth_to_space(g: Value, y: Value, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    blocks = g.apply("SpaceToDepth", blocksize=blocksize)
    if mode == "DCR":
        return blocks
    return blocks.reshape(0, blocksize**2, g.size(1), -1).transpose(0, 2, 1, 3).reshape_as(x)
