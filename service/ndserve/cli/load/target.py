"""Builds the request that a load test sends, tries it once, and keeps its bytes.

Its body is synthesized from the model's metadata, or read from files.
"""

import math
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from ndserve.cli.load.payloads import Payload, TextOptions, find_task, make_text_payload
from ndserve.core import __version__
from ndserve.core.card import FREE, Shape, TensorSpec
from ndserve.core.errors import InputError, NdserveError, Unreachable, listed, quoted, unknown
from ndserve.core.signatures import ND4J_START, NPY_MAGIC, ZIP_MAGIC, detect_picture_format
from ndserve.core.source import Array
from ndserve.core.table import STRING
from ndserve.wire.codecs import JSON, MSGPACK, Codec
from ndserve.wire.ndarray import MOST_AXES, NAMES
from ndserve.wire.synthetic import check_examples, encode_inputs, synthesize_inputs

_NamedShapes = Sequence[tuple[str, Shape]]

# These statuses tell of the server's load, and not of the request.
_BUSY_STATUSES = (429, 503, 504)
# The first requests may be slower than the rest are allowed to be.
_FIRST_SECONDS = 10
_MOST_VALUES = 1 << 28
_TABLE_TYPES = {".csv": "text/csv", ".tsv": "text/tab-separated-values"}
_MSGPACK_START = re.compile(rb"[\x80-\x9f\xdc-\xdf]")


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Which model to call, with what, and how to reach its server. Each field is a flag."""

    url: str
    model: str
    version: str | None = None
    task: str | None = None
    api_key: str | None = None
    # The body is read from these files, or else synthesized in these shapes.
    input: Sequence[str] | None = None
    shape: _NamedShapes = ()
    texts: int | None = None
    query: str | None = None
    format: str | None = None
    ca_file: str | None = None
    insecure: bool = False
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


class _Words(msgspec.Struct, frozen=True):
    examples: tuple[str, ...] = ()


class _Text(msgspec.Struct):
    words: _Words = _Words()


class _Metadata(msgspec.Struct):
    version: str
    inputs: list[TensorSpec]
    tasks: list[str] = []
    text: _Text | None = None
    table: dict[str, Any] | None = None


def find_target(options: TargetOptions) -> Target:
    base = _parse_url(options.url)
    if options.model in ("", ".", "..") or "/" in options.model or not options.model.isprintable():
        raise InputError(f"no model can be named {quoted(options.model)}")
    path = f"models/{quote(options.model, safe='')}"
    tls = _make_tls_context(options) if base.scheme == "https" else None
    # The environment's proxy is ignored, since the load itself does not go through it.
    with httpx.Client(base_url=base, verify=tls or False, trust_env=False) as http:
        http.headers = _make_headers(options.api_key)
        http.timeout = httpx.Timeout(max(options.timeout, _FIRST_SECONDS))
        http.params = httpx.QueryParams({"version": options.version} if options.version else None)
        metadata = _read_metadata(_send(http, http.build_request("GET", path)))
        codec = JSON if options.format == "json" else MSGPACK
        payload = _make_payload(metadata, options, codec)
        accept = codec.media_type if options.format else "*/*"
        headers = {"Content-Type": payload.content_type, "Accept": accept}
        url = f"{path}/{options.task or payload.task}"
        request = http.build_request("POST", url, content=payload.body, headers=headers)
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
    if options.insecure:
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


def _make_payload(metadata: _Metadata, options: TargetOptions, codec: Codec) -> Payload:
    if metadata.text and not options.shape:
        words = metadata.text.words.examples
        asked = TextOptions(metadata.tasks, options.task, options.texts, options.query, words)
        if payload := make_text_payload(asked, options.input or (), codec):
            return payload
    if options.texts or options.query is not None:
        raise InputError(
            "--texts and --query are for a model of text, with made-up texts or those of a .txt "
            "or .jsonl"
        )
    example = metadata.table and metadata.table["example"]
    if example and not (options.input or options.shape or _has_plain_columns(metadata)):
        return Payload(codec.dumps({"inputs": [example]}), codec.media_type, "one record")
    if not options.input:
        return _synthesize(metadata.inputs, options.shape, codec)
    payload = _read_files(metadata.inputs, options.input, codec)
    return payload._replace(task=find_task(metadata.tasks, payload)) if metadata.text else payload


def _has_plain_columns(metadata: _Metadata) -> bool:
    """Inputs of numbers that are columns themselves are quicker to send as arrays."""
    assert metadata.table
    names = [spec.name for spec in metadata.inputs if spec.dtype != STRING]
    return names == list(metadata.table["example"])


def _synthesize(specs: Sequence[TensorSpec], shapes: _NamedShapes, codec: Codec) -> Payload:
    """A shape with an empty name is for the only input."""
    given = _name_shapes(specs, shapes)
    rows = next((shape[0] for shape in given.values()), None)
    chosen = [
        replace(spec, example_shape=given.get(spec.name) or _choose_shape(spec, rows))
        for spec in specs
        if spec.name in given or not spec.optional
    ]
    check_examples(chosen, "pass --shape or --input")
    return _encode(synthesize_inputs(chosen), codec)


def _read_files(specs: Sequence[TensorSpec], arguments: Sequence[str], codec: Codec) -> Payload:
    """A lone file that predict takes is sent as it is."""
    if len(arguments) == 1 and (path := Path(arguments[0])).exists():
        data = path.read_bytes()
        if not data:
            raise InputError(f"{path} is empty")
        if content_type := _detect_content_type(data, path.suffix.lower()):
            return Payload(data, content_type, f"the file {quoted(path.name)}")
    # The import is late because it brings in the DL4J reader, which takes a while.
    from ndserve.formats.array_files import read_named

    return _encode(read_named(arguments, [spec.name for spec in specs], "input"), codec)


def _detect_content_type(data: bytes, suffix: str) -> str | None:
    if picture := detect_picture_format(data):
        return f"image/{picture.lower().replace(' ', '')}"
    if data.startswith(NPY_MAGIC):
        return "application/x-npy"
    # predict takes neither a .npz nor what Nd4j.write saves as it is.
    if data.startswith(ZIP_MAGIC) or ND4J_START.match(data):
        return None
    if suffix in _TABLE_TYPES:
        return _TABLE_TYPES[suffix]
    return (MSGPACK if _MSGPACK_START.match(data) else JSON).media_type


def _name_shapes(specs: Sequence[TensorSpec], shapes: _NamedShapes) -> dict[str, Shape]:
    names, required = [x.name for x in specs], [x.name for x in specs if not x.optional]
    given: dict[str, Shape] = {}
    for name, shape in shapes:
        if not name and len(required) != 1:
            raise InputError(f"the inputs are {listed(required)}, so write --shape NAME=SIZES")
        name = name or required[0]
        if name not in names:
            raise InputError(f"--shape: {unknown('input', name, names)}")
        if name in given:
            raise InputError(f"--shape is given twice for {quoted(name)}")
        given[name] = _check_size(shape)
    return given


def _choose_shape(spec: TensorSpec, rows: int | None) -> Shape | None:
    """The example shape gets as many rows as the inputs whose shapes were given."""
    shape = spec.example_shape
    if shape is None:
        return None if FREE in spec.shape else spec.shape
    return _check_size((rows, *shape[1:]) if rows and spec.shape[:1] == (FREE,) else shape)


def _check_size(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES or math.prod(shape) > _MOST_VALUES:
        raise InputError(
            f"the shape {quoted(list(shape))} is too large; expected up to {MOST_AXES} axes and "
            f"{_MOST_VALUES:,} values"
        )
    return shape


def _encode(arrays: Mapping[str, Array], codec: Codec) -> Payload:
    native = {name: x.astype(x.dtype.newbyteorder("="), copy=False) for name, x in arrays.items()}
    for name, array in native.items():
        if array.dtype not in NAMES:
            raise InputError(f"the input {quoted(name)} has dtype {array.dtype}; expected numbers")
    shapes = ", ".join(f"{quoted(name)} {x.dtype} {list(x.shape)}" for name, x in native.items())
    return Payload(encode_inputs(native, codec), codec.media_type, shapes)
