"""Rules for operators that work item by item, on rows or on shapes, and along given axes."""

from collections.abc import Callable

from onnx import TensorProto

from ndserve.transforms.rows.sizes import (
    Size,
    Sizes,
    Unproven,
    broadcast,
    divide,
    has_batch,
    multiply,
    require,
)
from ndserve.transforms.rows.values import (
    INTEGERS,
    ROW_NUMBER,
    Call,
    Index,
    Item,
    Items,
    Value,
    count_items,
    rule,
)

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()


@rule(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round
    RegexFullMatch Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""",
    contrib="Gelu MurmurHash3 QuickGelu",
    ml="Binarizer CategoryMapper LabelEncoder",
)
def map_items(call: Call) -> Value:
    call.require_shared()
    return Value(call[0].shape)


@rule("Identity")
def identity(call: Call) -> Value:
    x = call[0]
    return Value(x.sizes, x.items, x.index, padding=x.padding)


@rule("Cast")
def cast(call: Call) -> Value:
    x, to = call[0], call.get("to")
    fits = all(abs(item) < 2**31 for item in x.items or () if isinstance(item, int))
    if to == TensorProto.INT64 or (to in INTEGERS and fits):
        return Value(x.sizes, x.items, x.index)
    return Value(x.sizes)


@rule("CastLike")
def cast_like(call: Call) -> Value:
    call.understood.add(1)
    return Value(call[0].shape)


@rule("QuantizeLinear DequantizeLinear", contrib="QuantizeLinear DequantizeLinear")
def quantize(call: Call) -> Value:
    call.require_shared()
    if call[0].row_axis is not None and call[1].sizes not in ((), (1,)):
        require(not call.get("block_size"))
        call[0].spare_rows(call.get("axis", 1))
    return Value(call[0].shape)


@rule(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or PRelu Pow StringConcat Sub Sum Where Xor"""
)
def combine(call: Call) -> Value:
    inputs = call.list_inputs()
    shape = broadcast(*(x.shape for x in inputs))
    return Value(shape, _fold(call.operator, inputs, shape), _move_index(call.operator, inputs))


# These give up on large numbers, which may overflow in a run.
def _add(a: Size, b: Size) -> Item:
    if isinstance(a, int) and isinstance(b, int):
        return a + b if abs(a + b) < 2**31 else None
    return a if b == 0 else b if a == 0 else None


def _multiply(a: Size, b: Size) -> Item:
    small = all(abs(x) < 2**15 or 1 in (a, b) for x in (a, b) if isinstance(x, int))
    return multiply((a, b)) if small else None


def _divide(a: Size, b: Size) -> Item:
    if isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0:
        return a // b
    return divide(a, b)


def _equal(a: Size, b: Size) -> Item:
    # Exporters ask whether a size is -1, which a symbol never is.
    numbers = [x for x in (a, b) if isinstance(x, int)]
    return a == b if len(numbers) == 2 or min(numbers, default=0) < 0 or a == b else None


_FOLDS: dict[str, Callable[..., Item]] = {
    "Add": _add,
    "Sub": lambda a, b: _add(a, -b) if isinstance(b, int) else None,
    "Mul": _multiply,
    "Div": _divide,
    "Equal": _equal,
    "Where": lambda condition, a, b: a if condition else b,
}


def _fold(operator: str, inputs: list[Value], shape: Sizes) -> Items | None:
    """Do arithmetic on shapes. Give None if the batch size ends up in a number that is unknown."""
    if operator not in _FOLDS or any(x.items is None for x in inputs):
        return None
    count = count_items(shape)
    columns = [x.items or () for x in inputs]
    if count is None or any(len(column) not in (1, count) for column in columns):
        return None
    items = []
    for position in range(count):
        operands = [column[position % len(column)] for column in columns]
        try:
            item = None if None in operands else _FOLDS[operator](*operands)
        except Unproven:
            item = None
        if item is None and any(map(has_batch, operands)):
            return None
        items.append(item)
    return tuple(items)


def _move_index(operator: str, inputs: list[Value]) -> Index | None:
    """Follow `row * length + column`, which is how exporters index two axes at once."""
    if operator not in ("Add", "Mul"):
        return None
    for a, b in inputs, inputs[::-1]:
        number = b.items[0] if b.items and len(b.items) == 1 and b.is_shared else None
        if operator == "Mul" and a.index == ROW_NUMBER and number is not None:
            return Index(stride=number, span=1)
        if operator == "Add" and a.index and number == 0:
            return a.index
        if operator == "Add" and a.index and b.index and a.index.span == 1 and b.index.stride == 0:
            return Index(a.index.stride, b.index.span)
    return None


@rule(" ".join(f"Reduce{name}" for name in _REDUCTIONS))
def reduce(call: Call) -> Value:
    axes = call.read_integers(1, "axes")
    if not axes and not call.read_flag("noop_with_empty_axes"):
        axes = list(range(len(call[0].shape)))
    return Value(_reduce_shape(call, axes))


@rule("ArgMax ArgMin")
def find_extreme(call: Call) -> Value:
    x, axis = call[0], call.get("axis", 0)
    index = None if x.leak else Index(stride=0, span=x.shape[axis])
    return Value(_reduce_shape(call, [axis]), index=index)


def _reduce_shape(call: Call, axes: list[int]) -> Sizes:
    x, keeps = call[0], call.read_flag("keepdims", True)
    gone = {x.spare_rows(axis) for axis in axes}
    return tuple(1 if i in gone else n for i, n in enumerate(x.shape) if keeps or i not in gone)


@rule("Softmax LogSoftmax Hardmax")
def softmax(call: Call) -> Value:
    x = call[0]
    if call.context.opset >= 13:
        x.spare_rows(call.get("axis", -1))
    else:
        # The older operator works on all the axes from this one on.
        require(not any(map(has_batch, x.shape[call.get("axis", 1) :])))
    return Value(x.shape)


@rule("LpNormalization")
def normalize(call: Call) -> Value:
    call[0].spare_rows(call.get("axis", -1))
    return Value(call[0].shape)


@rule("CumSum")
def accumulate(call: Call) -> Value:
    [axis] = call.read_integers(1)
    call[0].spare_rows(axis)
    return Value(call[0].shape)


@rule("TopK")
def find_top(call: Call) -> list[Value]:
    call.require_shared()
    kept: list[Size | None] = list(call[0].shape)
    kept[call[0].spare_rows(call.get("axis", -1))] = None
    shape = call.infer_sizes(kept).shape
    return [Value(shape), Value(shape)]


@rule("Trilu")
def keep_triangle(call: Call) -> Value:
    call.require_shared()
    require(not any(map(has_batch, call[0].shape[-2:])))
    return Value(call[0].shape)
