"""Prepares the graph of a fitted estimator, and adds what it shows to its signature."""

from contextlib import suppress
from dataclasses import replace

from onnx import ModelProto

from ndserve.core.card import Signature
from ndserve.core.errors import quoted
from ndserve.transforms.estimators.classes import Scores, find_scores
from ndserve.transforms.estimators.nodes import MALFORMED, Nodes
from ndserve.transforms.estimators.outputs import declare_shapes, remove_zip_maps
from ndserve.transforms.estimators.texts import keep_every_text, set_locales
from ndserve.transforms.estimators.uses import find_uses


class Estimator:
    """Making one edits the model, whose signature can then be read."""

    def __init__(self, model: ModelProto) -> None:
        self._zipped = remove_zip_maps(model)
        declare_shapes(model)
        set_locales(model)
        keep_every_text(model)
        self._nodes = Nodes(model)
        self.ignored = [
            f"the output {quoted(name)}, since its ZipMap names no classes"
            for name, classes in self._zipped.items()
            if not classes
        ]

    def add_uses(self, signature: Signature) -> Signature:
        with suppress(*MALFORMED):
            uses = find_uses(signature.inputs, self._nodes)
            inputs = tuple(replace(x, uses=uses[x.name]) for x in signature.inputs)
            return replace(signature, inputs=inputs)
        return signature

    def list_scores(self, signature: Signature) -> list[Scores]:
        with suppress(*MALFORMED):
            return list(find_scores(signature.outputs, self._zipped, self._nodes))
        return []
