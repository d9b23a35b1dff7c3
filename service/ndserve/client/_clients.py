"""The two clients, which differ only in how they wait."""

import asyncio
import math
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import wraps
from os import PathLike
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

import httpx

from ndserve.client import _requests
from ndserve.client._attempts import Attempts
from ndserve.client._requests import ApiRequest, T
from ndserve.core import __version__
from ndserve.core.errors import DeadlineMissed, InputError, Unavailable, quoted
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import (
    Classification,
    Detection,
    Embeddings,
    Explanation,
    Prediction,
    Relevance,
    Results,
)
from ndserve.core.source import Array

_Http = TypeVar("_Http", httpx.Client, httpx.AsyncClient)
_P = ParamSpec("_P")
_Verify = bool | str | PathLike[str] | ssl.SSLContext

# Every connection is kept, for a little less than the 75 s after which the server closes it.
_POOL = httpx.Limits(max_connections=100, max_keepalive_connections=100, keepalive_expiry=60)


class _BaseClient(Generic[_Http]):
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
        if not 0 < timeout < math.inf:
            raise InputError(f"timeout is {timeout}; expected a positive number of seconds")
        self._timeout, self._retries = timeout, retries
        base, headers = _parse_url(url), _make_headers(api_key)
        self._http: _Http = self._http_class(
            base_url=base, headers=headers, verify=_resolve_verify(verify), limits=_POOL
        )


