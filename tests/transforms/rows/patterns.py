"""What exporters do to a tensor of three axes, of which `axis` is one. Each gives three axes again.

With the rows on axis 0, each keeps them apart for `axis=1`, and mixes them for `axis=0`.
"""

import numpy as np
from onnx import numpy_helper

from tests.transforms.rows.sketches import BOOL, END, FLOAT, INT32, INT64

PATTERNS = {}


def pattern(function):
    PATTERNS[function.__name__] = function
    return function


def others(axis):
    return [other for other in range(3) if other != axis]


def move_last(g, x, axis):
    return g.Transpose(x, perm=[*others(axis), axis])


def along(g, x, axis):
    """0, 1, 2 and so on along one axis."""
    return g.Unsqueeze(g.count(x, axis), others(axis))


@pattern
def softmax(g, x, axis):
    return g.Softmax(x, axis=axis - 3)


@pattern
def center(g, x, axis):
    return g.Sub(x, g.ReduceMean(x, [axis]))


@pattern
def reduce_and_restore(g, x, axis):
    return g.Add(x, g.Unsqueeze(g.ReduceMax(x, [axis], keepdims=0), [axis - 3]))


@pattern
def normalize_layer(g, x, axis):
    return g.LayerNormalization(x, g.Expand(1.0, g.Shape(x, start=max(axis, 1))), axis=axis)


@pattern
def normalize_length(g, x, axis):
    return g.LpNormalization(x, axis=axis)


@pattern
def accumulate(g, x, axis):
    return g.CumSum(x, axis)


@pattern
def sort(g, x, axis):
    return g.TopK(x, g.Shape(x, start=axis, end=axis + 1), axis=axis, outputs=2)[0]


@pattern
def take_first(g, x, axis):
    return g.Add(x, g.Unsqueeze(g.Gather(x, 0, axis=axis), [axis]))


@pattern
def slice_last(g, x, axis):
    return g.Mul(x, g.Slice(x, [-1], [END], [axis]))


@pattern
def reverse(g, x, axis):
    return g.Slice(x, [-1, 0], [-END, END], [axis, (axis + 1) % 3], [-1, 1])


@pattern
def shift(g, x, axis):
    return g.Slice(g.Pad(x, [1, 0], "", [axis]), [0], [-1], [axis])


@pattern
def repeat_and_split(g, x, axis):
    doubled = g.Concat(x, g.Neg(x), axis=axis)
    return g.Split(g.Softmax(doubled, axis=axis), axis=axis, num_outputs=2, outputs=2)[1]


@pattern
def tile(g, x, axis):
    return g.Tile(x, [2 if other == axis else 1 for other in range(3)])


@pattern
def keep_triangle(g, x, axis):
    order = [*others(axis), axis]
    return g.Transpose(g.Trilu(move_last(g, x, axis), upper=0), perm=np.argsort(order).tolist())


@pattern
def scale_by_size(g, x, axis):
    return g.Div(x, g.Sqrt(g.Cast(g.size(x, axis), to=FLOAT)))


@pattern
def scale_by_sum_of_sizes(g, x, axis):
    total = g.Add(g.Cast(g.size(x, axis), to=INT32), np.int32(1))
    return g.Mul(x, g.Cast(total, to=FLOAT))


@pattern
def choose_by_size(g, x, axis):
    return g.Where(g.Equal(g.size(x, axis), 1), x, g.Neg(x))


@pattern
def launder_size_through_a_shape(g, x, axis):
    filled = g.ConstantOfShape(g.join(g.Add(g.size(x, axis), 1)))
    return g.Mul(x, g.Cast(g.size(filled, 0), to=FLOAT))


@pattern
def add_positions(g, x, axis):
    return g.Add(x, g.Cast(along(g, x, axis), to=FLOAT))


@pattern
def look_up_positions(g, x, axis):
    return g.Add(x, g.Gather(g.weights(500), along(g, x, axis)))


@pattern
def slice_positions(g, x, axis):
    positions = g.Slice(g.weights(500), [0], g.join(g.size(x, axis)))
    return g.Add(x, g.Unsqueeze(positions, others(axis)))


@pattern
def count_ones(g, x, axis):
    ones = g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(np.ones(1, "float32")))
    return g.Add(x, g.ReduceSum(ones, [axis]))


