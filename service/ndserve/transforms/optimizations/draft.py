"""The graph that the rewrites edit in turn, and what they may ask about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, shape_inference

from ndserve.core.card import FREE, Shape
from ndserve.core.source import Array
from ndserve.transforms.builder import Scope, Tape, Value, read_scope
from ndserve.transforms.graphs import (
    RANDOM,
    find_ancestors,
    get_opset,
    list_reads,
    read_values,
    set_location,
    strip_claims,
)
from ndserve.transforms.shapes import ShapeInference

# onnxruntime computes a node once, at load, if its inputs are constant and it is none of these.
_NEVER_FOLDED = (*RANDOM, "DequantizeLinear", "Dropout")


@dataclass
class GraphDraft:
    model: ModelProto
    weights: Mapping[str, Array]
    # These shapes of the inputs decide whether a rewrite pays, and never whether it is right.
    usual_shapes: Mapping[str, Shape]
    # The weights of the rewritten graph may take, and do take, this much more than the owner's.
    most_added_bytes: int
    added_bytes: int = 0

    @property
    def graph(self) -> GraphProto:
        return self.model.graph

    @property
    def opset(self) -> int:
        return get_opset(self.model)

    def make_tape(self, owner: str) -> Tape:
        return Tape(f"{owner}/optimized/", self.opset)

    def sort_nodes(self) -> list[NodeProto]:
        return find_ancestors((y.name for y in self.graph.output), self.graph.node)

    def find_constants(self) -> set[str]:
        """The weights, and what onnxruntime computes of them at load."""
        constants = {x.name for x in self.graph.initializer} - {x.name for x in self.graph.input}
        for node in self.sort_nodes():
            may_fold = not node.op_type.startswith(_NEVER_FOLDED)
            if may_fold and constants.issuperset(list_reads(node)):
                constants.update(node.output)
        return constants

    def evaluate(self, constants: Sequence[str]) -> list[Array]:
        """Compute some of the values that `find_constants` names."""
        from onnx.reference import ReferenceEvaluator

        nodes = find_ancestors(constants, self.graph.node)
        reads = {*constants, *(name for node in nodes for name in list_reads(node))}
        stored = (x for x in self.graph.initializer if x.name in reads)
        feeds = {x.name: read_values(x, self.weights) for x in stored}
        try:
            with np.errstate(all="ignore"):
                evaluator = ReferenceEvaluator(GraphProto(node=nodes), opsets={"": self.opset})
                return list(map(np.asarray, evaluator.run(list(constants), feeds)))
        except Exception as error:
            raise ValueError(f"a weight cannot be computed: {error}") from None

    def add_weight(self, tape: Tape, array: Array) -> Value:
        """The array is float32, and stays outside the graph."""
        name, location = tape.make_name(), f"rewritten{len(self.weights)}"
        self.weights = {**self.weights, location: array}
        tensor = self.graph.initializer.add(
            name=name, data_type=TensorProto.FLOAT, dims=array.shape
        )
        set_location(tensor, location)
        return Value(tape, name, TensorProto.FLOAT, array.shape)

    def drop_unread_weights(self) -> None:
        graph = self.graph
        reads = {name for node in graph.node for name in list_reads(node)}
        reads.update(value.name for value in (*graph.input, *graph.output))
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.external_data and tensor.name not in reads:
                del graph.initializer[index]
        kept = {entry.value for tensor in graph.initializer for entry in tensor.external_data}
        self.weights = {key: array for key, array in self.weights.items() if key in kept}

    def infer_values(self, tape: Tape) -> Scope:
        """Give each value with the rank and the sizes that it has in every run."""
        inferred = shape_inference.infer_shapes(strip_claims(self.model), data_prop=True)
        return read_scope(inferred.graph, tape, {})

    def infer_usual_shapes(self, free_size: int) -> dict[str, Shape]:
        inference = ShapeInference(self.model, self.sort_nodes(), self.weights)
        inputs = {
            name: tuple(free_size if size == FREE else size for size in shape)
            for name, shape in self.usual_shapes.items()
        }
        return inference.infer(inputs)[0]
