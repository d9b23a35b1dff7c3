"""Each verdict is checked twice: the analysis gives it, and onnxruntime bears it out."""

import numpy as np
import pytest

from ndserve.transforms.rows import find_row_mixing
from tests.transforms.rows.patterns import PATTERNS
from tests.transforms.rows.sketches import FLOAT, INT32, INT64, Sketch, observe

CONTRIB = {"domain": "com.microsoft"}


def check(model, is_apart):
    cause = find_row_mixing(model)
    assert (cause is None) is is_apart, cause
    assert observe(model) == ("apart" if is_apart else "mixed")


@pytest.mark.parametrize("shape", [("N", "S", "D"), ("N", 3, 4)], ids=["free", "fixed"])
@pytest.mark.parametrize("axis", [0, 1], ids=["across", "within"])
@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_may_work_within_rows_but_not_across(name, axis, shape):
    g = Sketch()
    check(g.finish(PATTERNS[name](g, g.input(*shape), axis)), is_apart=axis == 1)


def attend_with_merged_heads(g, x, heads_first=False, bias_rows=1):
    """DeBERTa's way, with a batch of rows times heads and a bias that is tiled for it."""
    rows, length = g.size(x, 0), g.size(x, 1)
    split = g.Reshape(x, g.join(rows, length, 2, -1))
    q = g.Transpose(split, perm=[2, 0, 1, 3] if heads_first else [0, 2, 1, 3])
    q = g.Reshape(q, g.join(-1, length, 2))
    copies = g.Div(g.size(q, 0), 2 * bias_rows)
    k = g.Add(q, g.Tile(g.weights(2 * bias_rows, 1, 2), g.join(copies, 1, 1)))
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), q)
    return g.Reshape(y, g.join(-1, 2, length, 2))


def add_class_token(g, x):
    return g.Concat(g.Expand(g.weights(1, 1, 4), g.join(g.size(x, 0), 1, 1)), x, axis=1)


def project_flat(g, x):
    """GPT-2's dense layer."""
    y = g.Gemm(g.Reshape(x, [-1, 4]), g.weights(4, 5), g.weights(5))
    return g.Reshape(y, g.Concat(g.Slice(g.Shape(x), [0], [-1]), [5], axis=0))


def attend_time_first(g, x):
    """torch's MultiheadAttention has the rows on axis 1."""
    y = g.Reshape(g.Transpose(x, perm=[1, 0, 2]), g.join(g.size(x, 1), g.Mul(g.size(x, 0), 2), 2))
    y = g.Reshape(g.Softmax(y, axis=0), g.join(g.size(x, 1), g.size(x, 0), 4))
    return g.Transpose(y, perm=[1, 0, 2])


def look_up_types(g, x, expand=True):
    """RoBERTa picks token types from a buffer, which it first expands to the batch."""
    types = g.Expand(g.weights(1, 4), g.join(g.size(x, 0), 1)) if expand else g.weights(6, 4)
    return g.GatherElements(types, g.ArgMax(x, axis=2, keepdims=0), axis=1)


def gather_flat(g, x, columns):
    places = g.Add(g.Mul(g.Unsqueeze(g.count(x, 0), [1]), g.size(x, 1)), columns)
    return g.Gather(g.Flatten(x, axis=2), places)


def convolve_and_flatten(g, x, width):
    return g.Reshape(g.Conv(g.input("N", 2, 5), g.weights(3, 2, 2)), [-1, width])


def quantize(g, x, scale, **attributes):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, **attributes), scale, **attributes)


def blend(g, x, rank=3):
    return g.Resize(g.Sqrt(x), "", [*[1.0] * (rank - 1), 2.0], mode="linear")


def embed(g, positions=""):
    ids, types, mask = (g.input("N", "S", dtype=INT32) for _ in range(3))
    tables = [g.weights(2, 4), g.weights(9, 4), g.weights(2, 4), g.weights(4), g.weights(4)]
    return g.EmbedLayerNormalization(ids, types, *tables, mask, positions, outputs=2, **CONTRIB)


