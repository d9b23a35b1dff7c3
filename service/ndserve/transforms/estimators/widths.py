"""Finds a model that was fitted to more columns than skl2onnx's graph gives it."""

import math
from contextlib import suppress

from onnx import ModelProto, NodeProto, TensorProto

from ndserve.core.errors import ModelError
from ndserve.transforms.builder import Tape, Value
from ndserve.transforms.estimators.nodes import (
    Nodes,
    find_attribute,
    import_standard,
    list_texts,
)
from ndserve.transforms.graphs import MALFORMED, find_ancestors, read_shape, set_nodes

_KEEPING = "Binarizer Cast Identity Imputer Normalizer Scaler".split()
_HAS_IS_NAN = 9


def restore_indicators(model: ModelProto) -> list[str]:
    """skl2onnx leaves out the columns of an imputer's add_indicator, and keeps their weights.

    There is one for each column that had gaps, so the file shows which only if they all had.
    """
    nodes, lacks = Nodes(model), []
    if not nodes.is_from_sklearn:
        return []
    with suppress(*MALFORMED):
        widths = _find_widths(nodes)
        for node in (x for x in model.graph.node if x.input and widths.get(x.input[0])):
            if (lack := _count_read(node, nodes) - widths[node.input[0]]) > 0:
                lacks.append((lack, node))
    if not lacks:
        return []
    lack, node = max(lacks, key=lambda item: item[0])
    imputers = [x for x in model.graph.node if "imputer" in x.op_type.lower()]
    [imputer, *others] = imputers or [NodeProto()]
    fills_nan = math.isnan(find_attribute(imputer, "replaced_value_float").f)
    if others or not fills_nan or widths.get(imputer.input[0]) != lack:
        given = widths[node.input[0]]
        raise ModelError(
            f"the graph's {node.op_type} reads {given + lack} columns and is given {given}, so its "
            "answers would be wrong. skl2onnx leaves out the columns of an imputer's "
            "add_indicator=True, and the file does not say whose they are. Fit the model without "
            "it, or with the indicators as columns of your own"
        )
    _add_indicators(model, imputer)
    return ["skl2onnx's imputer with no indicators; they are added, unless optimize = false"]


def _add_indicators(model: ModelProto, imputer: NodeProto) -> None:
    tape, [result] = Tape("indicators/"), imputer.output
    filled = Value(tape, tape.copy(imputer, imputer.input)[0])
    gaps = Value(tape, imputer.input[0]).apply("IsNaN").cast(TensorProto.FLOAT)
    if any(x.type.tensor_type.elem_type == TensorProto.DOUBLE for x in model.graph.input):
        gaps = gaps.cast(TensorProto.DOUBLE)
    tape.add("Concat", [filled, gaps], [result], axis=1)
    set_nodes(model.graph, [*(x for x in model.graph.node if result not in x.output), *tape.nodes])
    import_standard(model, _HAS_IS_NAN)


def _find_widths(nodes: Nodes) -> dict[str, int]:
    """Give the number of columns of each value, or 0 where it is not known."""
    shapes = {x.name: read_shape(x.type) or () for x in nodes.graph.input}
    widths = {name: max(shape[1], 0) for name, shape in shapes.items() if len(shape) == 2}
    for node in find_ancestors((y.name for y in nodes.graph.output), nodes.graph.node):
        parts = [widths.get(name, 0) for name in node.input]
        widths[node.output[0]] = _find_width(node, parts, nodes)
    return widths


def _find_width(node: NodeProto, parts: list[int], nodes: Nodes) -> int:
    match node.op_type:
        case operator if operator in _KEEPING:
            return parts[0]
        case "Add" | "Div" | "Mul" | "Sub" if parts[0] > 1:
            return parts[0]
        case "Concat" if find_attribute(node, "axis").i in (1, -1) and all(parts):
            return sum(parts)
        case "LabelEncoder" if list_texts(node, "keys_strings", "keys_int64s"):
            return parts[0]
        case "TfIdfVectorizer":
            return int(max(find_attribute(node, "ngram_indexes").ints)) + 1
        case "ArrayFeatureExtractor" if parts[0]:
            places = nodes.read_constant(node.input[1])
            return 0 if places is None else places.size
        case "Reshape":
            shape = nodes.read_constant(node.input[1])
            return max(int(shape[1]), 0) if shape is not None and shape.size == 2 else 0
    return 0


def _count_read(node: NodeProto, nodes: Nodes) -> int:
    """Count the columns that a model's node was fitted to. Trees show only the last they use."""

    def count(name: str) -> int:
        return len(find_attribute(node, name).floats)

    match node.op_type:
        case "LinearClassifier" | "LinearRegressor":
            rows = count("intercepts") or find_attribute(node, "targets").i
            return count("coefficients") // rows if rows else 0
        case "SVMClassifier" | "SVMRegressor":
            item = find_attribute(node, "vectors_per_class", "n_supports")
            return count("support_vectors") // max(sum(item.ints) or item.i, 1)
        case "TreeEnsembleClassifier" | "TreeEnsembleRegressor":
            return int(max(find_attribute(node, "nodes_featureids").ints, default=-1)) + 1
        case "MatMul":
            weights = nodes.read_constant(node.input[1])
            return len(weights) if weights is not None and weights.ndim == 2 else 0
    return 0
