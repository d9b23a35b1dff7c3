"""Finds the nodes between products that can work on 8 bits, and the values that they pass on."""

from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from ndserve.transforms.graphs import count_readers, get_operator, read_attributes
from ndserve.transforms.int8.products import Product

# These only pick or move values, and need no arithmetic if their output has their input's scale.
MOVERS = ("Flatten", "MaxPool", "Reshape", "Resize", "Slice", "Split", "Transpose")
_JOINERS = ("Add", "Concat", "Mul")
_RECTIFIERS = ("Clip", "Relu")
_OTHERS = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")


def find_region(graph: GraphProto, products: Sequence[Product]) -> list[NodeProto]:
    """The products, and the nodes that only they lead to and that lead on to another, in order."""
    results, wanted = {x.node.output[0] for x in products}, {x.input for x in products}
    in_int8, reached = results | wanted, []
    for node in graph.node:
        if node.output[0] in results or (_can_carry(node) and in_int8.issuperset(list_data(node))):
            in_int8.update(node.output)
            reached.append(node)
    region = []
    for node in reversed(reached):
        # A Relu that alone reads a sum costs nothing, and spares half of the range.
        is_free = node.op_type == "Relu" and node.input[0] not in wanted
        if is_free or node.output[0] in results or not wanted.isdisjoint(node.output):
            wanted.update(list_data(node))
            region.append(node)
    return region[::-1]


def list_rounded(graph: GraphProto, region: Sequence[NodeProto]) -> list[str]:
    """The values that pass through uint8. A sum is rounded only after its rectifier."""
    readers = count_readers(graph)
    sums = {node.output[0] for node in region if node.op_type in ("Add", "Conv", "Gemm", "MatMul")}
    rectified = {node.input[0] for node in region if node.op_type in _RECTIFIERS}
    fused = {name for name in sums & rectified if readers[name] == 1}
    names = (name for node in region for name in (*list_data(node), *node.output))
    return [name for name in dict.fromkeys(names) if name not in fused]


def list_data(node: NodeProto) -> list[str]:
    """The other inputs are weights, sizes or bounds."""
    return list(node.input if node.op_type in _JOINERS else node.input[:1])


def _can_carry(node: NodeProto) -> bool:
    attributes = read_attributes(node)
    match get_operator(node):
        case "MaxPool":
            return len(node.output) == 1
        case "AveragePool":
            # onnxruntime's integer kernel lacks dilations, and counts the cells past the edge.
            counts_overhang = attributes.get("ceil_mode") and attributes.get("count_include_pad")
            return "dilations" not in attributes and not counts_overhang
        case "Resize":
            # A cubic overshoots the range of its input.
            return attributes.get("mode") != "cubic"
        case operator:
            return operator in (*MOVERS, *_JOINERS, *_RECTIFIERS, *_OTHERS)
