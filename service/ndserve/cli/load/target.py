"""Finds the model on a server, tries one request, and keeps that request's bytes."""

import re
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from ndserve.core import __version__
from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError, NdserveError, Unreachable, quoted

# These statuses tell of the server's load, and not of the request.
_BUSY_STATUSES = (429, 503, 504)
# The first requests may be slower than the rest are allowed to be.
_FIRST_SECONDS = 10


class Payload(NamedTuple):
    body: bytes
    content_type: str
    description: str


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Which model to call, and how to reach its server."""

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
    """A model that has answered, and the whole HTTP request to send it again."""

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


def find_target(
    options: TargetOptions, make_payload: Callable[[Sequence[TensorSpec]], Payload]
) -> Target:
    base = _parse_url(options.url)
    if options.model in ("", ".", "..") or "/" in options.model or not options.model.isprintable():
        raise InputError(f"no model can be named {quoted(options.model)}")
    path = f"models/{quote(options.model, safe='')}"
    tls = _make_tls_context(options) if base.scheme == "https" else None
    # The environment's proxy is ignored, since the load itself does not go through it.
    with httpx.Client(base_url=base, verify=tls or False, trust_env=False) as http:
        http.headers = _make_headers(options.key)
        http.timeout = httpx.Timeout(max(options.timeout, _FIRST_SECONDS))
        http.params = httpx.QueryParams({"version": options.version} if options.version else None)
        metadata = _read_metadata(_send(http, http.build_request("GET", path)))
        payload = make_payload(metadata.inputs)
        headers = {"Content-Type": payload.content_type, "Accept": options.accept or "*/*"}
        request = http.build_request(
            "POST", f"{path}/{options.route}", content=payload.body, headers=headers
        )
        response = _send(http, request)
    if not (response.is_success or response.status_code in _BUSY_STATUSES):
        raise _make_error(response, f"a trial request with {payload.description}")
    lines = [b"POST %s HTTP/1.1" % request.url.raw_path, *map(b": ".join, request.headers.raw)]
    raw = b"\r\n".join([*lines, b"", payload.body])
    summary = f"{payload.description}, {len(payload.body):,} bytes of {payload.content_type}"
    return Target(request.url, tls, raw, options.timeout, options.model, metadata.version, summary)


def _parse_url(text: str) -> httpx.URL:
    expected = "expected the server's address, as in http://127.0.0.1:8080 or https://HOST/PREFIX"
    if "@" in text:
        raise InputError(f"the URL holds a user's name; pass a key as --api-key; {expected}")
    try:
        url = httpx.URL(text)
        url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    is_valid = url.scheme in ("http", "https") and url.host and not (url.query or url.fragment)
    if not is_valid or not (url.port is None or 0 < url.port < 1 << 16):
        raise InputError(f"got the URL {quoted(text)}; {expected}")
    return url


def _make_headers(key: str | None) -> httpx.Headers:
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise InputError("the key is empty, or holds a space or a character that is not ASCII")
    authorization = {"Authorization": f"Bearer {key}"} if key else {}
    plain = {"User-Agent": f"ndserve-load/{__version__}", "Accept-Encoding": "identity"}
    return httpx.Headers(plain | authorization)


def _make_tls_context(options: TargetOptions) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
    except OSError as error:
        raise InputError(f"--ca-file {options.ca_file}: {error.strerror}; expected PEM") from None
    if not options.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _send(http: httpx.Client, request: httpx.Request) -> httpx.Response:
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


def _read_metadata(response: httpx.Response) -> _Metadata:
    if not response.is_success:
        raise _make_error(response, f"GET {response.url}")
    try:
        return msgspec.json.decode(response.content, type=_Metadata)
    except ValueError:
        found = quoted(response.text)
        raise NdserveError(f"{response.url} does not answer as ndserve does: {found}") from None


def _make_error(response: httpx.Response, what: str) -> NdserveError:
    try:
        reason = str(response.json()["error"])[:1000]
    except (ValueError, TypeError, KeyError):
        reason = quoted(response.headers.get("Location") or response.text)
    if response.status_code == httpx.codes.UNAUTHORIZED:
        reason = "it needs a valid key, in NDSERVE_API_KEY or --api-key"
    shown = reason if reason.isprintable() else repr(reason)
    return NdserveError(f"{what} got {response.status_code}: {shown}")
