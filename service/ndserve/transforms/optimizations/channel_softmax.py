"""Spells out a softmax over channels, such as the one in the box head of Ultralytics' YOLOs.

onnxruntime moves the axis last, works through the short rows one by one, and moves it back.
Arithmetic on whole planes takes a fifth of that time.
"""

from ndserve.transforms.builder import Value
from ndserve.transforms.graphs import get_operator, read_attributes
from ndserve.transforms.optimizations.draft import GraphDraft

# Before this opset, a softmax works on all the axes from its own on.
_ONE_AXIS = 13


def rewrite(draft: GraphDraft) -> bool:
    found = _find_softmaxes(draft) if draft.opset >= _ONE_AXIS else []
    for index in reversed(found):
        _replace_softmax(draft, index)
    return bool(found)


def _find_softmaxes(draft: GraphDraft) -> list[int]:
    """A convolution reads the result, so axis 1 is known not to be the last."""
    nodes = draft.graph.node
    convolved = {name for node in nodes if get_operator(node) == "Conv" for name in node.input[:1]}
    return [
        index
        for index, node in enumerate(nodes)
        if get_operator(node) == "Softmax"
        and convolved.intersection(node.output)
        and len(node.input) == len(node.output) == 1
        and read_attributes(node).get("axis") == 1
    ]


def _replace_softmax(draft: GraphDraft, index: int) -> None:
    node = draft.graph.node.pop(index)
    [logits], [result] = node.input, node.output
    tape = draft.make_tape(result)
    x = Value(tape, logits)
    odds = (x - x.reduce("ReduceMax", [1], keep=True)).apply("Exp")
    tape.add("Div", [odds, odds.sum([1], keep=True)], [result], node.name)
    tape.insert_into(draft.graph, index)
