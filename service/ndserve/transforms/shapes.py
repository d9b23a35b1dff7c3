"""Works out a graph's shapes for one size of input, without running it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ndserve.core.card import Shape
from ndserve.core.source import Array
from ndserve.transforms.graphs import POOLS, get_opset, is_small, read_attributes, read_values

# Arithmetic on shapes has no more values than this.
_SMALL = 64
# Before this opset, ONNX counts a last window that starts in the padding, and onnxruntime does not.
_POOLS_OPSET = 22


class ShapeInference:
    """Keeps a graph's nodes in order, its integers and small constants, and no other weights."""

    def __init__(
        self, model: ModelProto, nodes: Sequence[NodeProto], weights: Mapping[str, Array]
    ) -> None:
        # The nodes are copied, since a part of a message would keep all of it in memory.
        self.nodes = GraphProto(node=nodes).node
        self._opset = get_opset(model)
        self._dtypes = {x.name: x.type.tensor_type.elem_type for x in model.graph.input}
        self._types: dict[str, TypeProto] = {}
        self._constants: dict[str, Array] = {}
        for x in model.graph.initializer:
            self._types[x.name] = helper.make_tensor_type_proto(x.data_type, x.dims)
            if x.data_type == TensorProto.INT64 or is_small(x, _SMALL):
                self._constants[x.name] = read_values(x, weights)

    def infer(self, inputs: Mapping[str, Shape]) -> tuple[dict[str, Shape], dict[str, Array]]:
        """Give the shapes that can be told, and the values of constants and shape arithmetic.

        ONNX's own inference of a whole graph gives up at a size that the graph computes.
        """
        types, values = dict(self._types), dict(self._constants)
        for name in inputs.keys() & self._dtypes.keys():
            types[name] = helper.make_tensor_type_proto(self._dtypes[name], inputs[name])
        for node in self.nodes:
            # What follows an operator that ONNX does not know, or cannot infer, stays unknown.
            with suppress(Exception):
                self._infer_node(node, types, values)
        shapes = {name: shape for name, kind in types.items() if (shape := _read_shape(kind))}
        return shapes, values

    def _infer_node(
        self, node: NodeProto, types: dict[str, TypeProto], values: dict[str, Array]
    ) -> None:
        from onnx.reference import ReferenceEvaluator

        names = [name for name in node.input if name]
        opset = max(self._opset, _POOLS_OPSET) if node.op_type in POOLS else self._opset
        known = {x: values[x] for x in names if x in values and values[x].size <= _SMALL}
        types |= onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset, node.domain),
            node,
            {name: types[name] for name in names},
            {name: numpy_helper.from_array(array) for name, array in known.items()},
            opset_imports=[helper.make_opsetid("", self._opset)],
        )
        if node.op_type in ("Resize", "Upsample"):
            self._correct_resize(node, types, values)
        if node.op_type == "Shape" and (shape := _read_shape(types[names[0]])):
            known = {names[0]: np.broadcast_to(0, shape)}
        fits = all(math.prod(_read_shape(types[name]) or ()) <= _SMALL for name in node.output)
        if fits and known.keys() == set(names):
            results = ReferenceEvaluator(node, opsets={"": self._opset}).run(None, known)
            values.update(zip(node.output, map(np.asarray, results), strict=True))

    def _correct_resize(
        self, node: NodeProto, types: Mapping[str, TypeProto], values: Mapping[str, Array]
    ) -> None:
        """onnxruntime multiplies in float32, so 200 * 0.7 gives 140 where ONNX infers 139."""
        attributes, index = read_attributes(node), 1 if self._opset < 11 else 2
        name = "".join(node.input[index : index + 1])
        scales = values.get(name, attributes.get("scales", ()))
        old, new = (types[x].tensor_type.shape.dim for x in (node.input[0], node.output[0]))
        for axis, scale in zip(attributes.get("axes", range(len(old))), scales, strict=False):
            if old[axis].HasField("dim_value"):
                new[axis].dim_value = int(np.float32(old[axis].dim_value) * np.float32(scale))


def _read_shape(kind: TypeProto) -> Shape | None:
    dims = kind.tensor_type.shape.dim
    return tuple(x.dim_value for x in dims) if all(x.HasField("dim_value") for x in dims) else None
