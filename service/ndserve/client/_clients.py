"""The two clients, which differ only in how they wait."""

import asyncio
import math
import ssl
import time
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Generic, Self, TypeVar

import httpx

from ndserve import __version__
from ndserve.client import _calls
from ndserve.client._attempts import Attempts
from ndserve.client._calls import Call, T
from ndserve.core.errors import DeadlineMissed, InputError, Unavailable, quoted
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Classification, Explanation, Prediction
from ndserve.core.source import Array
from ndserve.processing.boxes.yolo_v2 import Detection

_Http = TypeVar("_Http", httpx.Client, httpx.AsyncClient)
_Verify = bool | str | PathLike[str] | ssl.SSLContext

# Every connection is kept, for a little less than the 75 s after which the server closes it.
_POOL = httpx.Limits(max_connections=100, max_keepalive_connections=100, keepalive_expiry=60)


class _Connected(Generic[_Http]):
    _http_class: type[_Http]

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float = 60.0,
        retries: int = 3,
        verify: _Verify = True,
    ) -> None:
        """`timeout` is in seconds, for a call with its `retries` after a 503.

        `verify` is a PEM file of the authorities to trust, an `SSLContext`, or False.
        """
        if not 0 < timeout < math.inf:
            raise InputError(f"timeout is {timeout}; expected a positive number of seconds")
        self._timeout, self._retries = timeout, retries
        self._http: _Http = self._http_class(
            base_url=_base_url(url), headers=_headers(api_key), verify=_trust(verify), limits=_POOL
        )

    def _attempts(self, call: Call[T]) -> Attempts[T]:
        return Attempts(call, self._http, self._timeout, self._retries)


class Client(_Connected[httpx.Client]):
    """The models of the server at a URL. Several threads may use it at once."""

    _http_class = httpx.Client

    def predict(
        self,
        name: str,
        inputs: Any,
        *,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
        version: str | int | None = None,
    ) -> Prediction:
        """Run an array, a dict of arrays by input name, or the bytes of a picture.

        `outputs` may name any layer. `state={}` starts a sequence, and the result's `state`
        continues it.
        """
        return self._send(_calls.predict(name, inputs, outputs, state, version))

    def classify(
        self,
        name: str,
        inputs: Any,
        *,
        top: int = 5,
        output: str | None = None,
        version: str | int | None = None,
    ) -> list[list[Classification]]:
        """The `top` classes of each row, best first. `output` picks one of several."""
        return self._send(_calls.classify(name, inputs, top, output, version))

    def detect(
        self,
        name: str,
        inputs: Any,
        *,
        threshold: float = 0.5,
        iou: float = 0.4,
        version: str | int | None = None,
    ) -> list[list[Detection]]:
        """The YOLO boxes of each image, best first."""
        return self._send(_calls.detect(name, inputs, threshold, iou, version))

    def explain(
        self,
        name: str,
        inputs: Any,
        *,
        method: str = "integrated_gradients",
        target: str | int | Sequence[int] | None = None,
        output: str | None = None,
        layer: str | None = None,
        baseline: Any = None,
        steps: int | None = None,
        threshold: float = 0.5,
        iou: float = 0.4,
        version: str | int | None = None,
    ) -> Explanation:
        """What each input value did for a target, as `Model.explain` gives it."""
        question = ExplainOptions(method, target, output, layer, baseline, steps, threshold, iou)
        return self._send(_calls.explain(name, inputs, question, version))

    def backward(
        self,
        name: str,
        inputs: Any,
        epsilons: Any,
        *,
        wrt: Sequence[str] | None = None,
        batch_statistics: bool = False,
        version: str | int | None = None,
    ) -> dict[str, Array]:
        """Gradients by name, as `Model.backward` gives them. It needs an admin key."""
        return self._send(_calls.backward(name, inputs, epsilons, wrt, batch_statistics, version))

    def metadata(self, name: str, *, version: str | int | None = None) -> dict[str, Any]:
        """A model's inputs, outputs, layers, device, scaling and more."""
        return self._send(_calls.metadata(name, version))

    def models(self) -> list[dict[str, Any]]:
        """Each model's name, state, error and versions."""
        return self._send(_calls.models())

    def ready(self) -> bool:
        """Whether the server can be reached and says that it is ready."""
        try:
            return self._send(_calls.ready())
        except (Unavailable, DeadlineMissed):
            return False

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[T]) -> T:
        attempts = self._attempts(call)
        while not attempts.done:
            if attempts.pause:
                time.sleep(attempts.pause)
            with attempts.attempt() as request:
                attempts.receive(self._http.send(request))
        return attempts.result


