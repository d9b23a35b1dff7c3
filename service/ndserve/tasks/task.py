"""The interface that every task has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar, cast

import numpy as np

from ndserve.core.card import FREE
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Prediction
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.runtime.token_batches import make_feeds
from ndserve.tasks.files import Files, join_rows, needs_turns
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.sent import read_inputs
from ndserve.tasks.tables import Table
from ndserve.tasks.text_runs import TextRuns
from ndserve.tasks.texts import Texts

# Anyone may call what is "public". The others need a key if the server has keys. "explain" can
# also be switched off, and "admin" needs an admin key.
Permission = Literal["public", "caller", "explain", "admin"]
R = TypeVar("R")
# These many texts are sorted into runs, and their results finished, in microseconds.
FEW_TEXTS = 16


@dataclass
class Task(ABC, Generic[R]):
    """One request's work before and after the model runs. Its fields are the caller's options.

    Its methods never wait, and never run the model. `run` drives them in the calling thread, and a
    server's pipeline drives them around the model's queue.
    """

    permission: ClassVar[Permission] = "caller"
    # Whether its methods may compute for long, even on small inputs.
    is_slow: ClassVar[bool] = False
    # Whether `finish` takes only microseconds, and so may stay on an event loop.
    finishes_quickly = True
    # Whether it reads an output that has values for each word only at a sentence's last.
    reads_last_step: ClassVar[bool] = False

    engine: Engine

    @property
    def can_take_turns(self) -> bool:
        """Whether it may be done for one file after another, with `join` making one result."""
        return False

    @property
    def held_bytes(self) -> int:
        """The memory that the results of its turns will take together."""
        return 0

    @abstractmethod
    def prepare(self, inputs: Inputs) -> RunRequest:
        """Check the inputs and the options, and make the first run's request."""

    @abstractmethod
    def finish(self, prediction: Prediction) -> R | RunRequest:
        """Turn a run's outputs into the result, or ask for another run."""

    def keep(self, result: R, turns: int) -> R:
        """Make one turn's result fit to wait for `join`, or refuse a whole that passes a limit."""
        return result

    def join(self, results: Sequence[R]) -> R:
        raise NotImplementedError

    def take_rows(self, rows: Sequence[Inputs]) -> "tuple[Task[R], Inputs]":
        """Give the task to drive for the rows of some files, and the inputs to prepare."""
        if len(rows) > (limits := self.engine.limits).max_rows:
            raise limits.refuse("max_rows", f"the request has {len(rows)} files")
        spec = self.engine.card.main_spec
        if len(spec.shape) > 1 and spec.shape[0] not in (FREE, 1, len(rows)):
            raise InputError(
                f"got {len(rows)} file(s), but input {quoted(spec.name)} has a fixed batch of "
                f"{spec.shape[0]}; send that many, or export the model with a batch of 1"
            )
        if len(rows) > 1 and self.can_take_turns and needs_turns(self.engine, rows):
            return _InTurn(self.engine, self, list(rows[:0:-1])), rows[0]
        return self, join_rows(self.engine.card, rows)

    def list_text_outputs(self) -> Sequence[str]:
        """Name what `finish` reads, if texts may run by length and their outputs be joined."""
        return ()

    def take_texts(self, texts: Texts) -> "tuple[Task[R], Inputs]":
        """Do as `take_rows` does, for texts that have been tokenized."""
        if outputs := self.list_text_outputs():
            runs = TextRuns(texts, outputs, self.reads_last_step)
            return _ByLength(self.engine, self, runs), Inputs({})
        is_ragged = len({len(row.ids) for row in texts.tokens}) > 1
        if is_ragged and not self.engine.token_budget.paddable:
            raise InputError(
                "padding could change this model's answers, so send one text at a time"
            )
        return self, Inputs(make_feeds(self.engine.card, texts.tokens), False)

    def take_table(self, table: Table) -> "tuple[Task[R], Inputs]":
        """Do as `take_rows` does, for rows that come by column name."""
        inputs = table.read()
        if table.filtered and not self.can_take_turns:
            raise table.refuse_filtered()
        return _Filtered(self.engine, self, table) if table.filtered else self, inputs

    def add_filtered(self, result: R, table: Table) -> R:
        """Give each row that a filter dropped its place in the result."""
        raise table.refuse_filtered()

    def run(self, inputs: Any, prompt: str | None = None) -> R:
        """`inputs` is an array, files, texts, rows, a dict of those, or one of `Sorted`."""
        sent = read_inputs(self.engine, inputs, prompt)
        if isinstance(sent, Texts):
            sent.tokenize_all()
            task, arrays = self.take_texts(sent)
        elif isinstance(sent, Table):
            task, arrays = self.take_table(sent)
        else:
            task, arrays = (
                self.take_rows(sent.read_all()) if isinstance(sent, Files) else (self, sent)
            )
        result: R | RunRequest = task.prepare(arrays)
        while isinstance(result, RunRequest):
            result = task.finish(self.engine.run([result])[0])
        if isinstance(sent, Texts) and hasattr(result, "truncated"):
            result.truncated = sent.truncated
        return result


@dataclass
class _InTurn(Task[R]):
    """Does a task for each of several rows that cannot share a run."""

    finishes_quickly = False

    task: Task[R]
    # The next row is the last.
    waiting: list[Inputs]
    results: list[R] = field(default_factory=list)

    @property
    def held_bytes(self) -> int:
        return self.task.held_bytes

    def prepare(self, inputs: Inputs) -> RunRequest:
        return self.task.prepare(inputs)

    def finish(self, prediction: Prediction) -> R | RunRequest:
        result = self.task.finish(prediction)
        if isinstance(result, RunRequest):
            return result
        self.results.append(self.task.keep(result, len(self.results) + 1 + len(self.waiting)))
        return self.prepare(self.waiting.pop()) if self.waiting else self.task.join(self.results)


@dataclass
class _ByLength(Task[R]):
    """Runs texts a few at a time, and lets a task finish the outputs of all."""

    task: Task[R]
    runs: TextRuns

    @property
    def held_bytes(self) -> int:
        return self.runs.held_bytes

    def prepare(self, inputs: Inputs) -> RunRequest:
        request = self.runs.make_request()
        # An output that padding changes may have a large vector for each token.
        is_small = request.tokens is not None and request.tokens.may_pad
        is_brief = self.runs.runs_left > 1 or self.runs.rows <= FEW_TEXTS
        self.finishes_quickly = is_small and is_brief
        return request

    def finish(self, prediction: Prediction) -> R | RunRequest:
        self.runs.take(prediction)
        return (
            self.prepare(Inputs({})) if self.runs.runs_left else self.task.finish(self.runs.join())
        )


@dataclass
class _Filtered(Task[R]):
    """Does a task for the rows that a filter kept."""

    finishes_quickly = False

    task: Task[R]
    table: Table

    def prepare(self, inputs: Inputs) -> RunRequest:
        return self.task.prepare(inputs)

    def finish(self, prediction: Prediction) -> R | RunRequest:
        return self.task.add_filtered(cast(R, self.task.finish(prediction)), self.table)


def check_count(name: str, value: object) -> None:
    if not (isinstance(value, int | np.integer) and value > 0):
        raise InputError(f"{name} is {quoted(value)}; expected a positive whole number")
