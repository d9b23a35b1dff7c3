"""What every request leaves behind, in any protocol: its id, its metrics and its log line."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Callable
from typing import Any

from ndserve.core.errors import NdserveError
from ndserve.server.repository.host import Service

_CALLERS_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_LOGGED_PER_SECOND = 20

log = logging.getLogger("ndserve.requests")


class Ledger:
    def __init__(self, service: Service, access_log: bool) -> None:
        self._repository, self._metrics = service.repository, service.metrics
        self.logs_all = access_log
        self._id_format, self._counter = secrets.token_hex(6).encode() + b"-%x", itertools.count()
        self._second, self._logged = 0, 0

    def request_id(self, given: bytes | None) -> bytes:
        if given is not None and _CALLERS_ID.fullmatch(given):
            return given
        return self._id_format % next(self._counter)

    def explained(self, error: BaseException, request_id: bytes) -> NdserveError:
        """As a caller may hear of it."""
        if isinstance(error, NdserveError):
            # The traceback's frames hold the request's body, and through `error` one another.
            error.__context__ = None
            return error.with_traceback(None)
        fields = {"request_id": request_id.decode()}
        log.error("internal error", exc_info=error, extra={"fields": fields})
        return NdserveError("an internal error; the server's log has the details")

    def record(
        self,
        route: str,
        name: str,
        status: int,
        seconds: float,
        error: NdserveError | None,
        details: Callable[[], dict[str, Any]],
    ) -> None:
        model = name if name in self._repository else ""
        self._metrics.count_requests(route, model, status, [seconds])
        if error:
            self._metrics.count_error(model, error.reason)
        if self.logs_all or (error and self._may_log()):
            self.log(model, status, seconds, error, details())

    def count_answers(self, route: str, model: str, seconds: list[float]) -> None:
        self._metrics.count_requests(route, model, 200, seconds)
        self._metrics.fast_path_requests.labels(model).inc(len(seconds))

    def log(
        self,
        model: str,
        status: int,
        seconds: float,
        error: NdserveError | None,
        details: dict[str, Any],
    ) -> None:
        fields = details | {
            "model": model or None,
            "status": status,
            "seconds": round(seconds, 6),
            "error": error and str(error),
        }
        log.log(logging.WARNING if error else logging.INFO, "request", extra={"fields": fields})

    def _may_log(self) -> bool:
        """A flood of refusals must not fill the disk. The metrics count them all."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        return self._logged <= _LOGGED_PER_SECOND