class Client(_BaseClient[httpx.Client]):
    """Calls the models of the server at a URL. Several threads may use it at once.

    Every error of a call is an `NdserveError`, whose `status` is an HTTP status. The methods'
    examples call `ndserve serve models`, with two models of text added as "encoder" and "reranker".

    Args:
        url: The server's address, which may have a path, as in "https://example.com/ml".
        api_key: A key to send as a bearer token.
        timeout: The seconds for a call, its retries included.
        retries: How many more times a call is tried after a 503.
        verify: A PEM file of the authorities to trust, an `ssl.SSLContext`, True for the usual
            authorities, or False to check no certificate.

    Raises:
        InputError: An argument is not valid. From a method, also any 4xx answer, as `Unauthorized`,
            `NotFound` or another subclass where one fits.
        Unavailable: From a method, when the answer is still 503 after the retries, or as
            `Unreachable` when the connection fails.
        DeadlineMissed: From a method, after a 504 or the timeout.

    Example:
        >>> with ndserve.Client("http://127.0.0.1:8080") as client:
        ...     client.ready()
        True
    """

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
        """Run a model.

        Args:
            name: The model's name on the server.
            inputs: An array [N, ...], the bytes of a picture, a list of pictures, or a dict of
                those and of masks by input name. A model of text takes a text, a list of texts, or
                a list of pairs.
            outputs: The names of the outputs or layers to return. None returns the model's outputs.
            state: `{}` to start a sequence, or the `state` of the last result to continue it.
            version: The model's version. None lets the server choose.

        Returns:
            A `Prediction`: a dict of writable arrays by name, usually [N, ...] each. It has a
            `state` if one was sent, and its `truncated` has the rows whose texts were cut.

        Raises:
            InputError: The inputs do not fit the model.
            StateConflict: The state comes from another version of the model.

        Example:
            >>> client.predict("digits", np.zeros((2, 784)))["output"].shape
            (2, 10)
        """
        return self._send(_requests.build_predict(name, inputs, outputs, state, version))

    def classify(
        self,
        name: str,
        inputs: Any,
        *,
        top: int = 5,
        output: str | None = None,
        version: str | int | None = None,
    ) -> Results[list[Classification]]:
        """Rank the classes of each row.

        Args:
            name: The model's name on the server.
            inputs: As for `predict`.
            top: The most classes to return for a row.
            output: The output to rank, where several hold classes.
            version: The model's version. None lets the server choose.

        Returns:
            For each of the N rows, a list of `Classification`, best first. The list's `truncated`
            has the rows whose texts were cut.

        Raises:
            InputError: No output holds classes, or several do and `output` names none of them.

        Example:
            >>> [ranked] = client.classify("digits", np.zeros((1, 784)), top=3)
            >>> len(ranked), ranked[0].score >= ranked[1].score
            (3, True)
        """
        return self._send(_requests.build_classify(name, inputs, top, output, version))

    def detect(
        self,
        name: str,
        inputs: Any,
        *,
        threshold: float | None = None,
        iou: float | None = None,
        version: str | int | None = None,
    ) -> list[list[Detection]]:
        """Find the objects in images, with a detector.

        Args:
            name: The model's name on the server.
            inputs: As for `predict`.
            threshold: The least confidence of a box that is kept. None takes the model's own.
            iou: The overlap, as intersection over union, above which a box gives way to a better
                one of its class. With 0, none does. None takes the model's own.
            version: The model's version. None lets the server choose.

        Returns:
            For each of the N images, a list of `Detection`, best first. A `box` is (x1, y1, x2, y2)
            in pixels.

        Raises:
            InputError: The model is not a detector.

        Example:
            >>> picture = Path("models/shapes/sample.png").read_bytes()
            >>> [boxes] = client.detect("shapes", picture)
            >>> "triangle" in [box.label for box in boxes]
            True
        """
        return self._send(_requests.build_detect(name, inputs, threshold, iou, version))

    def embed(
        self,
        name: str,
        inputs: Any,
        *,
        prompt: str | None = None,
        dimensions: int | None = None,
        version: str | int | None = None,
    ) -> Embeddings:
        """Give a vector for each text.

        Args:
            name: The model's name on the server.
            inputs: A text, or a list of texts.
            prompt: The name of one of the model's prompts, or "" for none. None takes its default.
            dimensions: How many of each vector's first values to keep. A vector of length 1 is
                scaled to that again.
            version: The model's version. None lets the server choose.

        Returns:
            A float32 array [N, D]. Its `truncated` has the rows that were cut.

        Raises:
            InputError: A row is no text, or the model gives no vectors.

        Example:
            >>> vectors = client.embed("encoder", ["Hello.", "Goodbye."], dimensions=8)
            >>> vectors.shape, vectors.truncated
            ((2, 8), [])
        """
        return self._send(_requests.build_embed(name, inputs, prompt, dimensions, version))

    def rerank(
        self,
        name: str,
        query: str,
        documents: Sequence[str],
        *,
        top_n: int | None = None,
        prompt: str | None = None,
        version: str | int | None = None,
    ) -> Results[Relevance]:
        """Order documents by how well each answers a query, with a cross-encoder.

        Args:
            name: The model's name on the server.
            query: The text that the documents are to answer.
            documents: A list of texts.
            top_n: The most documents to return. None returns all.
            prompt: The name of a prompt to go before the query, as for `embed`.
            version: The model's version. None lets the server choose.

        Returns:
            A list of `Relevance`, best first. Its `truncated` has the documents whose pairs were
            cut.

        Raises:
            InputError: The query or a document is no text, or the model is no cross-encoder.

        Example:
            >>> best, other = client.rerank("reranker", "capital of France", ["Rome", "Paris"])
            >>> best.relevance_score >= other.relevance_score
            True
        """
        return self._send(_requests.build_rerank(name, query, documents, top_n, prompt, version))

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
        threshold: float | None = None,
        iou: float | None = None,
        version: str | int | None = None,
    ) -> Explanation:
        """Tell what each input value did for a class, an output element or a box.

        Args:
            name: The model's name on the server.
            inputs: As for `predict`.
            method: "integrated_gradients", "saliency" or "grad_cam".
            target: A label, an index or coordinates within a row, or "box:K" for the box that
                `detect` lists at place K. None takes each row's best.
            output: The output or layer that the target is in.
            layer: The layer for Grad-CAM. None takes the last convolution.
            baseline: For integrated gradients and saliency, a number, an array that broadcasts to
                the input, or such arrays by name.
            steps: The most gradients that integrated gradients takes for a row. None is 512.
            threshold: As for `detect`, where the target is a box.
            iou: As for `detect`, where the target is a box.
            version: The model's version. None lets the server choose.

        Returns:
            An `Explanation`: a dict of attributions by input name, each in the shape that was sent,
            or in that of the array which a picture became.

        Raises:
            InputError: An option is given that the method would ignore.
            Forbidden: The server was started with `--no-explain`.

        Example:
            >>> why = client.explain("digits", np.ones((1, 784)), method="saliency", target=7)
            >>> why["input"].shape, why.method
            ((1, 784), 'saliency')
        """
        options = ExplainOptions(method, target, output, layer, baseline, steps, threshold, iou)
        return self._send(_requests.build_explain(name, inputs, options, version))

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
        """Compute the gradients of sum(epsilon * output). This is an admin route.

        Args:
            name: The model's name on the server.
            inputs: An array [N, ...], or a dict of arrays and masks by input name.
            epsilons: An array in the shape of the one output, or a dict of arrays by the name of an
                output or a layer.
            wrt: The names of inputs, layers and parameters such as "dense/W". None takes the
                inputs.
            batch_statistics: Whether batch normalization uses the batch's own mean and variance,
                and not the stored ones.
            version: The model's version. None lets the server choose.

        Returns:
            The gradients by name, each in the shape of what it belongs to. A parameter's is summed
            over the rows.

        Raises:
            Forbidden: The key is not an admin key, or the admin routes are off.

        Example:
            >>> x, seven = np.zeros((1, 784)), np.eye(10)[[7]]
            >>> client.backward("digits", x, seven, wrt=["dense/W"])["dense/W"].shape
            (800, 128)
        """
        request = _requests.build_backward(name, inputs, epsilons, wrt, batch_statistics, version)
        return self._send(request)

    def metadata(self, name: str, *, version: str | int | None = None) -> dict[str, Any]:
        """Describe a model.

        Args:
            name: The model's name on the server.
            version: The model's version. None lets the server choose.

        Returns:
            A dict with "inputs", "outputs", "layers", "device", "scaling" and more. In a shape, -1
            is a free size.

        Raises:
            NotFound: The server has no such model or version.

        Example:
            >>> client.metadata("digits")["outputs"][0]["shape"]
            [-1, 10]
        """
        return self._send(_requests.build_metadata(name, version))

    def models(self) -> list[dict[str, Any]]:
        """List the server's models.

        Returns:
            For each model, a dict with its "name", "state", "error", "stale" and "versions".

        Example:
            >>> {model["name"]: model["state"] for model in client.models()}["digits"]
            'ready'
        """
        return self._send(_requests.build_models())

    def ready(self) -> bool:
        """Ask whether the server is ready. A 503 is not retried.

        Returns:
            False if the server is not ready, cannot be reached or does not answer in time, and
            otherwise True.

        Example:
            >>> client.ready()
            True
        """
        try:
            return self._send(_requests.build_ready())
        except (Unavailable, DeadlineMissed):
            return False

    def close(self) -> None:
        """Close the connections, as the end of a `with` block does.

        Example:
            >>> client.close()
        """
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, request: ApiRequest[T]) -> T:
        attempts = Attempts(request, self._http, self._timeout, self._retries)
        while not attempts.done:
            if attempts.pause:
                time.sleep(attempts.pause)
            with attempts.attempt() as http_request:
                attempts.receive(self._http.send(http_request))
        return attempts.result