@pattern
def expand_as_torch_does(g, x, axis):
    shape = g.join(g.size(x, 0), -1, g.size(x, 2))
    ones = g.ConstantOfShape(g.Shape(shape), value=numpy_helper.from_array(np.ones(1, "int64")))
    shape = g.Where(g.Equal(shape, g.Mul(ones, -1)), ones, shape)
    return g.Add(x, g.Expand(g.ReduceMin(x, [axis]), shape))


@pattern
def attend(g, x, axis):
    """Items along `axis` attend to each other."""
    order = [others(axis)[0], axis, others(axis)[1]]
    x = g.Transpose(x, perm=order)
    scores = g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])))
    return g.Transpose(g.MatMul(scores, x), perm=np.argsort(order).tolist())


@pattern
def merge_and_split(g, x, axis):
    """The first two axes are merged, but for `axis=0` they are swapped in between."""
    swapped = g.Transpose(x, perm=[1, 0, 2]) if axis == 0 else x
    return g.Reshape(g.Tanh(g.Reshape(swapped, g.join(-1, g.size(x, 2)))), g.Shape(x))


@pattern
def split_in_another_order(g, x, axis):
    order = [[1, 0, 2], [0, 2, 1], [2, 1, 0]][axis]
    return g.Transpose(g.Reshape(x, g.Gather(g.Shape(x), order)), perm=order)


@pattern
def flatten(g, x, axis):
    return g.Reshape(g.Softmax(g.Flatten(x, axis=axis)), g.Shape(x))


@pattern
def gather_largest(g, x, axis):
    return g.Sub(x, g.GatherElements(x, g.ArgMax(x, axis=axis), axis=axis))


@pattern
def gather_flat(g, x, axis):
    """How TorchScript writes `x[rows, columns]`. For `axis=0`, the stride is too short."""
    rows, columns = (g.Unsqueeze(g.count(x, i), [1 - i]) for i in (0, 1))
    stride = g.size(x, 1) if axis else 1
    return g.Gather(g.Flatten(x, axis=2), g.Add(columns, g.Mul(rows, stride)))


@pattern
def gather_coordinates(g, x, axis):
    """How dynamo writes `x[rows, columns]`. For `axis=0`, every row reads the first."""
    rows, columns = (g.Unsqueeze(g.count(x, i), [1 - i]) for i in (0, 1))
    shape = g.Shape(g.Max(rows, columns))
    parts = [rows if axis else g.Mul(rows, 0), columns]
    return g.GatherND(x, g.Concat(*(g.Unsqueeze(g.Expand(i, shape), [-1]) for i in parts), axis=-1))


@pattern
def gather_with_batch_dims(g, x, axis):
    first = g.ConstantOfShape(g.join(g.size(x, 0), 1, 1))
    picked = g.GatherND(x, g.Cast(first, to=INT64), batch_dims=min(axis, 1))
    return g.Add(x, picked if axis else g.Squeeze(picked, [1]))


@pattern
def pool_at_a_position(g, x, axis):
    """Each row's own largest item is picked. For `axis=0`, its number helps to choose."""
    scores = g.ReduceSum(x, [2], keepdims=0)
    if axis == 0:
        scores = g.Cos(g.Mul(scores, g.Cast(g.size(x, 0), to=FLOAT)))
    starts = g.Mul(g.count(x, 0), g.size(x, 1))
    places = g.Add(g.ArgMax(scores, axis=1, keepdims=0), starts)
    return g.Add(x, g.Unsqueeze(g.Gather(g.Flatten(x, axis=2), places), [1]))


@pattern
def mask_by_any(g, x, axis):
    positive = g.Cast(g.Greater(x, 0.0), to=FLOAT)
    return g.Where(g.Cast(g.ReduceMin(positive, [axis]), to=BOOL), x, 0.5)


@pattern
def pool_windows(g, x, axis):
    order = [*others(axis), axis]
    pooled = g.MaxPool(move_last(g, x, axis), kernel_shape=[2], pads=[1, 0])
    return g.Transpose(pooled, perm=np.argsort(order).tolist())


@pattern
def enlarge(g, x, axis):
    return g.Resize(x, "", [2.0 if other == axis else 1.0 for other in range(3)])
