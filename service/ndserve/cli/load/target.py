"""Finds the model on a server, tries one request, and keeps that request's bytes."""

import re
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from ndserve import __version__
from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError, NdserveError, Unreachable, quoted

# These tell of the server's load, and not of the request.
_BUSY = (429, 503, 504)
# The first requests may be slower than the rest are allowed to be.
_FIRST_SECONDS = 10


class Payload(NamedTuple):
    body: bytes
    content_type: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Aim:
    url: str
    model: str
    version: str | None = None
    route: str = "predict"
    key: str | None = None
    accept: str | None = None
    ca_file: str | None = None
    verify: bool = True
    timeout: float = 60


@dataclass(frozen=True)
class Target:
    url: httpx.URL
    tls: ssl.SSLContext | None
    request: bytes
    timeout: float
    model: str
    version: str
    description: str

    @property
    def address(self) -> tuple[str, int]:
        return self.url.raw_host.decode(), self.url.port or (443 if self.tls else 80)


class _Metadata(msgspec.Struct):
    version: str
    inputs: list[TensorSpec]


def find_target(aim: Aim, payload_for: Callable[[Sequence[TensorSpec]], Payload]) -> Target:
    base = _base(aim.url)
    if aim.model in ("", ".", "..") or "/" in aim.model or not aim.model.isprintable():
        raise InputError(f"no model can be named {quoted(aim.model)}")
    path, query = f"models/{quote(aim.model, safe='')}", {"version": aim.version}
    tls = _tls(aim) if base.scheme == "https" else None
    # No proxy from the environment, since the load itself takes none.
    with httpx.Client(base_url=base, verify=tls or False, trust_env=False) as http:
        http.headers, http.timeout = (
            _headers(aim.key),
            httpx.Timeout(max(aim.timeout, _FIRST_SECONDS)),
        )
        http.params = httpx.QueryParams(query if aim.version else None)
        metadata = _metadata(_sent(http, http.build_request("GET", path)))
        payload = payload_for(metadata.inputs)
        headers = {"Content-Type": payload.content_type, "Accept": aim.accept or "*/*"}
        request = http.build_request(
            "POST", f"{path}/{aim.route}", content=payload.body, headers=headers
        )
        trial = _sent(http, request)
    if not (trial.is_success or trial.status_code in _BUSY):
        raise _refusal(trial, f"a trial request with {payload.description}")
    lines = [b"POST %s HTTP/1.1" % request.url.raw_path, *map(b": ".join, request.headers.raw)]
    whole = b"\r\n".join([*lines, b"", payload.body])
    description = f"{payload.description}, {len(payload.body):,} bytes of {payload.content_type}"
    return Target(request.url, tls, whole, aim.timeout, aim.model, metadata.version, description)


def _base(text: str) -> httpx.URL:
    expected = "expected the server's address, as in http://127.0.0.1:8080 or https://HOST/PREFIX"
    if "@" in text:
        raise InputError(f"the URL holds a user's name; pass a key as --api-key; {expected}")
    try:
        url = httpx.URL(text)
        url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    is_whole = url.scheme in ("http", "https") and url.host and not (url.query or url.fragment)
    if not is_whole or not (url.port is None or 0 < url.port < 1 << 16):
        raise InputError(f"got the URL {quoted(text)}; {expected}")
    return url


def _headers(key: str | None) -> httpx.Headers:
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise InputError("the key is empty, or holds a space or a character that is not ASCII")
    authorization = {"Authorization": f"Bearer {key}"} if key else {}
    plain = {"User-Agent": f"ndserve-load/{__version__}", "Accept-Encoding": "identity"}
    return httpx.Headers(plain | authorization)


def _tls(aim: Aim) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=aim.ca_file)
    except OSError as error:
        raise InputError(f"--ca-file {aim.ca_file}: {error.strerror}; expected PEM") from None
    if not aim.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _sent(http: httpx.Client, request: httpx.Request) -> httpx.Response:
    try:
        return http.send(request)
    except httpx.TimeoutException:
        problem = f"none came within {http.timeout.read:g} s"
    except httpx.RequestError as error:
        problem = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in problem:
            problem += "; pass --ca-file, or --insecure"
        elif "SSL" in problem or not isinstance(error, httpx.ConnectError):
            problem += f"; does it speak {request.url.scheme}?"
    raise Unreachable(f"no answer from {http.base_url}: {problem}")


def _metadata(response: httpx.Response) -> _Metadata:
    if not response.is_success:
        raise _refusal(response, f"GET {response.url}")
    try:
        return msgspec.json.decode(response.content, type=_Metadata)
    except ValueError:
        found = quoted(response.text)
        raise NdserveError(f"{response.url} does not answer as ndserve does: {found}") from None


def _refusal(response: httpx.Response, what: str) -> NdserveError:
    try:
        reason = str(response.json()["error"])[:1000]
    except (ValueError, TypeError, KeyError):
        reason = quoted(response.headers.get("Location") or response.text)
    if response.status_code == httpx.codes.UNAUTHORIZED:
        reason = "it needs a valid key, in NDSERVE_API_KEY or --api-key"
    shown = reason if reason.isprintable() else repr(reason)
    return NdserveError(f"{what} got {response.status_code}: {shown}")
