"""Rounds a forest's shares to whole votes, so that a tie goes to the first class.

scikit-learn's ties are exact. onnxruntime adds up each tree's share in float32, in an order that
depends on the batch and the threads, and the last bit would then decide the label.
"""

from contextlib import suppress

import numpy as np
from onnx import NodeProto, TensorProto

from ndserve.transforms.builder import INT64, Value
from ndserve.transforms.estimators.nodes import ML, find_attribute, is_from_sklearn
from ndserve.transforms.graphs import MALFORMED, get_operator
from ndserve.transforms.optimizations.draft import GraphDraft

_HAS_WHERE = 9
# A sum of a thousand shares is off by less. A share that is further from a whole vote stays.
_ROUNDING = 5e-6


def rewrite(draft: GraphDraft) -> bool:
    is_fit = is_from_sklearn(draft.model) and draft.opset >= _HAS_WHERE
    found = [index for index, node in enumerate(draft.graph.node) if is_fit and _count_voters(node)]
    for index in reversed(found):
        _round_votes(draft, index)
    return bool(found)


def _count_voters(node: NodeProto) -> int:
    """Count the trees of a forest in which a pure leaf is one vote, or give 0."""
    is_forest = get_operator(node) == f"{ML}.TreeEnsembleClassifier" and len(node.output) == 2
    is_plain = find_attribute(node, "post_transform").s in (b"", b"NONE")
    if is_forest and is_plain and not find_attribute(node, "base_values").floats:
        with suppress(*MALFORMED):
            weights = np.array(find_attribute(node, "class_weights").floats)
            trees = len(np.unique(find_attribute(node, "class_treeids").ints))
            if trees > 1 and weights.min() >= 0 and abs(weights.max() * trees - 1) < _ROUNDING:
                return trees
    return 0


def _round_votes(draft: GraphDraft, index: int) -> None:
    node = draft.graph.node[index]
    (label, result), trees = node.output, _count_voters(node)
    tape = draft.make_tape(result)
    node.output[:] = tape.make_name(), tape.make_name()
    shares = Value(tape, node.output[1], TensorProto.FLOAT)
    whole = (shares * trees + 0.5).apply("Floor") / trees
    is_near = (shares - whole).apply("Abs").apply("Less", _ROUNDING)
    tape.add("Where", [is_near, whole, shares], [result])
    if names := find_attribute(node, "classlabels_strings").strings:
        classes = tape.constant(list(names), TensorProto.STRING)
    else:
        classes = tape.constant(find_attribute(node, "classlabels_int64s").ints, INT64)
    tape.add("Gather", [classes, *tape.add("ArgMax", [result], axis=1, keepdims=0)], [label])
    tape.insert_into(draft.graph, index + 1)
