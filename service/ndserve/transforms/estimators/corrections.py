"""Corrects the places where skl2onnx's graph is known not to compute what scikit-learn does."""

from contextlib import suppress

import numpy as np
from onnx import ModelProto, NodeProto, helper

from ndserve.transforms.estimators.nodes import (
    COPIES,
    EXTRACTOR,
    RESHAPES,
    Nodes,
    find_attribute,
    list_classes,
    list_texts,
)
from ndserve.transforms.graphs import MALFORMED

# skl2onnx writes the first for scikit-learn's default, (?u)\b\w\w+\b, which is the second in RE2.
_ASCII_WORDS, _WORDS = b"[a-zA-Z0-9_]+", rb"[\pL\pN_]{2,}"


def correct_conversion(model: ModelProto) -> list[str]:
    """Give a note on each part of the graph that is replaced."""
    nodes, replaced = Nodes(model), []
    for node in list(model.graph.node) if nodes.is_from_sklearn else ():
        if correct := _CORRECTIONS.get(node.op_type):
            with suppress(*MALFORMED):
                replaced.append(correct(node, nodes))
    return [
        f"skl2onnx's {part}; scikit-learn's own is used, unless optimize = false"
        for part in dict.fromkeys(replaced)
        if part
    ]


def _restore_words(counter: NodeProto, nodes: Nodes) -> str | None:
    pattern = find_attribute(nodes.find_maker(counter.input[0], RESHAPES), "tokenexp")
    # A word of one letter shows that the owner did choose the ASCII pattern.
    if pattern.s != _ASCII_WORDS or min(map(len, list_texts(counter, "pool_strings"))) < 2:
        return None
    pattern.s = _WORDS
    return f"token pattern {_ASCII_WORDS.decode()}"


def _restore_logarithm(log: NodeProto, nodes: Nodes) -> str | None:
    """With sublinear_tf, a count n becomes 1 + log(n), and 0 stays 0."""
    add, [result] = nodes.find_maker(log.input[0], ()), log.output
    is_sublinear = add.op_type == "Add" and result.startswith("plus1logged")
    if not is_sublinear or nodes.find_maker(add.input[0]).op_type != "TfIdfVectorizer":
        return None
    (counts, ones), [logged], raised = list(add.input), list(add.output), f"{result}/raised"
    place = list(nodes.graph.node).index(log)
    add.CopyFrom(helper.make_node("Log", [counts], [logged]))
    log.CopyFrom(helper.make_node("Relu", [raised], [result]))
    nodes.graph.node.insert(place, helper.make_node("Add", [logged, ones], [raised]))
    return "log(1 + n) for sublinear_tf"


def _restore_weights(reciprocal: NodeProto, nodes: Nodes) -> str | None:
    """Distances that were never negated are negated back, so that all get the same weight."""
    floor = nodes.find_maker(reciprocal.input[0], ())
    if floor.op_type != "Max" or (negate := nodes.find_maker(floor.input[0], ())).op_type != "Mul":
        return None
    nearest, factor = nodes.find_maker(negate.input[0], ()), nodes.read_constant(negate.input[1])
    largest = find_attribute(nearest, "largest")
    takes_least = nearest.op_type == "TopK" and largest.name and not largest.i
    if not takes_least or factor is None or factor.ravel().tolist() != [-1]:
        return None
    negate.CopyFrom(helper.make_node("Identity", negate.input[:1], negate.output))
    return "weighting of neighbours by distance"


def may_double_margin(model: ModelProto) -> bool:
    """A multinomial LogisticRegression is written as a discriminant is, and its graph is right."""
    nodes = Nodes(model)
    if nodes.is_from_sklearn and not model.graph.name.startswith("ONNX(LogisticRegression"):
        with suppress(*MALFORMED):
            return any(_doubles_margin(node, nodes) for node in model.graph.node)
    return False


def _doubles_margin(node: NodeProto, nodes: Nodes) -> bool:
    """The softmax of a margin and its negative is the sigmoid of twice the margin."""
    weights = None
    if node.op_type == "Softmax" and (total := nodes.find_maker(node.input[0])).op_type == "Add":
        product = nodes.find_maker(total.input[0])
        weights = nodes.read_constant(product.input[1]) if product.op_type == "MatMul" else None
    elif (
        node.op_type == "LinearClassifier"
        and find_attribute(node, "post_transform").s == b"SOFTMAX"
    ):
        weights = np.reshape(
            find_attribute(node, "coefficients").floats, (len(list_classes(node)), -1)
        ).T
    return weights is not None and weights.shape[1:] == (2,) and not weights.sum(axis=1).any()


def _restore_sigmoid(node: NodeProto, nodes: Nodes) -> str | None:
    if nodes.graph.name != "ONNX(LinearDiscriminantAnalysis)" or not _doubles_margin(node, nodes):
        return None
    if node.op_type == "Softmax":
        node.CopyFrom(helper.make_node("Sigmoid", node.input, node.output))
    else:
        find_attribute(node, "post_transform").s = b"LOGISTIC"
    return "softmax for a discriminant of two classes"


def _restore_sign(pick: NodeProto, nodes: Nodes) -> str | None:
    """OneVsRestClassifier picks an SVM's second score, which is the negative of its margin."""
    machine, [result] = nodes.find_maker(pick.input[0]), pick.output
    is_raw = machine.op_type == "SVMClassifier" and not find_attribute(machine, "prob_a").floats
    if not (is_raw and result.startswith("probY_")):
        return None
    negate = helper.make_node("Neg", pick.input[:1], [f"{result}/negated"])
    nodes.graph.node.insert(list(nodes.graph.node).index(pick), negate)
    pick.input[0] = negate.output[0]
    nodes.makers[negate.output[0]] = negate
    return "sign of an SVM's margin for one class against the rest"


def _restore_margin(share: NodeProto, nodes: Nodes) -> str | None:
    """OneVsRestClassifier gives 1 - m and m for a margin m, whose classes then part at a half."""
    both = nodes.find_maker(share.input[0], ())
    if both.op_type != "Concat" or not both.output[0].startswith("merged_prob"):
        return None
    other, margin = nodes.find_maker(both.input[0], ()), both.input[-1]
    if other.op_type != "Sub" or other.input[1] != margin or not _is_margin(margin, nodes):
        return None
    other.CopyFrom(helper.make_node("Neg", [margin], other.output))
    share.CopyFrom(helper.make_node("Identity", both.output, share.output))
    return "threshold of 0.5 for one class against the rest"


def _is_margin(name: str, nodes: Nodes) -> bool:
    node = nodes.find_maker(name, (*COPIES, "Concat", "Neg", "Slice", EXTRACTOR))
    if node.op_type in ("LinearClassifier", "SVMClassifier"):
        is_raw = find_attribute(node, "post_transform").s in (b"", b"NONE")
        return is_raw and not find_attribute(node, "prob_a").floats
    # Without such a node, the margins are a product and a sum, and may have been negated.
    total = nodes.find_maker(node.input[0]) if node.op_type == "Mul" else node
    return total.op_type == "Add" and nodes.find_maker(total.input[0]).op_type == "MatMul"


_CORRECTIONS = {
    "Div": _restore_margin,
    "LinearClassifier": _restore_sigmoid,
    "Slice": _restore_sign,
    "Softmax": _restore_sigmoid,
    "TfIdfVectorizer": _restore_words,
    "Log": _restore_logarithm,
    "Reciprocal": _restore_weights,
}
