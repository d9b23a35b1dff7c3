"""One call's tries, deadline and errors. The clients only send and sleep as they are told."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Generic

import httpx
import msgspec

from ndserve.client._requests import MSGPACK, ApiRequest, T
from ndserve.core import errors
from ndserve.core.errors import DeadlineMissed, InputError, NdserveError, Unreachable, quoted

_Http = httpx.Client | httpx.AsyncClient

_BY_STATUS: dict[int, type[NdserveError]] = {
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    408: errors.SlowClient,
    409: errors.StateConflict,
    413: errors.TooLarge,
    415: errors.UnsupportedMedia,
    431: errors.TooLarge,
    503: errors.Unavailable,
    504: DeadlineMissed,
}
_DROPPED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
# Callers who were refused together must not all come back together.
_JITTER = 0.25


class Attempts(Generic[T]):
    """Send the request of each `attempt` after `pause` seconds, until there is an answer."""

    result: T

    def __init__(self, request: ApiRequest[T], http: _Http, timeout: float, retries: int) -> None:
        self.done = False
        self.pause = 0.0
        self._request, self._http, self._timeout = request, http, timeout
        self._deadline = time.monotonic() + timeout
        self._retries = retries if request.may_retry else 0
        self._backoff = _FIRST_PAUSE
        self._may_reconnect = True
        self._server = http.base_url.copy_with(userinfo=b"")

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def attempt(self) -> Iterator[httpx.Request]:
        """Yield the request to send. This is the one place where httpx's errors become ours."""
        try:
            yield self._build()
        except (httpx.TimeoutException, TimeoutError) as error:
            raise DeadlineMissed(
                f"{self._server} gave no answer within the timeout of {self._timeout:g} s"
            ) from error
        except httpx.RequestError as error:
            # A kept connection may close just as it is reused. No call changes the server, so
            # it is safe to repeat; but only once, in case this request is what ended a worker.
            if not (isinstance(error, _DROPPED) and self._may_reconnect):
                problem = str(error) or type(error).__name__
                raise Unreachable(f"no answer from {self._server}: {problem}") from error
            self._may_reconnect, self.pause = False, 0.0

    def receive(self, response: httpx.Response) -> None:
        if response.is_success:
            self.result, self.done = self._read(response), True
            return
        if response.status_code == 503 and self._retries > 0:
            asked = _read_retry_after(response)
            self.pause = self._backoff if asked is None else asked
            self.pause *= random.uniform(1, 1 + _JITTER)
            self._retries -= 1
            self._backoff = min(2 * self._backoff, _LONGEST_PAUSE)
            if self.pause < self.seconds_left:
                return
        raise _make_error(response)

    def _build(self) -> httpx.Request:
        request, left = self._request, self.seconds_left
        if left <= 0:
            raise TimeoutError
        query = {key: value for key, value in request.query.items() if value is not None}
        if request.body is None:
            return self._http.build_request("GET", request.path, params=query, timeout=left)
        return self._http.build_request(
            "POST",
            request.path,
            # The timeout lets the server refuse at once what it could not answer in time.
            params=query | {"timeout": f"{left:.3g}"},
            content=request.body,
            headers={"Content-Type": request.content_type},
            timeout=left,
        )

    def _read(self, response: httpx.Response) -> T:
        packed = response.headers.get("Content-Type", "").startswith(MSGPACK)
        decode = msgspec.msgpack.decode if packed else msgspec.json.decode
        try:
            return self._request.read(decode(response.content))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise NdserveError(
                f"{self._server} does not answer as ndserve does: got {quoted(response.content)}"
            ) from error


def _read_retry_after(response: httpx.Response) -> float | None:
    """The header is a number of seconds, or from some proxies a date."""
    text = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(text))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


def _make_error(response: httpx.Response) -> NdserveError:
    try:
        message = str(response.json()["error"])
    except (ValueError, TypeError, KeyError):
        # The answer is not from ndserve, but from a proxy or another service.
        detail = response.headers.get("Location") or response.text
        message = f"HTTP {response.status_code} {response.reason_phrase}: {quoted(detail)}"
    general = InputError if response.is_client_error else NdserveError
    error = _BY_STATUS.get(response.status_code, general)(message)
    error.status = response.status_code
    return error
