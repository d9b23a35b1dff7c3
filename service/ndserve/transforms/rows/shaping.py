"""Rules for operators that read shapes, make tensors from them, or rearrange a tensor."""

from ndserve.transforms.rows.sizes import (
    BATCH,
    Size,
    Sizes,
    broadcast,
    divide,
    has_batch,
    make_symbol,
    match,
    multiply,
    require,
)
from ndserve.transforms.rows.values import (
    MOST_ITEMS,
    ROW_NUMBER,
    Call,
    Index,
    Value,
    count_items,
    read_tensor,
    rule,
    to_size,
)


@rule("Constant")
def constant(call: Call) -> Value:
    [attribute] = call.node.attribute
    if attribute.name == "value_int":
        return Value((), (attribute.i,))
    if attribute.name == "value_ints":
        return Value((len(attribute.ints),), tuple(attribute.ints))
    require(attribute.name == "value")
    call.context.stored[call.node.output[0]] = attribute.t
    return read_tensor(attribute.t)


@rule("Shape")
def read_shape(call: Call) -> Value:
    sizes = call[0].shape[call.get("start") : call.get("end")]
    call.understood.add(0)
    leaks = any(map(has_batch, sizes))
    leak = call.describe("lets the batch size into the values") if leaks else None
    return Value((len(sizes),), sizes, leak=leak)


@rule("ConstantOfShape")
def fill(call: Call) -> Value:
    shape = tuple(map(to_size, call.read_items(0)))
    value, count = call.get("value"), count_items(shape)
    items = None if value is None else read_tensor(value).items
    return Value(shape, items * count if items and count is not None else None)


@rule("Range")
def count_up(call: Call) -> Value:
    [start], [limit], [step] = map(call.read_items, range(3))
    if start != 0 or step != 1 or limit is None or (isinstance(limit, int) and limit < 0):
        call.require_shared(0)
        return call.infer_sizes([None])
    if has_batch(limit):
        each = to_size(divide(limit, BATCH))
        leak = call.describe("lets a row's place in the batch into the values")
        return Value((limit,), index=Index(stride=each, span=each), leak=leak)
    return Value((limit,), index=Index(stride=0, span=limit))


@rule("Expand")
def expand(call: Call) -> Value:
    x = call[0]
    shape = broadcast(x.shape, tuple(map(to_size, call.read_items(1))))
    return Value(shape, x.items if shape == x.shape else None, x.index)


@rule("Tile")
def tile(call: Call) -> Value:
    x, repeats = call[0], tuple(map(to_size, call.read_items(1)))
    require(x.row_axis is None or repeats[x.row_axis] == 1)
    return Value(tuple(map(multiply, zip(x.shape, repeats, strict=True))))


@rule("Reshape")
def reshape(call: Call) -> Value:
    x, target = call[0], list(call.read_items(1))
    if not call.read_flag("allowzero"):
        # A zero copies the input's size, and a number that is not known may be a zero.
        require(x.row_axis is None or None not in target[x.row_axis : x.row_axis + 1])
        target = [x.shape[axis] if size == 0 else size for axis, size in enumerate(target)]
    shape = list(map(to_size, target))
    if -1 in shape:
        rest = multiply(size for size in shape if size != -1)
        shape[shape.index(-1)] = to_size(divide(multiply(x.shape), rest))
    return _regroup(x, tuple(shape))


@rule("Flatten")
def flatten(call: Call) -> Value:
    x, axis = call[0], call.get("axis", 1)
    return _regroup(x, (multiply(x.shape[:axis]), multiply(x.shape[axis:])))


def _regroup(x: Value, shape: Sizes) -> Value:
    """Rows stay whole if as many items lie in front of their axis as did before."""
    y = Value(shape, x.items, x.index, padding=x.padding)
    # Tokens may only lose axes of size 1, so that their padding stays at the end of each row.
    require(x.padding is None or shape == (BATCH, x.shape[-1]) == _drop_ones(x.shape))
    require((x.row_axis is None) == (y.row_axis is None))
    if x.row_axis or y.row_axis:
        require(multiply(x.shape[: x.row_axis]) == multiply(shape[: y.row_axis]))
    return y


def _drop_ones(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1)


@rule("Squeeze")
def squeeze(call: Call) -> Value:
    x = call[0]
    gone = {x.spare_rows(axis) for axis in call.read_integers(1, "axes")}
    if not gone:
        # With no axes, whatever happens to be 1 goes, as the batch of a lone row does.
        require(not call.has(1) and all(isinstance(size, int) for size in x.shape))
        gone = {axis for axis, size in enumerate(x.shape) if size == 1}
    return Value(tuple(n for axis, n in enumerate(x.shape) if axis not in gone), x.items, x.index)


@rule("Unsqueeze")
def unsqueeze(call: Call) -> Value:
    x, axes = call[0], call.read_integers(1, "axes")
    shape, places = list(x.shape), range(len(x.shape) + len(axes))
    for axis in sorted(places[axis] for axis in axes):
        shape.insert(axis, 1)
    return Value(tuple(shape), x.items, x.index)


@rule("Transpose")
def transpose(call: Call) -> Value:
    x = call[0]
    axes = list(range(len(x.shape)))
    order = call.get("perm", axes[::-1])
    require(sorted(order) == axes)
    return Value(tuple(x.shape[axis] for axis in order), index=x.index)


@rule("Concat")
def concatenate(call: Call) -> Value:
    first, *others = parts = call.list_inputs()
    axis = first.find_axis(call.get("axis"))
    *_, last = columns = list(zip(*(x.shape for x in parts), strict=True))
    require(not any(map(has_batch, columns[axis])))
    fixed = [size for size in columns[axis] if isinstance(size, int)]
    total = (
        sum(fixed) if len(fixed) == len(parts) else make_symbol() if others else columns[axis][0]
    )
    y = Value(tuple(total if i == axis else match(sizes) for i, sizes in enumerate(columns)))
    if len(columns) == 1 and isinstance(total, int) and total <= MOST_ITEMS:
        lists = [x.list_items() for x in parts]
        y.items = None if None in lists else tuple(x for items in lists for x in items or ())
    if axis == len(columns) - 1 and last[0] == 1 and first.index == ROW_NUMBER:
        y.starts_with_row = not any(x.leak for x in others)
    return y


@rule("Split")
def split(call: Call) -> list[Value]:
    call.require_shared()
    x, axis, count = call[0], call.get("axis", 0), len(call.node.output)
    sizes = call.read_items(1, "split") or [divide(x.shape[axis], count)] * count
    if None not in sizes:
        return [x.resize(axis, to_size(size)) for size in sizes]
    kept: list[Size | None] = list(x.shape)
    kept[x.spare_rows(axis)] = None
    return [call.infer_sizes(kept, output) for output in range(count)]


@rule("Pad")
def pad(call: Call) -> Value:
    call.require_shared()
    x, pads = call[0], call.read_items(1, "pads")
    kept: list[Size | None] = list(x.shape)
    axes = call.read_integers(3) or range(len(kept))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if (before, after) != (0, 0):
            kept[x.spare_rows(axis)] = None
    return call.infer_sizes(kept)
