"""Readies a float32 graph for the quantizer, and chooses the nodes that are to compute in int8."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, version_converter

from ndserve.core.errors import ModelError
from ndserve.core.source import LOOPING_OPERATORS
from ndserve.transforms.builder import Tape
from ndserve.transforms.graphs import get_opset, list_reads, pool_first, remove_weight_inputs

# These operators multiply by weights, which is where int8 saves time.
PRODUCTS = ("Conv", "Gemm", "MatMul")
# These operators work on int8, so a tensor need not go back to float32 between two products.
CARRIERS = tuple(
    """Add AveragePool Clip Concat Flatten GlobalAveragePool LeakyRelu MaxPool Relu Reshape Resize
    Transpose""".split()
)

_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# This opset is the first with a scale for each channel, and this file version came with it.
_OPSET, _IR_VERSION = 13, 7
_PICTURE_CHANNELS = 4


class QuantizedNodes(NamedTuple):
    nodes: list[NodeProto]
    # These count the graph's products, and those of them that were chosen.
    products: int
    chosen: int


def prepare_for_folding(model: ModelProto) -> ModelProto:
    if any(node.op_type in _QUANTIZING for node in model.graph.node):
        raise ModelError("this model is quantized already; start from its float32 source")
    # A weight that is also listed as an input could be overridden, so it would not be folded.
    remove_weight_inputs(model.graph)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    return version_converter.convert_version(model, _OPSET) if get_opset(model) < _OPSET else model


def prepare_for_quantizing(graph: GraphProto) -> QuantizedNodes:
    """Edit a folded graph in place, and return the nodes to quantize."""
    for number, node in enumerate(graph.node):
        # The quantizer goes by names, and a foreign graph need not have any.
        node.name = f"{node.name or node.op_type}#{number}"
    # In int8, a LeakyRelu is a pass of its own over each value.
    pool_first(graph, ["LeakyRelu"])
    _flatten_biases(graph)
    choice = _choose_nodes(graph)
    _fence_pools(graph, choice.nodes)
    return choice


def _flatten_biases(graph: GraphProto) -> None:
    """The quantizer fails on a bias of the shape [1, n], which skl2onnx writes."""
    biases = Counter(name for x in graph.node if x.op_type == "Gemm" for name in x.input[2:])
    reads = Counter(name for node in graph.node for name in list_reads(node))
    for tensor in graph.initializer:
        if biases[tensor.name] == reads[tensor.name] > 0 and tensor.dims[:-1] == [1]:
            del tensor.dims[0]


def _choose_nodes(graph: GraphProto) -> QuantizedNodes:
    weights = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    products = [
        node
        for node in graph.node
        if node.op_type in PRODUCTS
        and node.input[0] not in weights
        and node.input[1] in weights
        and len(weights[node.input[1]].dims) > 1
    ]
    inner = _drop_heads(graph, products)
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
    return QuantizedNodes([*chosen, *_find_carriers(graph, chosen)], len(products), len(chosen))


def _drop_heads(graph: GraphProto, products: list[NodeProto]) -> list[NodeProto]:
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


def _find_carriers(graph: GraphProto, products: list[NodeProto]) -> list[NodeProto]:
    """The carriers that only chosen products lead to, and that lead on to another."""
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


def _fence_pools(graph: GraphProto, chosen: Sequence[NodeProto]) -> None:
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
