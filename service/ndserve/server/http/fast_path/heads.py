"""Parses an HTTP head, which is the request line and headers, if the fast path can take it."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import httptools

from ndserve.core.errors import InputError
from ndserve.server.access import Headers
from ndserve.server.endpoints.endpoint import INLINE_BINARY, Endpoint
from ndserve.server.endpoints.queries import Query, parse_query
from ndserve.server.endpoints.registry import find_target

LONGEST_HEAD = 4096
_UNUSUAL = frozenset([b"expect", b"transfer-encoding", b"content-encoding"])
# Java's HttpClient makes this offer in every request, and a server is free to pass over it.
_H2C_OFFER = re.compile(rb"(?i)\r\nupgrade:[ \t]*h2c[ \t]*(?=\r\n)")
# An endpoint is shown only these, so no other can bear on how a body is read or answered.
_CODEC_HEADERS = frozenset(
    b"accept accept-encoding content-length content-type inference-header-content-length".split()
)


@dataclass(frozen=True, slots=True)
class Head:
    text: bytes
    path: str
    endpoint: type[Endpoint[Any]]
    model: str
    version: str | None
    query: Query
    headers: Headers
    codec_headers: Headers
    body_bytes: int
    # Heads with equal keys make an endpoint decode and encode a body in the same way.
    template_key: bytes
    # This is that key for bodies of any length.
    record_key: bytes


class _Reader:
    """httptools' callbacks."""

    def __init__(self) -> None:
        self.url = b""
        self.headers: dict[bytes, bytes] = {}
        self.hosts = 0
        self.is_complete = False

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")
        self.hosts += name.lower() == b"host"

    def on_headers_complete(self) -> None:
        self.is_complete = True

    def on_body(self, _: bytes) -> None:
        self.is_complete = False


# A client sends the same head over and over.
@lru_cache(256)
def parse_head(text: bytes) -> Head | None:
    """`text` ends with the empty line."""
    if not text.startswith(b"POST /"):
        return None
    reader = _Reader()
    parser, headers = httptools.HttpRequestParser(reader), reader.headers
    try:
        parser.feed_data(_H2C_OFFER.sub(b"", text))
        url = httptools.parse_url(reader.url)
        path, size = url.path.decode("ascii"), int(headers.get(b"content-length", 0))
    except (httptools.HttpParserError, httptools.HttpParserUpgrade, ValueError):
        return None
    is_usual = (
        reader.is_complete
        and reader.hosts == 1
        and parser.get_http_version() == "1.1"
        and parser.should_keep_alive()
        and not parser.should_upgrade()
        and _UNUSUAL.isdisjoint(headers)
        and 0 < size <= INLINE_BINARY
        and "%" not in path
    )
    if not (is_usual and (target := find_target(path)) and target.endpoint.has_fast_path):
        return None
    try:
        query = parse_query(url.query or b"", target.endpoint.query_type)
    except InputError:
        return None
    shown = {name: value for name, value in headers.items() if name in _CODEC_HEADERS}
    lines = [b"%b:%b" % header for header in shown.items() if header[0] != b"content-length"]
    key = b"\n".join([reader.url, *lines])
    route = target.endpoint, target.model, target.version or query.version
    return Head(text, path, *route, query, headers, shown, size, b"%d\n%b" % (size, key), key)
