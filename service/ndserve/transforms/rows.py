"""Decides whether a foreign graph keeps its rows apart, so that requests may share a batch.

Each value is either constant or has the batch on axis 0. An operator that is not known to keep
it so ends the analysis with a no: running samples would prove nothing.
"""

import math
from collections.abc import Callable
from typing import Any

from onnx import ModelProto, NodeProto, helper, numpy_helper, shape_inference

from ndserve.core.card import FREE
from ndserve.transforms import graphs

_FIRST_INPUT_ONLY = """
    Abs Acos Asin Atan AveragePool Cast Ceil Celu Clip Conv ConvInteger ConvTranspose Cos Cosh
    DepthToSpace Elu Erf Exp Floor Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool HardSigmoid
    HardSwish Identity InstanceNormalization IsInf IsNaN LRN LeakyRelu Log LpPool MaxPool Mish Neg
    Not QLinearConv Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign SpaceToDepth
    Sqrt Tan Tanh ThresholdedRelu
""".split()
_BROADCASTING = """
    Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or PRelu Pow Sub
    Sum Where Xor
""".split()
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def has_independent_rows(model: ModelProto) -> bool:
    return _Analysis(model).run()


class _Analysis:
    def __init__(self, model: ModelProto) -> None:
        stripped = graphs.strip_weights(model.graph)
        light = helper.make_model(stripped, opset_imports=model.opset_import)
        light.ir_version = model.ir_version
        self._graph = graph = shape_inference.infer_shapes(light).graph
        values = (*graph.input, *graph.value_info, *graph.output)
        self._shapes = {
            x.name: shape for x in values if (shape := graphs.read_shape(x.type)) is not None
        }
        self._shapes |= {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
        self._values = {tensor.name: tensor for tensor in graph.initializer}
        self._values |= {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value"
        }
        weights = {tensor.name for tensor in model.graph.initializer}
        self._rows = {value.name for value in graph.input} - weights

    def run(self) -> bool:
        if any(self._shapes.get(name, ())[:1] != (FREE,) for name in self._rows):
            return False
        for node in self._graph.node:
            if graphs.get_subgraphs(node) or node.op_type.startswith(_RANDOM):
                return False
            if self._rows.isdisjoint(node.input):
                continue
            if not self._keeps_rows(node):
                return False
            # A second output, such as MaxPool's indices, can count across the batch.
            if len(node.output) > 1 and node.op_type not in ("Split", "TopK"):
                return False
            self._rows.update(node.output)
        return self._rows.issuperset(value.name for value in self._graph.output)

    def _keeps_rows(self, node: NodeProto) -> bool:
        op, first = graphs.get_operator(node), node.input[0]
        given = graphs.read_attributes(node)
        rank = len(self._shapes.get(first, ()))

        def spares_batch(axes: list[int] | None, rank: int = rank) -> bool:
            return bool(axes) and all(axis > 0 or -rank < axis < 0 for axis in axes or ())

        def read(index: int, attribute: str) -> Any:
            name = node.input[index] if index < len(node.input) else ""
            if name in self._values and self._values[name].ByteSize() < 1024:
                return numpy_helper.to_array(self._values[name]).ravel().tolist()
            return given.get(attribute)

        if op in _BROADCASTING:
            return self._broadcasts(list(node.input), node.output[0])
        if op == "Concat":
            return self._rows.issuperset(node.input) and spares_batch([given["axis"]])
        if op == "Gather" and first not in self._rows:
            return bool(given.get("axis", 0) == 0)
        if first not in self._rows or not self._rows.isdisjoint(node.input[1:]):
            return False
        rules: dict[str, Callable[[], Any]] = {
            "Gemm": lambda: (
                not given.get("transA") and self._broadcasts(node.input[2:], node.output[0])
            ),
            "MatMul": lambda: rank >= 2 and len(self._shapes.get(node.input[1], ())) in (1, 2),
            "BatchNormalization": lambda: not given.get("training_mode"),
            "Dropout": lambda: len(node.input) < 3,
            "Flatten": lambda: given.get("axis", 1) == 1,
            "Transpose": lambda: given.get("perm", [1])[0] == 0,
            "Reshape": lambda: self._reshapes_rows(first, read(1, "shape"), given),
            "Squeeze": lambda: spares_batch(read(1, "axes")),
            "Unsqueeze": lambda: spares_batch(read(1, "axes"), rank + 1),
            "Slice": lambda: spares_batch(read(3, "axes")),
            "Pad": lambda: len(node.input) < 4 and _spares_first(read(1, "pads")),
            "Resize": lambda: "axes" not in given and (read(2, "") or [0])[0] == 1,
            **dict.fromkeys(
                ("QuantizeLinear", "DequantizeLinear"),
                lambda: given.get("axis", 1) != 0 and not given.get("block_size"),
            ),
            **dict.fromkeys(
                ("Softmax", "LogSoftmax", "LayerNormalization", "LpNormalization", "TopK"),
                lambda: spares_batch([given.get("axis", -1)]),
            ),
            **dict.fromkeys(
                ("Gather", "Split", "ArgMax", "ArgMin"),
                lambda: spares_batch([given.get("axis", 0)]),
            ),
            **{f"Reduce{name}": lambda: spares_batch(read(1, "axes")) for name in _REDUCTIONS},
        }
        return op in _FIRST_INPUT_ONLY or (op in rules and bool(rules[op]()))

    def _broadcasts(self, inputs: list[str], output: str) -> bool:
        """Rows must line up with the result's axis 0, and constants must not vary along it."""
        if any(name not in self._shapes for name in (output, *filter(None, inputs))):
            return False
        rank = len(self._shapes[output])
        return all(
            len(shape) == rank if name in self._rows else len(shape) < rank or shape[0] == 1
            for name in filter(None, inputs)
            for shape in [self._shapes[name]]
        )

    def _reshapes_rows(self, name: str, target: list[int] | None, given: dict[str, Any]) -> bool:
        if not target or given.get("allowzero"):
            return False
        row = [max(size, 0) for size in self._shapes.get(name, (0, 0))[1:]]
        same_row = min(target[1:], default=1) > 0 and math.prod(target[1:]) == math.prod(row)
        return target[0] == 0 or (target[0] == -1 and same_row)


def _spares_first(pads: list[int] | None) -> bool:
    return pads is not None and len(pads) > 0 and pads[0] == pads[len(pads) // 2] == 0
