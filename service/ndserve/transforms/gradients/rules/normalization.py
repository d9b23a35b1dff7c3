"""Normalization by stored statistics, by a tensor's own, and by neighbouring channels."""

from collections.abc import Sequence

from ndserve.transforms.builder import Value
from ndserve.transforms.gradients.rules.registry import Gradients, make_refusal, rule, unbroadcast


@rule("BatchNormalization")
def batch_normalization(
    g: Value,
    y: Value,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Gradients:
    if training_mode:
        raise make_refusal("training_mode", training_mode)
    inverse = 1 / (variance.cast(g.dtype) + epsilon).apply("Sqrt")
    slope = scale.cast(g.dtype) * inverse
    to_shift = g.sum_per_channel(x.rank)
    to_scale = (g * (x - _align_channels(mean.cast(g.dtype), x))).sum_per_channel(x.rank) * inverse
    return (
        g * _align_channels(slope, x),
        to_scale.cast(scale.dtype),
        to_shift.cast(shift.dtype),
        (-to_shift * slope).cast(mean.dtype),
        (to_scale * slope * inverse * -0.5).cast(variance.dtype),
    )


@rule("InstanceNormalization")
def instance_normalization(
    g: Value, y: Value, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5
) -> Gradients:
    standard, to_x = _standardize(g * _align_channels(scale, x), x, range(2, x.rank), epsilon)
    return to_x, (g * standard).sum_per_channel(x.rank), g.sum_per_channel(x.rank)


@rule("GroupNormalization")
def group_normalization(
    g: Value,
    y: Value,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Gradients:
    scaled, grouped = (v.reshape(0, num_groups, -1) for v in (g * _align_channels(scale, x), x))
    standard, to_x = (v.reshape_as(x) for v in _standardize(scaled, grouped, [2], epsilon))
    return to_x, (g * standard).sum_per_channel(x.rank), g.sum_per_channel(x.rank)


@rule("LayerNormalization")
def layer_normalization(
    g: Value,
    y: Value,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Gradients:
    standard, to_x = _standardize(g * scale, x, range(axis % x.rank, x.rank), epsilon)
    return to_x, unbroadcast(g * standard, scale, x), shift and unbroadcast(g, shift, x)


@rule("LpNormalization")
def lp_normalization(g: Value, y: Value, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = x.reduce("ReduceL1" if p == 1 else "ReduceL2", [axis], keep=True)
    direction = x.apply("Sign") if p == 1 else y
    return ((g - direction * (g * y).sum([axis], keep=True)) / norm).unless(norm.test("Equal", 0))


@rule("LRN")
def local_response_normalization(
    g: Value,
    y: Value,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    def average_nearby(values: Value, before: int) -> Value:
        by_channel = values.reshape(0, 1, x.size(1), -1)
        padded = by_channel.pad([0, 0, before, 0], [0, 0, size - 1 - before, 0])
        return padded.apply("AveragePool", kernel_shape=[size, 1]).reshape_as(x)

    base = average_nearby(x * x, (size - 1) // 2) * alpha + bias
    return g * base.apply("Pow", -beta) - x * average_nearby(g * y / base, size // 2) * (
        2 * alpha * beta
    )


def _standardize(g: Value, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """x with mean 0 and variance 1 over the axes, and x's gradient given that of the result."""

    def mean(values: Value) -> Value:
        return values.reduce("ReduceMean", axes, keep=True)

    centred = x - mean(x)
    deviation = (mean(centred * centred) + epsilon).apply("Sqrt")
    standard = centred / deviation
    return standard, (g - mean(g) - standard * mean(g * standard)) / deviation


def _align_channels(vector: Value, x: Value) -> Value:
    return vector.unsqueeze(*range(1, x.rank - 1))
