"""Gives a model's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Prediction
from ndserve.processing.steps import apply_steps
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs, make_request
from ndserve.tasks.tables import Table
from ndserve.tasks.task import Task


@dataclass
class Predict(Task[Prediction]):
    # The outputs or layers to give. By default they are all the outputs.
    outputs: Sequence[str] | None = None
    state: Mapping[str, Any] | None = None
    _held_bytes: int = field(default=0, init=False)

    @property
    def can_take_turns(self) -> bool:
        return self.state is None

    @property
    def held_bytes(self) -> int:
        return self._held_bytes

    def list_text_outputs(self) -> Sequence[str]:
        names = self._list_needed() or self.engine.card.outputs
        return [*dict.fromkeys(names)] if self.state is None else ()

    def prepare(self, inputs: Inputs) -> RunRequest:
        return make_request(self.engine, inputs, self._list_needed(), self.state)

    def finish(self, prediction: Prediction) -> Prediction:
        if (card := self.engine.card).array_steps:
            apply_steps(card.outputs, prediction, may_add=False)
            for name in prediction.keys() - set(self.outputs or prediction):
                del prediction[name]
        return prediction

    def keep(self, result: Prediction, turns: int) -> Prediction:
        """An output lies in the model's arena, which other callers' runs need."""
        self._held_bytes = turns * sum(array.nbytes for array in result.values())
        return Prediction({name: array.copy() for name, array in result.items()})

    def join(self, results: Sequence[Prediction]) -> Prediction:
        for name in results[0]:
            first, *others = shapes = dict.fromkeys(result[name].shape for result in results)
            if others or first[:1] != (1,):
                raise InputError(
                    f"the files ran in turn, and the output {quoted(name)} has the shapes "
                    f"{quoted([list(x) for x in shapes])} and not one row; send one at a time"
                )
        return Prediction({name: np.concatenate([x[name] for x in results]) for name in results[0]})

    def add_filtered(self, result: Prediction, table: Table) -> Prediction:
        whole = Prediction({name: table.spread(name, y) for name, y in result.items()})
        whole.filtered = table.filtered
        return whole

    def _list_needed(self) -> Sequence[str] | None:
        """A step may read an output that nobody asked for."""
        card = self.engine.card
        return [*self.outputs, *card.outputs] if self.outputs and card.array_steps else self.outputs
