"""Writes QuantizeLinear and DequantizeLinear, which onnxruntime fuses with the nodes between."""

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from ndserve.core.source import Array
from ndserve.transforms.builder import Tape, Value
from ndserve.transforms.graphs import get_opset, list_reads, set_nodes
from ndserve.transforms.int8.products import Product
from ndserve.transforms.int8.weights import RoundedWeights


class Int8Editor:
    def __init__(self, model: ModelProto) -> None:
        self.graph = model.graph
        self.tape = Tape("int8/", get_opset(model))

    def read(self, name: str) -> Value:
        return Value(self.tape, name, TensorProto.FLOAT)

    def store(self, array: Array) -> Value:
        name = self.tape.make_name()
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return self.read(name)

    def round(self, x: Value, scale: float, zero: int) -> Value:
        """Pass a value through uint8, in which `zero` stands for 0."""
        levels = self.store(np.array(scale, np.float32)), self.store(np.array(zero, np.uint8))
        return x.apply("QuantizeLinear", *levels).apply("DequantizeLinear", *levels)

    def dequantize(self, integers: Array, scales: Array, axis: int = 0) -> Value:
        levels = self.store(scales), self.store(np.zeros(scales.shape, integers.dtype))
        return self.store(integers).apply("DequantizeLinear", *levels, axis=axis)

    def store_weights(self, product: Product, weights: RoundedWeights) -> Value:
        """A dense layer's are laid out as MatMul takes them."""
        if product.is_dense:
            return self.dequantize(weights.integers.T, weights.scales, axis=1)
        return self.dequantize(*weights)

    def rename(self, newest: Value, name: str) -> None:
        """Give the value that was added last this name, and so the place of any that had it."""
        node = self.tape.nodes[-1]
        assert node.output == [newest.name]
        node.output[0] = name

    def finish(self) -> None:
        """Put the new nodes into the graph, and drop what they replace."""
        graph = self.graph
        set_nodes(graph, [*graph.node, *self.tape.nodes])
        read = {name for node in graph.node for name in list_reads(node)}
        read.update(y.name for y in graph.output)
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.name not in read:
                del graph.initializer[index]