class AsyncClient(_Connected[httpx.AsyncClient]):
    """`Client` for asyncio, with the same methods. The tasks of one event loop may share it."""

    _http_class = httpx.AsyncClient

    async def predict(
        self,
        name: str,
        inputs: Any,
        *,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
        version: str | int | None = None,
    ) -> Prediction:
        return await self._send(_calls.predict(name, inputs, outputs, state, version))

    async def classify(
        self,
        name: str,
        inputs: Any,
        *,
        top: int = 5,
        output: str | None = None,
        version: str | int | None = None,
    ) -> list[list[Classification]]:
        return await self._send(_calls.classify(name, inputs, top, output, version))

    async def detect(
        self,
        name: str,
        inputs: Any,
        *,
        threshold: float = 0.5,
        iou: float = 0.4,
        version: str | int | None = None,
    ) -> list[list[Detection]]:
        return await self._send(_calls.detect(name, inputs, threshold, iou, version))

    async def explain(
        self,
        name: str,
        inputs: Any,
        *,
        method: str = "integrated_gradients",
        target: str | int | Sequence[int] | None = None,
        output: str | None = None,
        layer: str | None = None,
        baseline: Any = None,
        steps: int | None = None,
        threshold: float = 0.5,
        iou: float = 0.4,
        version: str | int | None = None,
    ) -> Explanation:
        question = ExplainOptions(method, target, output, layer, baseline, steps, threshold, iou)
        return await self._send(_calls.explain(name, inputs, question, version))

    async def backward(
        self,
        name: str,
        inputs: Any,
        epsilons: Any,
        *,
        wrt: Sequence[str] | None = None,
        batch_statistics: bool = False,
        version: str | int | None = None,
    ) -> dict[str, Array]:
        return await self._send(
            _calls.backward(name, inputs, epsilons, wrt, batch_statistics, version)
        )

    async def metadata(self, name: str, *, version: str | int | None = None) -> dict[str, Any]:
        return await self._send(_calls.metadata(name, version))

    async def models(self) -> list[dict[str, Any]]:
        return await self._send(_calls.models())

    async def ready(self) -> bool:
        try:
            return await self._send(_calls.ready())
        except (Unavailable, DeadlineMissed):
            return False

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, call: Call[T]) -> T:
        attempts = self._attempts(call)
        while not attempts.done:
            if attempts.pause:
                await asyncio.sleep(attempts.pause)
            with attempts.attempt() as request:
                async with asyncio.timeout(attempts.seconds_left):
                    response = await self._http.send(request)
                attempts.receive(response)
        return attempts.result


def _base_url(url: str) -> httpx.URL:
    expected = "expected one such as 'http://127.0.0.1:8080' or 'https://example.com/ml'"
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"the URL is not valid ({error}); {expected}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query:
        raise InputError(f"the URL is {quoted(str(url).rpartition('@')[2])}; {expected}")
    return parsed


def _headers(api_key: str | None) -> dict[str, str]:
    headers = {"Accept": _calls.MSGPACK, "User-Agent": f"ndserve/{__version__}"}
    # A key that was read from a file ends in a newline.
    if key := (api_key or "").strip():
        if not (key.isascii() and key.isprintable()):
            raise InputError("the API key has characters that a header cannot carry")
        headers["Authorization"] = f"Bearer {key}"
    return headers


def _trust(verify: _Verify) -> bool | ssl.SSLContext:
    if isinstance(verify, bool | ssl.SSLContext):
        return verify
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InputError(f"verify: {verify} is not a PEM file of certificates: {error}") from None
