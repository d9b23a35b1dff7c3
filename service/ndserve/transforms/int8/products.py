"""Finds the convolutions and dense layers of a graph, and chooses those that are to be int8."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from ndserve.core.errors import ModelError
from ndserve.core.source import LOOPING_OPERATORS, Array
from ndserve.transforms.graphs import get_operator, read_attributes

_PICTURE_CHANNELS = 4
# What one of these follows is no head. An older export spells a normalization out, around a Sqrt.
_OTHER_LAYERS = (*LOOPING_OPERATORS, "LayerNormalization", "RMSNormalization", "Sqrt")


@dataclass(eq=False)
class Product:
    """A node that multiplies its first input by weights, which is where int8 saves time."""

    node: NodeProto
    # The axes are the outputs, the inputs of one group, and then a convolution's window.
    weights: Array
    bias: Array | None

    @property
    def is_dense(self) -> bool:
        return self.node.op_type != "Conv"

    @property
    def input(self) -> str:
        return self.node.input[0]

    @property
    def groups(self) -> int:
        return int(read_attributes(self.node).get("group", 1))


def find_products(graph: GraphProto) -> list[Product]:
    stored = {x.name: x for x in graph.initializer if x.data_type == TensorProto.FLOAT}
    return [product for node in graph.node if (product := _read_product(node, stored))]


def _read_product(node: NodeProto, stored: Mapping[str, TensorProto]) -> Product | None:
    operator, names = get_operator(node), [name for name in node.input[1:] if name]
    if operator not in ("Conv", "Gemm", "MatMul") or node.input[0] in stored:
        return None
    if not all(name in stored for name in names):
        return None
    weights, *biases = (numpy_helper.to_array(stored[name]) for name in names)
    if operator == "Conv":
        return Product(node, weights, biases[0] if biases else None)
    attributes = read_attributes(node)
    if weights.ndim != 2 or attributes.get("transA") or any(x.shape[:-1] > (1,) for x in biases):
        return None
    weights = attributes.get("alpha", 1) * (weights if attributes.get("transB") else weights.T)
    bias = attributes.get("beta", 1) * np.resize(biases[0], len(weights)) if biases else None
    return Product(node, weights, bias)


def group_by_input(products: Iterable[Product]) -> list[list[Product]]:
    """A convolution and a dense layer take their channels from different axes, and so are apart."""
    groups = defaultdict(list)
    for product in products:
        groups[product.input, product.is_dense].append(product)
    return list(groups.values())


def choose_products(graph: GraphProto, products: list[Product]) -> list[Product]:
    inner = _drop_heads(graph, products)
    # A convolution over so few channels gains little in int8, and the picture keeps its detail.
    chosen = [x for x in inner if x.is_dense or x.weights.shape[1] * x.groups > _PICTURE_CHANNELS]
    if any(node.op_type in LOOPING_OPERATORS for node in graph.node) and not chosen:
        raise ModelError(
            "there is nothing to quantize: recurrent layers stay float32, as does the last layer"
        )
    if not products:
        raise ModelError(
            "there is nothing to quantize: the model has no convolution or dense layer "
            "with float32 weights"
        )
    return chosen or inner or products


def _drop_heads(graph: GraphProto, products: list[Product]) -> list[Product]:
    """An error in a head goes straight into a score, or through an exponential into a box."""
    layers = {product.node.output[0] for product in products if not _takes_mean(product)}
    feeding: set[str] = set()
    for node in reversed(graph.node):
        is_layer = node.op_type in _OTHER_LAYERS or node.output[0] in layers
        if is_layer or not feeding.isdisjoint(node.output):
            feeding.update(filter(None, node.input))
    return [product for product in products if product.node.output[0] in feeding]


def _takes_mean(product: Product) -> bool:
    """YOLOs find a box's side as the mean over bins 0, 1, 2... (DFL), which is not a layer."""
    weights = product.weights
    return len(weights) == 1 and np.array_equal(weights.ravel(), np.arange(weights.size))
