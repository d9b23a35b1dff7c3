"""What every request leaves behind, in any protocol: its id, its metrics and its log line."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Callable
from typing import Any, cast

from ndserve.core.errors import NdserveError, StepError
from ndserve.server.access import Headers
from ndserve.server.repository.host import ModelHost

Fields = Callable[[], dict[str, Any]]

_CALLERS_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_LOGGED_PER_SECOND = 20

log = logging.getLogger("ndserve.requests")


class RequestLog:
    def __init__(self, host: ModelHost, logs_all: bool) -> None:
        self._repository, self.metrics = host.repository, host.metrics
        self.logs_all = logs_all
        self._id_format, self._counter = secrets.token_hex(6).encode() + b"-%x", itertools.count()
        self._second, self._logged = 0, 0

    def choose_id(self, headers: Headers) -> bytes:
        given = headers.get(b"x-request-id")
        if given is not None and _CALLERS_ID.fullmatch(given):
            return given
        return self._id_format % next(self._counter)

    def make_public(self, error: Exception, request_id: bytes) -> NdserveError:
        """Give the error as a caller may hear of it. A fault's details go only to the log."""
        shown = error
        if isinstance(error, StepError) or not isinstance(error, NdserveError):
            summary = error.args[0] if isinstance(error, StepError) else "an internal error"
            shown = NdserveError(f"{summary}; the server's log has the details")
            # Any caller can make a step fail, by sending a shape that it does not expect.
            if not isinstance(error, StepError) or self._may_log():
                fields = {"request_id": request_id.decode()}
                log.error("internal error", exc_info=error, extra={"fields": fields})
        # The traceback's frames hold the request's arrays, and through `error` one another.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        return cast(NdserveError, shown)

    def record(
        self,
        route: str,
        name: str,
        status: int,
        seconds: float,
        error: NdserveError | None,
        fields: Fields,
    ) -> None:
        # A caller's own text must not become a label.
        model = name if name in self._repository else ""
        self.metrics.count_requests(route, model, status, [seconds], is_fast=False)
        if error:
            self.metrics.count_error(model, error.reason)
        if self.logs_all or (error and self._may_log()):
            self.write(model, status, seconds, error, fields())

    def write(
        self,
        model: str,
        status: int,
        seconds: float,
        error: NdserveError | None,
        fields: dict[str, Any],
    ) -> None:
        fields |= {"model": model or None, "status": status, "seconds": round(seconds, 6)}
        fields["error"] = error and str(error)
        log.log(logging.WARNING if error else logging.INFO, "request", extra={"fields": fields})

    def _may_log(self) -> bool:
        """A flood of refusals must not fill the disk. The metrics count them all."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        return self._logged <= _LOGGED_PER_SECOND
