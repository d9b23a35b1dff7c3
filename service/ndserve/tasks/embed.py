"""Gives a vector for each text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Embeddings, Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs, make_request
from ndserve.tasks.task import Task, check_count
from ndserve.tasks.texts import require_text

# A vector of a float16 graph is this near to length 1 when it was scaled to it.
_ROUNDING = 2e-3


@dataclass
class Embed(Task[Embeddings]):
    # Only these many of each vector's first values are wanted.
    dimensions: int | None = None

    def __post_init__(self) -> None:
        if (embedding := require_text(self.engine, "embed").embedding) is None:
            raise InputError(self.engine.card.refusals["embed"])
        self._name = embedding.name
        if self.dimensions is not None:
            check_count("dimensions", self.dimensions)

    def list_text_outputs(self) -> Sequence[str]:
        return (self._name,)

    def prepare(self, inputs: Inputs) -> RunRequest:
        return make_request(self.engine, inputs, [self._name])

    def finish(self, prediction: Prediction) -> Embeddings:
        vectors = prediction[self._name]
        if self.dimensions and self.dimensions > vectors.shape[1]:
            raise InputError(
                f"dimensions is {quoted(self.dimensions)}, but this model's vectors have only "
                f"{vectors.shape[1]}"
            )
        if self.dimensions and self.dimensions < vectors.shape[1]:
            # A graph may scale its vectors itself, so only their length tells whether it does.
            was_unit = np.abs(np.linalg.norm(vectors, axis=1, keepdims=True) - 1) < _ROUNDING
            vectors = vectors[:, : self.dimensions].copy()
            norms = np.linalg.norm(vectors, axis=1, keepdims=True)
            np.divide(vectors, norms, out=vectors, where=was_unit & (norms > 0))
        return vectors.view(Embeddings)
