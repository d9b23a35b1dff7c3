"""The graph that the rewrites edit in turn, and what they may ask about it."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, shape_inference

from ndserve.core.card import FREE, Shape
from ndserve.core.source import Array
from ndserve.transforms.builder import Scope, Tape, read_scope
from ndserve.transforms.graphs import RANDOM, find_ancestors, get_opset, list_reads, strip_claims
from ndserve.transforms.shapes import ShapeInference

# onnxruntime computes a node once, at load, if its inputs are constant and it is none of these.
_NEVER_FOLDED = (*RANDOM, "DequantizeLinear", "Dropout")


@dataclass
class GraphDraft:
    model: ModelProto
    weights: Mapping[str, Array]
    # These shapes of the inputs decide whether a rewrite pays, and never whether it is right.
    usual_shapes: Mapping[str, Shape]
    # The weights of the rewritten graph take this much more than the owner's.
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