def attend_fused(g, x, mask="", bias=""):
    return g.Attention(x, g.weights(4, 12), g.weights(12), mask, "", bias, num_heads=2, **CONTRIB)


def attend_between_ends(g, x):
    """A mask twice as long as the batch has all the ends first, and then all the starts."""
    return attend_fused(g, x, g.Tile(np.int32([3, 1]), g.join(g.size(x, 0))))


def add_and_normalize(g, x, skip):
    return g.SkipLayerNormalization(x, skip, g.weights(4), g.weights(4), **CONTRIB)


def multiply_packed(g, x, **attributes):
    packed = np.arange(24, dtype="uint8").reshape(3, 1, 8) * 9
    sizes = {"K": 4, "N": 3, "bits": 4, "block_size": 16}
    return g.MatMulNBits(x, packed, g.weights(3, 1), **sizes, **attributes, **CONTRIB)


def multiply_quantized(g, x):
    return g.DynamicQuantizeMatMul(x, np.eye(4, dtype="uint8"), 1.0, **CONTRIB)


def total(g, x):
    """One number for each row."""
    return g.ReduceSum(x, [1, 2], keepdims=0)


APART = {
    "merged heads": attend_with_merged_heads,
    "class token": add_class_token,
    "flat dense layer": project_flat,
    "time first": attend_time_first,
    "token types": look_up_types,
    "flat gather": lambda g, x: gather_flat(g, x, g.count(x, 1)),
    "flat convolution": lambda g, x: convolve_and_flatten(g, x, 12),
    "embedding": lambda g, x: g.Gather(g.weights(2, 4), g.input("N", "S", dtype=INT64)),
    "two inputs": lambda g, x: g.Mul(x, g.input("M", "T", 1)),
    "weights on the left": lambda g, x: g.MatMul(g.weights(5, 4), g.Transpose(x, perm=[0, 2, 1])),
    "weights of any making": lambda g, x: g.MatMul(x, g.EyeLike(g.weights(4, 4))),
    "static scale": lambda g, x: quantize(g, x, 0.1),
    "scale for each column": lambda g, x: quantize(g, x, [0.1, 0.2, 0.3, 0.4], axis=-1),
    "dynamic scale of weights": lambda g, x: g.Mul(
        x, g.DynamicQuantizeLinear(g.weights(4), outputs=3)[1]
    ),
    "dropout at rest": lambda g, x: g.Dropout(x, 0.5, False),
    "resize to sizes": lambda g, x: g.Resize(x, "", "", g.join(g.size(x, 0), 5, 8)),
    "blend of pictures": lambda g, x: blend(g, g.Unsqueeze(x, [1]), rank=4),
    "fused embedding": lambda g, x: embed(g)[0],
    "fused embedding at positions": lambda g, x: embed(g, [np.int32([2, 3, 4])])[0],
    "fused encoder": lambda g, x: attend_fused(g, *embed(g)),
    "fused attention with a mask": lambda g, x: attend_fused(g, x, g.input("N", "S", dtype=INT32)),
    "fused attention with a bias": lambda g, x: attend_fused(g, x, bias=g.weights(1, 2, 3, 3)),
    "fused heads": lambda g, x: g.MultiHeadAttention(
        x, x, x, g.weights(12), g.input("N", "S", dtype=INT32), num_heads=2, **CONTRIB
    ),
    "fused skip": lambda g, x: add_and_normalize(g, x, g.Relu(x)),
    "fused shared skip": lambda g, x: add_and_normalize(g, x, g.weights(3, 4)),
    "fused gelu": lambda g, x: g.FastGelu(g.BiasGelu(x, g.weights(4), **CONTRIB), **CONTRIB),
    "fused product": lambda g, x: g.FusedMatMul(x, x, transB=1, **CONTRIB),
    "packed weights": multiply_packed,
    "packed weights in int8": lambda g, x: multiply_packed(g, x, accuracy_level=4),
}

