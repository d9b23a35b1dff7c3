"""The interface that every task has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from ndserve.core.results import Prediction
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs, read_inputs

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

    @abstractmethod
    def prepare(self, inputs: Inputs) -> RunRequest:
        """Check the inputs and the options, and make the first run's request."""

    @abstractmethod
    def finish(self, prediction: Prediction) -> R | RunRequest:
        """Turn a run's outputs into the result, or ask for another run."""

    def run(self, inputs: Any) -> R:
        """`inputs` is an array, a dict of arrays, the bytes of a file, or `Inputs`."""
        result: R | RunRequest = self.prepare(read_inputs(self.engine.card, inputs))
        while isinstance(result, RunRequest):
            result = self.finish(self.engine.run([result])[0])
        return result