def _make_async(
    method: Callable[Concatenate[Client, _P], T],
) -> Callable[Concatenate["AsyncClient", _P], Coroutine[Any, Any, T]]:
    """Turn a method of Client into one of AsyncClient, with its signature and its docstring.

    The method must end in `return self._send(...)`, which on an AsyncClient is a coroutine.
    """

    @wraps(method)
    async def call(self: "AsyncClient", /, *args: _P.args, **kwargs: _P.kwargs) -> T:
        return await cast(Awaitable[T], method(cast(Client, self), *args, **kwargs))

    return call


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """`Client` for asyncio. The tasks of one event loop may share it.

    It takes the arguments of `Client` and has its methods as coroutines, with `aclose` in place of
    `close`.

    Example:
        >>> async def main():
        ...     async with ndserve.AsyncClient("http://127.0.0.1:8080") as client:
        ...         return await client.predict("digits", np.zeros((2, 784)))
        >>> asyncio.run(main())["output"].shape
        (2, 10)
    """

    _http_class = httpx.AsyncClient

    predict = _make_async(Client.predict)
    classify = _make_async(Client.classify)
    detect = _make_async(Client.detect)
    embed = _make_async(Client.embed)
    rerank = _make_async(Client.rerank)
    explain = _make_async(Client.explain)
    backward = _make_async(Client.backward)
    metadata = _make_async(Client.metadata)
    models = _make_async(Client.models)

    async def ready(self) -> bool:
        """Ask whether the server is ready, as `Client.ready` does."""
        try:
            return await self._send(_requests.build_ready())
        except (Unavailable, DeadlineMissed):
            return False

    async def aclose(self) -> None:
        """Close the connections, as the end of an `async with` block does."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, request: ApiRequest[T]) -> T:
        attempts = Attempts(request, self._http, self._timeout, self._retries)
        while not attempts.done:
            if attempts.pause:
                await asyncio.sleep(attempts.pause)
            with attempts.attempt() as http_request:
                async with asyncio.timeout(attempts.seconds_left):
                    response = await self._http.send(http_request)
                attempts.receive(response)
        return attempts.result


def _parse_url(url: str) -> httpx.URL:
    expected = "expected one such as 'http://127.0.0.1:8080' or 'https://example.com/ml'"
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"the URL is not valid ({error}); {expected}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query:
        raise InputError(f"the URL is {quoted(str(url).rpartition('@')[2])}; {expected}")
    return parsed


def _make_headers(api_key: str | None) -> dict[str, str]:
    headers = {"Accept": _requests.MSGPACK, "User-Agent": f"ndserve/{__version__}"}
    # A key that was read from a file ends in a newline.
    if key := (api_key or "").strip():
        if not (key.isascii() and key.isprintable()):
            raise InputError("the API key has characters that a header cannot carry")
        headers["Authorization"] = f"Bearer {key}"
    return headers


def _resolve_verify(verify: _Verify) -> bool | ssl.SSLContext:
    if isinstance(verify, bool | ssl.SSLContext):
        return verify
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InputError(f"verify: {verify} is not a PEM file of certificates: {error}") from None
