"""Orders documents by how well a cross-encoder finds that each answers a query."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError
from ndserve.core.results import Prediction, Relevance, Results
from ndserve.processing.classes import Sigmoid, rank_classes
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.predict import Predict
from ndserve.tasks.task import Task, check_count
from ndserve.tasks.texts import require_text


@dataclass
class Rerank(Task[Results[Relevance]]):
    """Its rows are pairs of the query and a document."""

    # By default, every document is given.
    top_n: int | None = None

    def __post_init__(self) -> None:
        card = self.engine.card
        require_text(self.engine, "rerank")
        if (name := find_relevance(card)) is None:
            instead = "classify" if card.activations else "embed or predict"
            raise InputError(
                card.refusals.get("rerank")
                or "rerank needs a cross-encoder, whose output is one logit for each pair, and "
                f"this model has none; use {instead}"
            )
        self._name, self._predict = name, Predict(self.engine, [name])
        if self.top_n is not None:
            check_count("top_n", self.top_n)

    def list_text_outputs(self) -> Sequence[str]:
        return self._predict.list_text_outputs()

    def prepare(self, inputs: Inputs) -> RunRequest:
        return self._predict.prepare(inputs)

    def finish(self, prediction: Prediction) -> Results[Relevance]:
        values = self._predict.finish(prediction)[self._name].astype(np.float64).ravel()
        is_probability = self.engine.card.activations.get(self._name) == "none"
        scores = (values if is_probability else Sigmoid().apply(values)).tolist()
        # Two large logits can have the same sigmoid.
        [order] = rank_classes(values[None], int(self.top_n or len(values))).tolist()
        return Results(Relevance(index, scores[index]) for index in order)


def find_relevance(card: Card) -> str | None:
    """Find the output of a model of text that has one value for each row."""
    if not card.text or "rerank" in card.refusals:
        return None
    shapes = {spec.name: spec.example_shape or spec.shape for spec in card.signature.outputs}
    names = [name for name, shape in shapes.items() if shape and shape[1:] in ((), (1,))]
    return "logits" if "logits" in names else names[0] if len(shapes) == len(names) == 1 else None
