"""An int8 export as a graph source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, listed
from ndserve.core.source import Graph, GraphSource, Variant
from ndserve.formats.onnx.source import OnnxSource


class Int8Source(OnnxSource):
    """Runs the file's own graph. `layers`, which need no weights, say what inputs it takes."""

    def __init__(
        self,
        model: ModelProto,
        path: Path,
        input_shapes: Mapping[str, Shape],
        layers: GraphSource | None,
    ) -> None:
        super().__init__(model, path, input_shapes)
        self._layers = layers
        if layers:
            stated = layers.signature
            self.signature = replace(stated, inputs=stated.required_inputs, alternatives=())
            self.activations, self.private = layers.activations, layers.private
        self.signature = replace(self.signature, finite_only=True)

    def graph(self, variant: Variant) -> Graph:
        if variant != Variant(empty=variant.empty, cuda=variant.cuda):
            raise InputError(f"an int8 export {_lacks(variant)}; use its float32 source for that")
        graph = super().graph(variant)
        return replace(graph, check=self._layers.graph(variant).check) if self._layers else graph


def _lacks(variant: Variant) -> str:
    if variant.backward:
        return "has no gradients"
    if variant.masks:
        return "takes no masks"
    if variant.stateful:
        return "takes no state"
    return f"gives no inner layers, such as {listed(variant.activations)}"
