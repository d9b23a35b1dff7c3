"""Rules for the layers of networks: products, windows, normalization and fused attention."""

from ndserve.transforms.rows.sizes import (
    BATCH,
    Size,
    Sizes,
    broadcast,
    has_batch,
    make_symbol,
    match,
    require,
)
from ndserve.transforms.rows.values import Call, Value, rule


@rule("MatMul MatMulInteger", contrib="FusedMatMul")
def multiply_matrices(call: Call) -> Value:
    call.require_shared(2)
    # A zero point may be given for each row of a matrix.
    require(all(x.shape in ((), (1,)) for x in call.inputs[2:3] if x))
    require(not call.has(3) or call[1].is_shared)
    return Value(_multiply_shapes(call))


@rule("Gemm", contrib="FusedGemm")
def multiply_and_add(call: Call) -> Value:
    y = Value(_multiply_shapes(call))
    if call.has(2):
        _require_fit(call[2], y.shape)
    return y


def _multiply_shapes(call: Call) -> Sizes:
    a, b = call[0].shape, call[1].shape
    require(not call.get("transBatchA") and not call.get("transBatchB"))
    if call.read_flag("transA"):
        a = (*a[:-2], a[-1], a[-2])
    if call.read_flag("transB"):
        b = (*b[:-2], b[-1], b[-2])
    require(not has_batch(a[-1]) and not has_batch(b[-2:][0]))
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _require_fit(x: Value, shape: Sizes) -> None:
    """The value is broadcast to this shape, and so may not bring rows of its own."""
    require(len(x.shape) <= len(shape))
    require(Value(broadcast(x.shape, shape)).row_axis == Value(shape).row_axis)


@rule("", contrib="MatMulNBits")
def multiply_packed(call: Call) -> Value:
    call.require_shared()
    return call[0].resize(-1, call.get("N"))


@rule("", contrib="BiasGelu FastGelu")
def add_bias(call: Call) -> Value:
    call.require_shared()
    call[0].spare_rows(-1)
    return Value(call[0].shape)


@rule(
    """AveragePool Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
    GlobalMaxPool LpPool MaxPool QLinearConv SpaceToDepth"""
)
def slide_window(call: Call) -> Value:
    # MaxPool's second output is left out, since its indices count across the batch.
    call.require_shared()
    x = call[0]
    require(not x.row_axis)
    return call.infer_sizes([x.shape[0], *[None] * (len(x.shape) - 1)])


@rule("Resize Upsample")
def resize(call: Call) -> Value:
    x = call[0]
    axes = [x.find_axis(axis) for axis in call.get("axes", range(len(x.shape)))]
    kept: list[Size | None] = [None if i in axes else size for i, size in enumerate(x.shape)]
    require(all(value.is_shared for value in call.inputs[1:3] if value))
    if x.row_axis is not None and call.get("mode", b"nearest") != b"nearest":
        # Otherwise onnxruntime blends in the next row with a weight of 0, which lets NaN through.
        require(x.row_axis == 0 and len(x.shape) >= 4)
    sizes = list(call.read_items(3))
    if x.row_axis is not None and x.row_axis in axes:
        place, kept[x.row_axis] = axes.index(x.row_axis), x.shape[x.row_axis]
        if sizes:
            require(sizes.pop(place) == x.shape[x.row_axis])
            require(call.get("keep_aspect_ratio_policy", b"stretch") == b"stretch")
        else:
            require(call.read_floats(2 if call.has(2) else 1)[place] == 1)
        if call.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
            require(call.read_floats(1)[place :: len(axes)] == [0, 1])
    require(not any(map(has_batch, sizes)))
    return call.infer_sizes(kept)


@rule("BatchNormalization GroupNormalization InstanceNormalization LRN")
def normalize_channels(call: Call) -> Value:
    call.require_shared()
    require(not call[0].row_axis and not call.get("training_mode"))
    return Value(call[0].shape)


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def normalize_layer(call: Call) -> Value:
    call.require_shared()
    x = call[0]
    require(not any(map(has_batch, x.shape[call.get("axis", -1) :])))
    for parameter in call.list_inputs(1):
        _require_fit(parameter, x.shape)
    return Value(x.shape)


@rule("", contrib="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def add_and_normalize(call: Call) -> list[Value | None]:
    call.require_shared(2)
    x = call[0]
    require(x.row_axis == 0 and len(x.shape) > 1)
    _require_fit(call[1], x.shape)
    match((x.shape[-2], call[1].shape[-2]))
    return [Value(x.shape), None, None, Value(x.shape)]


@rule("", contrib="EmbedLayerNormalization")
def embed_and_normalize(call: Call) -> list[Value]:
    _require_layout(call, rows=(0, 1, 7), rows_or_one=(8,), shared=(2, 3, 4, 5, 6))
    shape = (*call[0].shape, call[2].shape[1])
    return [Value(shape), Value((BATCH,)), Value(shape)]


@rule("", contrib="Attention")
def project_and_attend(call: Call) -> Value:
    _require_layout(call, rows=(0, 3), rows_or_one=(5,), shared=(1, 2))
    return call[0].resize(2, make_symbol())


@rule("", contrib="MultiHeadAttention")
def attend_with_bias(call: Call) -> Value:
    _require_layout(call, rows=(0, 1, 2, 4), rows_or_one=(5,), shared=(3,))
    return Value((*call[0].shape[:2], make_symbol()))


@rule("Attention")
def attend(call: Call) -> Value:
    # A mask with fewer than four axes is broadcast over the batch.
    if call.has(3) and len(call[3].shape) < 4:
        _require_layout(call, rows=(0, 1, 2), shared=(3,))
    else:
        _require_layout(call, rows=(0, 1, 2), rows_or_one=(3,))
    return call[0].resize(-1, call[2].shape[3] if len(call[0].shape) == 4 else make_symbol())


def _require_layout(
    call: Call,
    rows: tuple[int, ...],
    rows_or_one: tuple[int, ...] = (),
    shared: tuple[int, ...] = (),
) -> None:
    """Check a fused operator's inputs by position. Any other, such as a past, must be absent.

    Rows must be exactly the batch, since a mask twice as long holds all ends and then all starts.
    """
    for position, x in enumerate(call.inputs):
        if x is not None and not (position in shared and x.is_shared):
            has_rows = position in rows + rows_or_one and x.shape[0] == BATCH
            require(has_rows or (position in rows_or_one and x.is_shared and x.shape[0] == 1))
