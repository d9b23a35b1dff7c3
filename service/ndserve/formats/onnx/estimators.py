"""Prepares the graph of a fitted estimator, and adds what it shows to its signature."""

from contextlib import suppress
from dataclasses import replace

from onnx import ModelProto

from ndserve.core.card import Signature
from ndserve.core.errors import quoted
from ndserve.transforms.estimators.classes import Scores, find_scores
from ndserve.transforms.estimators.doubles import mend_doubles
from ndserve.transforms.estimators.nodes import MALFORMED, Nodes
from ndserve.transforms.estimators.outputs import declare_shapes, remove_zip_maps, split_sequences
from ndserve.transforms.estimators.texts import keep_every_text, set_locales
from ndserve.transforms.estimators.uses import find_uses


class Estimator:
    """Making one edits the model, whose signature can then be read."""

    def __init__(self, model: ModelProto) -> None:
        self._zipped = remove_zip_maps(model)
        split_sequences(model)
        mend_doubles(model)
        declare_shapes(model)
        set_locales(model)
        keep_every_text(model)
        self._nodes = Nodes(model)
        self.ignored = [
            f"the output {quoted(name)}, since its ZipMap names no classes"
            for name, classes in self._zipped.items()
            if not classes
        ]

    def describe(self, signature: Signature) -> tuple[Signature, list[Scores]]:
        """Give the signature with its columns' uses, and the outputs that score classes."""
        inputs, scores = signature.inputs, []
        with suppress(*MALFORMED):
            uses = find_uses(inputs, self._nodes)
            inputs = tuple(replace(x, uses=uses[x.name]) for x in inputs)
        with suppress(*MALFORMED):
            scores = list(find_scores(signature.outputs, self._zipped, self._nodes))
        # A file may leave the width free. Two classes may have one score or two.
        widths = {x.output: len(x.classes) for x in scores if x.are_ranked and len(x.classes) > 2}
        outputs = tuple(
            replace(y, shape=(y.shape[0], widths[y.name])) if y.name in widths else y
            for y in signature.outputs
        )
        return replace(signature, inputs=inputs, outputs=outputs), scores
