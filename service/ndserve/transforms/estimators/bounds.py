"""Tells probabilities from other scores, by the least and the greatest value that each can be.

A converter names them all `probabilities`, and the margins of a support vector machine too.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, numpy_helper

from ndserve.core.source import Array
from ndserve.core.walks import MOVES
from ndserve.transforms.estimators.nodes import COPIES, RESHAPES, Nodes, find_attribute
from ndserve.transforms.graphs import find_ancestors


class Bounds(NamedTuple):
    low: float
    high: float


_ANY, _POSITIVE, _UNIT = Bounds(-math.inf, math.inf), Bounds(0, math.inf), Bounds(0, 1)
# A forest's weights are rounded to float32 one by one.
_ROUNDING = 1e-3
_KEEPING = {*MOVES, *COPIES, "ArrayFeatureExtractor", "ReduceMax", "ReduceMean", "ReduceMin"}
_FIXED = {
    **dict.fromkeys("Abs Exp Relu Softplus Sqrt".split(), _POSITIVE),
    **dict.fromkeys("Equal Greater Hardmax Less Not OneHotEncoder Sigmoid Softmax".split(), _UNIT),
}
# TreeEnsemble numbers its transforms, where the older operators name them.
_SQUASHING = (b"SOFTMAX", b"LOGISTIC", b"SOFTMAX_ZERO", 1, 2, 3)


def is_probability(name: str, nodes: Nodes) -> bool:
    known: dict[str, Bounds] = {}

    def get_bounds(value: str) -> Bounds:
        constant = None if value in known else nodes.read_constant(value)
        if constant is None or constant.dtype.kind not in "biuf" or not constant.size:
            return known.get(value, _ANY)
        return Bounds(float(constant.min()), float(constant.max()))

    for node in find_ancestors([name], nodes.graph.node):
        # A classifier's first output is its label, which may be any number.
        result = node.output[-1 if node.op_type.endswith("Classifier") else 0]
        if node.op_type != "Constant":
            known[result] = _bound(node, list(map(get_bounds, node.input)), nodes)
    low, high = get_bounds(name)
    return low >= -_ROUNDING and high <= 1 + _ROUNDING


def _bound(node: NodeProto, inputs: Sequence[Bounds], nodes: Nodes) -> Bounds:
    match node.op_type, inputs:
        case "Exp", _ if _subtracts_log_sum(node.input[0], nodes):
            return _UNIT
        case operator, _ if operator in _FIXED:
            return _FIXED[operator]
        case operator, [x, *_] if operator in _KEEPING:
            return x
        case ("Concat" | "Mean", parts) | ("Where", [_, *parts]):
            return Bounds(min(x.low for x in parts), max(x.high for x in parts))
        case "Max", _:
            return Bounds(*map(max, zip(*inputs, strict=True)))
        case "Min", _:
            return Bounds(*map(min, zip(*inputs, strict=True)))
        case "Add" | "Sum", _:
            return Bounds(*map(sum, zip(*inputs, strict=True)))
        case "Sub", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low)
        case "Mul", [a, b]:
            return _combine(a, b, lambda x, y: x * y if x and y else 0)
        case "Div", [a, b] if min(a.low, b.low) >= -_ROUNDING and _is_total(node.input[1], nodes):
            return _UNIT
        case "Div", [a, b] if b.low > 0:
            return _combine(a, b, lambda x, y: x if math.isinf(x) else x / y)
        case "Reciprocal" | "ReduceSum", [x, *_] if x.low >= -_ROUNDING:
            return _POSITIVE
        case "Normalizer", [x] if x.low >= -_ROUNDING:
            return _UNIT
        case "Clip", [x, low, high]:
            return Bounds(max(x.low, low.low), min(x.high, high.high))
        case "Clip", [x]:
            limits = {item.name: item.f for item in node.attribute}
            return Bounds(limits.get("min", x.low), limits.get("max", x.high))
        case "ConstantOfShape", _:
            value = numpy_helper.to_array(node.attribute[0].t).item() if node.attribute else 0
            return Bounds(value, value)
    return _bound_scores(node)


def _combine(a: Bounds, b: Bounds, operate: Callable[[float, float], float]) -> Bounds:
    corners = [operate(x, y) for x, y in product(a, b)]
    return Bounds(min(corners), max(corners))


def _subtracts_log_sum(name: str, nodes: Nodes) -> bool:
    """Naive Bayes writes its softmax in this way."""
    node = nodes.find_maker(name)
    subtracted = nodes.find_maker(node.input[1], RESHAPES) if node.op_type == "Sub" else node
    return node.op_type == "Sub" and subtracted.op_type == "ReduceLogSumExp"


def _is_total(name: str, nodes: Nodes) -> bool:
    """A converter may add to a sum, so as not to divide by zero."""
    return nodes.find_maker(name, (*RESHAPES, "Add", "Max")).op_type == "ReduceSum"


def _bound_scores(node: NodeProto) -> Bounds:
    transform = find_attribute(node, "post_transform")
    if (transform.s or transform.i) in _SQUASHING or find_attribute(node, "prob_a").floats:
        return _UNIT
    has_base = any(_read_numbers(node, "base_values"))
    if transform.s not in (b"", b"NONE") or transform.i or has_base:
        return _ANY
    if node.op_type == "TreeEnsemble":
        weights = _read_numbers(node, "leaf_weights")
        # Its aggregate function 1, the default, is the sum.
        aggregate = find_attribute(node, "aggregate_function")
        is_sum = aggregate.i == 1 or not aggregate.name
        count = len(find_attribute(node, "tree_roots").ints) if is_sum else 1
        return Bounds(min(0, weights.min()) * count, weights.max() * count)
    if node.op_type != "TreeEnsembleClassifier":
        return _ANY
    weights = _read_numbers(node, "class_weights")
    _, trees = np.unique(find_attribute(node, "class_treeids").ints, return_inverse=True)
    greatest = np.zeros(trees.max() + 1)
    np.maximum.at(greatest, trees, weights)
    return Bounds(0, greatest.sum()) if weights.min() >= 0 else _ANY


def _read_numbers(node: NodeProto, name: str) -> Array:
    item = find_attribute(node, name, f"{name}_as_tensor")
    return numpy_helper.to_array(item.t) if item.HasField("t") else np.array(item.floats)
