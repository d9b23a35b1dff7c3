"""Rules for operators that pick items from a tensor."""

from ndserve.transforms.rows.sizes import (
    BATCH,
    Size,
    Unproven,
    divide,
    has_batch,
    make_symbol,
    match,
    require,
)
from ndserve.transforms.rows.values import Call, Item, Value, rule

# Exporters write the largest integer for "to the end".
_END = 2**31 - 1


@rule("Slice")
def take_slice(call: Call) -> Value:
    x, starts, ends = call[0], call.read_items(1, "starts"), call.read_items(2, "ends")
    axes = call.read_integers(3, "axes") or range(len(starts))
    steps = call.read_items(4) or (1,) * len(starts)
    shape, items = list(x.shape), x.items
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        if start == 0 and step == 1 and (end == size or (isinstance(end, int) and end >= _END)):
            continue
        require(not any(map(has_batch, (size, start, end, step))))
        taken = _list_taken(size, start, end, step)
        shape[axis] = make_symbol() if taken is None else len(taken)
        has_items = items is not None and taken is not None and len(shape) == 1
        items = tuple((items or ())[i] for i in taken or ()) if has_items else None
    return Value(tuple(shape), items)


def _list_taken(size: Size, start: Item, end: Item, step: Item) -> range | None:
    match size, start, end, step:
        # ONNX, onnxruntime and Python disagree on a backward slice with bounds out of range.
        case int(size), int(start), int(end), int(step) if step > 0 or (
            start >= -size and end < _END
        ):
            return range(size)[start:end:step]
    return None


@rule("Gather")
def gather(call: Call) -> Value:
    x, indices = call[0], call[1]
    axis = x.find_axis(call.get("axis", 0))
    y = Value((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    if axis == x.row_axis:
        # Each row must pick from its own part of the axis.
        each, index = divide(x.shape[axis], BATCH), indices.index
        require(index and index.stride == each and index.span in (1, each))
        call.understood.add(1)
    elif x.items and indices.items and len(x.shape) == 1:
        y.items = tuple(x.items[position] for position in call.read_integers(1))
    return y


@rule("GatherElements")
def gather_elements(call: Call) -> Value:
    x, indices = call[0], call[1]
    along = x.spare_rows(call.get("axis", 0))
    for axis, sizes in enumerate(zip(x.shape, indices.shape, strict=True)):
        if axis != along:
            match(sizes)
    return Value(indices.shape)


@rule("GatherND")
def gather_by_coordinates(call: Call) -> Value:
    x, indices, start = call[0], call[1], call.get("batch_dims", 0)
    *outer, depth = indices.shape
    if not isinstance(depth, int):
        raise Unproven
    for sizes in zip(x.shape[:start], outer[:start], strict=True):
        match(sizes)
    if indices.starts_with_row and start == 0 and x.shape[0] == BATCH:
        call.understood.add(1)
    else:
        require(not any(map(has_batch, x.shape[start : start + depth])))
    return Value((*outer, *x.shape[start + depth :]))
