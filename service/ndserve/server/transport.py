"""The interface between the pipeline and the ways in which a request can arrive."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ndserve.core.errors import NdserveError
from ndserve.server.access import Headers
from ndserve.server.endpoints.endpoint import Response
from ndserve.server.endpoints.queries import Query

Reserve = Callable[[int], object]


class Transport(ABC):
    """Moves one request's bytes in and its response's bytes out."""

    headers: Headers
    request_id: bytes
    # The request's labels in the metrics. `read_query` has set the model by the time it returns.
    route: str
    model = ""
    # Its HTTP status, once the response has started.
    status = 0
    # The pipeline leaves any failure here, for the transport to send.
    error: NdserveError | None = None
    content_encoding = ""

    @abstractmethod
    async def read_query(self, kind: type[Query]) -> Query:
        """Find out which model and version are wanted, and the request's options."""

    @abstractmethod
    async def receive(self, reserve: Reserve) -> Any:
        """Give the body. `reserve` is told its size so far, and may refuse it."""

    @abstractmethod
    async def wait_for_disconnect(self) -> None: ...

    @abstractmethod
    async def send(self, response: Response, reserve: Reserve) -> None:
        """`reserve` is told the size of a response that a slow caller may leave in a buffer."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Give the fields of its log line."""

    def explain(self, error: Exception) -> Exception:
        """Add what only the transport knows of an error's cause."""
        return error