MIXED = {
    "heads in front of rows": lambda g, x: attend_with_merged_heads(g, x, heads_first=True),
    "a bias for pairs of rows": lambda g, x: attend_with_merged_heads(g, x, bias_rows=2),
    "token types by row": lambda g, x: look_up_types(g, x, expand=False),
    "flat gather of the row before": lambda g, x: gather_flat(g, x, g.Range(-1, 1, 1)),
    "half a convolution": lambda g, x: convolve_and_flatten(g, x, 6),
    "rows against columns": lambda g, x: g.Add(g.ReduceSum(x, [2], keepdims=0), total(g, x)),
    "rows against rows": lambda g, x: g.Add(g.Unsqueeze(total(g, x), [1]), total(g, x)),
    "a size named as the batch": lambda g, x: g.Transpose(g.input("N", "N")),
    "weights as many as rows": lambda g, x: g.Add(x, g.weights(3, 1, 1)),
    "product over rows": lambda g, x: g.MatMul(g.Flatten(x), g.Flatten(g.Transpose(x), axis=2)),
    "squeeze of a lone row": lambda g, x: g.Squeeze(x),
    "the batch size": lambda g, x: g.Expand(g.size(x, 0), g.Shape(x)),
    "the rows' numbers": lambda g, x: g.count(x, 0),
    "the number of items": lambda g, x: g.Mul(x, g.Cast(g.Size(x), to=FLOAT)),
    "a slice as long as the batch": lambda g, x: g.Slice(x, [0], g.join(g.size(x, 0)), [2]),
    "a limit from the rows": lambda g, x: g.Clip(x, g.ReduceMean(x, keepdims=0)),
    "a flag that is neither on nor off": lambda g, x: g.Add(
        g.ReduceSum(x, [2]), g.ReduceSum(x, [1, 2], keepdims=2)
    ),
    "NaN through a blend": blend,
    "no rows": lambda g, x: g.Identity(g.weights(1, 4)),
    "indices of a pool": lambda g, x: g.MaxPool(x, kernel_shape=[2], outputs=2)[1],
    "scale for each row": lambda g, x: quantize(g, x, [0.1, 0.2, 0.3], axis=-3),
    "dynamic scale": lambda g, x: g.DynamicQuantizeLinear(x, outputs=3)[0],
    "fused dynamic scale": multiply_quantized,
    "dropout in training": lambda g, x: g.Dropout(x, 0.5, True),
    "dropout of weights": lambda g, x: g.Add(x, g.Dropout(g.weights(4), 0.5, True)),
    "noise": lambda g, x: g.Add(x, g.RandomNormal(shape=[4])),
    "fused attention between ends": attend_between_ends,
    "fused attention across rows": lambda g, x: g.Transpose(
        attend_fused(g, g.Transpose(x, perm=[1, 0, 2])), perm=[1, 0, 2]
    ),
    "fused bias by row": lambda g, x: attend_fused(g, x, bias=g.weights(3, 2, 3, 3)),
    "fused skip by row": lambda g, x: add_and_normalize(g, x, g.weights(3, 3, 4)),
    "fused gelu by row": lambda g, x: g.BiasGelu(total(g, x), g.weights(3), **CONTRIB),
}


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_verdict(name):
    g = Sketch()
    check(g.finish((APART | MIXED)[name](g, g.input("N", "S", 4))), is_apart=name in APART)


@pytest.mark.parametrize(("opset", "is_apart"), [(11, False), (13, True)])
def test_an_old_softmax_takes_in_the_later_axes(opset, is_apart):
    g = Sketch(opset)
    y = g.Softmax(g.Transpose(g.input("N", 3)), axis=0)
    check(g.finish(g.Transpose(y)), is_apart)


@pytest.mark.parametrize(("mask", "is_apart"), [((3, 3), True), ((3, 1, 3, 3), False)])
def test_the_standard_attention(mask, is_apart):
    g = Sketch(23)
    x = g.input("N", 2, 3, 4)
    check(g.finish(g.Attention(x, x, x, g.weights(*mask))), is_apart)
