"""The interface of an endpoint, which is one task in one protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ndserve.core.source import AllSent
from ndserve.runtime.engine import Engine
from ndserve.server.access import Headers
from ndserve.server.endpoints.queries import Query
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.sent import Sorted, sort_inputs
from ndserve.tasks.tables import Table
from ndserve.tasks.task import Task
from ndserve.tasks.texts import Texts

Q = TypeVar("Q", bound=Query)
# The task, and its inputs as arrays, or as files, texts or rows that are not yet read.
Decoded = tuple[Task[Any], Sorted]

# Beyond these sizes, decoding or encoding takes long enough to leave the event loop.
INLINE_TEXT, INLINE_BINARY = 1 << 16, 1 << 22
# A response of this size may sit in a buffer for as long as its caller takes to read it.
LARGE_RESPONSE = 1 << 18


class Response(NamedTuple):
    body: bytes
    media_type: str = ""
    headers: tuple[tuple[bytes, bytes], ...] = ()


class Endpoint(ABC, Generic[Q]):
    """Decodes one request and encodes its result. No method waits, or chooses a thread."""

    # Its label in the metrics, and over HTTP the last part of its path.
    route: ClassVar[str]
    task_type: ClassVar[type[Task[Any]]]
    query_type: ClassVar[type[Query]] = Query
    # Only an endpoint of `Predict` that reads no headers but `heads._CODEC_HEADERS` may set this.
    has_fast_path: ClassVar[bool] = False

    def __init__(self, engine: Engine, headers: Headers, query: Q) -> None:
        self.engine, self.headers, self.query = engine, headers, query
        # `decode` sets this if the body holds a deadline.
        self.timeout: float | None = None
        # `decode` sets these. Results below this size are encoded on the event loop.
        self.inline_bytes = 0
        # The response holds the outputs' bytes as they are, so a template can stand for it.
        self.copies_outputs = False
        # The answer says which of these were cut, or filtered.
        self.texts: Texts | None = None
        self._table: Table | None = None

    @property
    def marked_rows(self) -> dict[str, Sequence[int]]:
        if self._table and self._table.filtered:
            return {"filtered": self._table.filtered}
        return {"truncated": rows} if self.texts and (rows := self.texts.truncated) else {}

    @abstractmethod
    def decodes_quickly(self, body: Any) -> bool:
        """Tell whether `decode`, and checking the arrays that it gives, may stay on the loop."""

    @abstractmethod
    def decode(self, body: Any) -> Decoded: ...

    @abstractmethod
    def encode(self, result: Any) -> Response: ...

    def sort_inputs(self, sent: AllSent, **options: Any) -> Sorted:
        inputs = sort_inputs(self.engine, sent, **options)
        self.texts = inputs if isinstance(inputs, Texts) else None
        self._table = inputs if isinstance(inputs, Table) else None
        return inputs

    def describe_answer(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        engine = self.engine
        return {"model": engine.name, "version": engine.version, **fields, **self.marked_rows}

    def encodes_quickly(self, result: Any) -> bool:
        return sum([array.nbytes for array in result.values()]) < self.inline_bytes

    def estimate_bytes(self, inputs: Inputs) -> int:
        """Give the memory that the task will hold, if that is more than its run's arrays."""
        return 0
