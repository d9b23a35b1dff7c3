"""Chooses the nodes of a float32 graph that are to compute in int8."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorProto

from ndserve.core.errors import ModelError
from ndserve.core.source import LOOPING_OPERATORS
from ndserve.transforms.builder import Tape

# These multiply by weights, which is where int8 saves time.
PRODUCTS = ("Conv", "Gemm", "MatMul")
# These work on int8, so that a tensor need not go back to float32 between two products.
CARRIERS = tuple(
    """Add AveragePool Clip Concat Flatten GlobalAveragePool LeakyRelu MaxPool Relu Reshape Resize
    Transpose""".split()
)

_PICTURE_CHANNELS = 4


class Choice(NamedTuple):
    nodes: list[NodeProto]
    # How many products there are, and how many of them were chosen.
    products: int
    chosen: int


def choose(graph: GraphProto) -> Choice:
    weights = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    products = [
        node
        for node in graph.node
        if node.op_type in PRODUCTS
        and node.input[0] not in weights
        and node.input[1] in weights
        and len(weights[node.input[1]].dims) > 1
    ]
    inner = _without_heads(graph, products)
    # A convolution over so few channels is slower in int8, and the picture keeps its detail.
    chosen = [node for node in inner if not _reads_picture(node, weights[node.input[1]])]
    if any(node.op_type in LOOPING_OPERATORS for node in graph.node) and not chosen:
        raise ModelError(
            "there is nothing to quantize: recurrent layers stay float32, as does the last layer"
        )
    chosen = chosen or inner or products
    if not chosen:
        raise ModelError(
            "there is nothing to quantize: the model has no convolution or dense layer "
            "with float32 weights"
        )
    return Choice([*chosen, *_carriers(graph, chosen)], len(products), len(chosen))


def _without_heads(graph: GraphProto, products: list[NodeProto]) -> list[NodeProto]:
    """An error in a head goes straight into a score, or through an exponential into a box."""
    names = {node.name for node in products}
    feeding: set[str] = set()
    for node in reversed(graph.node):
        weighted = node.name in names or node.op_type in LOOPING_OPERATORS
        if weighted or not feeding.isdisjoint(node.output):
            feeding.update(filter(None, node.input))
    return [node for node in products if node.output[0] in feeding]


def _reads_picture(node: NodeProto, kernel: TensorProto) -> bool:
    groups = next((item.i for item in node.attribute if item.name == "group"), 1)
    return node.op_type == "Conv" and bool(kernel.dims[1] * groups <= _PICTURE_CHANNELS)


def _carriers(graph: GraphProto, products: list[NodeProto]) -> list[NodeProto]:
    """Those that only chosen products lead to, and that lead on to another."""
    in_int8 = {node.output[0] for node in products}
    after = []
    for node in graph.node:
        data = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
        if node.op_type in CARRIERS and len(node.output) == 1 and in_int8.issuperset(data):
            in_int8.add(node.output[0])
            after.append(node)
    wanted = {node.input[0] for node in products}
    between = []
    for node in reversed(after):
        # A Relu costs nothing, and spares half of the range.
        if node.output[0] in wanted or node.op_type == "Relu":
            wanted.update(node.input)
            between.append(node)
    return between


def fence_pools(graph: GraphProto, chosen: Sequence[NodeProto]) -> None:
    """Put a Clip with no bounds after each float32 MaxPool that feeds a chosen node.

    onnxruntime would move the quantization above the pool, and onto a far slower kernel.
    """
    names, read = {node.name for node in chosen}, {node.input[0] for node in chosen}
    tape = Tape("fence/")
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "MaxPool" and node.name not in names and node.output[0] in read:
            result, node.output[0] = node.output[0], f"{node.output[0]}/unfenced"
            tape.add("Clip", node.output[:1], [result], f"{node.name}/fence")
            tape.insert_into(graph, index + 1)
