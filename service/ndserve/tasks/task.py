"""The interface that every task has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from ndserve.core.card import FREE
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Prediction
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.files import Files, join_rows, needs_turns, read_inputs
from ndserve.tasks.inputs import Inputs

# Anyone may call what is "public". The others need a key if the server has keys. "explain" can
# also be switched off, and "admin" needs an admin key.
Permission = Literal["public", "caller", "explain", "admin"]
R = TypeVar("R")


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
    finishes_quickly: ClassVar[bool] = True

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

    def run(self, inputs: Any) -> R:
        """`inputs` is an array, one or several files, a dict of those, or `Inputs`."""
        task, sent = self, read_inputs(self.engine.card, inputs)
        if isinstance(sent, Files):
            task, sent = self.take_rows(sent.read_all())
        result: R | RunRequest = task.prepare(sent)
        while isinstance(result, RunRequest):
            result = task.finish(self.engine.run([result])[0])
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
