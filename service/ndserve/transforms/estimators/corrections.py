"""Corrects the places where skl2onnx's graph is known not to compute what scikit-learn does."""

from contextlib import suppress

from onnx import ModelProto, NodeProto, helper

from ndserve.transforms.estimators.nodes import (
    MALFORMED,
    RESHAPES,
    Nodes,
    find_attribute,
    list_texts,
)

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


_CORRECTIONS = {
    "TfIdfVectorizer": _restore_words,
    "Log": _restore_logarithm,
    "Reciprocal": _restore_weights,
}
