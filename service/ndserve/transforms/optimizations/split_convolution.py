"""Splits a convolution's weights in place of its result, as in the C2f blocks of YOLOv8.

onnxruntime keeps convolutions in a blocked layout, which it has to leave and enter again around a
Split. It splits the weights once, at load.
"""

from onnx import NodeProto

from ndserve.transforms.graphs import count_readers, get_operator, read_attributes
from ndserve.transforms.optimizations.draft import GraphDraft


def rewrite(draft: GraphDraft) -> bool:
    found = _find_splits(draft)
    for index, conv in reversed(found.items()):
        _replace_split(draft, index, conv)
    return bool(found)


def _replace_split(draft: GraphDraft, index: int, conv: NodeProto) -> None:
    split = draft.graph.node.pop(index)
    tape = draft.make_tape(split.output[0])
    source, *parameters = conv.input
    sizes = read_attributes(split)
    sizes["axis"] = 0
    parts = [
        tape.add("Split", [x, *split.input[1:]], len(split.output), **sizes) for x in parameters
    ]
    for result, *part in zip(split.output, *parts, strict=True):
        [x] = tape.copy(conv, [source, *part])
        tape.add("Mul", [x, *tape.add("Sigmoid", [x])], [result], result)
    tape.insert_into(draft.graph, index)


def _find_splits(draft: GraphDraft) -> dict[int, NodeProto]:
    """Give the convolution of each Split over the channels of `x * sigmoid(x)`, by its index."""
    graph = draft.graph
    splits = [n for n, node in enumerate(graph.node) if get_operator(node) == "Split"]
    if not splits:
        return {}
    makers = {name: node for node in graph.node for name in node.output}
    readers, constants = count_readers(draft.graph), draft.find_constants()

    def get_maker(name: str, operator: str, reads: int) -> NodeProto | None:
        node = makers.get(name)
        return node if node and get_operator(node) == operator and readers[name] == reads else None

    found = {}
    for index in splits:
        split = graph.node[index]
        if not (split.input and all(split.output) and read_attributes(split).get("axis") == 1):
            continue
        if not (mul := get_maker(split.input[0], "Mul", 1)) or len(mul.input) != 2:
            continue
        conv, gate = get_maker(mul.input[0], "Conv", 2), get_maker(mul.input[1], "Sigmoid", 1)
        if not (conv and gate and gate.input == conv.output):
            continue
        if read_attributes(conv).get("group", 1) == 1 and constants.issuperset(conv.input[1:]):
            found[index] = conv
    return found
