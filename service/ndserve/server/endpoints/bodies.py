"""Tells what a body on our own routes holds, and turns pictures into rows."""

import codecs as text_codecs
import math
import re
from collections.abc import Sequence

import numpy as np

from ndserve.core.errors import InputError, NdserveError, UnsupportedMedia, quoted
from ndserve.core.limits import Limits
from ndserve.core.signatures import NPY_MAGIC, is_picture
from ndserve.core.source import Array
from ndserve.processing.pictures.preparation import Frame
from ndserve.server.access import Headers
from ndserve.server.context import INLINE_BINARY, INLINE_TEXT, Exchange
from ndserve.tasks.inputs import with_batch_axis
from ndserve.wire.codecs import JSON, MSGPACK, Body, Call, Codec, for_content_type
from ndserve.wire.forms import decode_form
from ndserve.wire.numpy_formats import from_npy
from ndserve.wire.scans import scan_msgpack

INLINE_BYTES = {JSON: INLINE_TEXT, MSGPACK: INLINE_BINARY}

_FEW_VALUES = Limits(max_list_values=1 << 10)
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,4096}+[\[{]")
# What curl sends unless it is told otherwise.
_CURL = "application/x-www-form-urlencoded"
_CURL_HINT = ". With curl, send a file as --data-binary @FILE, since -d changes its bytes"


async def read_call(
    exchange: Exchange, body: bytes, headers: Headers, form: type[Body] = Body
) -> tuple[Call, Codec, bool]:
    """The call, the format that it is answered in by default, and whether it is small."""
    content_type, limits = headers.get(b"content-type", b""), exchange.engine.limits
    text = content_type.decode("latin-1")
    codec = for_content_type(text)
    if codec is None or (codec is JSON and not _JSON_START.match(body) and _is_file(body)):
        kind = text.partition(";")[0].strip().lower()
        if kind == "multipart/form-data":
            names = [spec.name for spec in exchange.engine.card.signature.inputs]
            return (
                await exchange.decode(False, decode_form, body, content_type, names, limits),
                JSON,
                False,
            )
        if body.startswith(NPY_MAGIC):
            return Call(from_npy("the body", body)), JSON, len(body) <= INLINE_BINARY
        if kind.startswith("image/") or is_picture(body):
            return Call([body]), JSON, False
        if not _JSON_START.match(body):
            raise UnsupportedMedia(
                f"got Content-Type {quoted(text)} and a body that starts {quoted(body[:12])}; "
                "expected JSON, a .npy, a picture, a multipart form, or msgpack with "
                f"Content-Type: application/msgpack{_CURL_HINT if kind == _CURL else ''}"
            )
        codec = JSON
    if codec is JSON:
        body = body.removeprefix(text_codecs.BOM_UTF8)
    is_quick = len(body) <= INLINE_TEXT or (codec is MSGPACK and _is_mostly_bytes(body))
    return await exchange.decode(is_quick, codec.decode, body, limits, form), codec, is_quick


def _is_mostly_bytes(body: bytes) -> bool:
    """Numbers in msgpack's lists take as long to parse as they do in JSON."""
    if len(body) > INLINE_BINARY:
        return False
    try:
        scan_msgpack(body, _FEW_VALUES)
    except NdserveError:
        return False
    return True


def _is_file(body: bytes) -> bool:
    return body.startswith(NPY_MAGIC) or is_picture(body)


async def read_inputs(
    exchange: Exchange, call: Call, headers: Headers
) -> tuple[Array | dict[str, Array], list[Frame]]:
    if not isinstance(call.inputs, list):
        signature = exchange.engine.card.signature
        return with_batch_axis(call.inputs, signature, stateful=call.state is not None), []
    try:
        return await read_pictures(exchange, call.inputs)
    except InputError as error:
        raise with_curl_hint(error, headers) from None


def with_curl_hint(error: InputError, headers: Headers) -> InputError:
    if headers.get(b"content-type") == _CURL.encode() and "truncated" in str(error):
        error.args = (f"{error}{_CURL_HINT}",)
    return error


async def read_pictures(exchange: Exchange, files: Sequence[bytes]) -> tuple[Array, list[Frame]]:
    """One at a time, so that a deadline or a caller who leaves ends the work."""
    engine = exchange.engine
    if image := engine.card.image:
        exchange.hold(sum(map(len, files)) + 4 * len(files) * math.prod(image.shape))
    rows, frames = [], []
    for number, data in enumerate(files, 1):
        try:
            row, frame = await exchange.decode(False, engine.picture, data)
        except InputError as error:
            if len(files) > 1:
                error.args = (f"picture {number} of {len(files)}: {error}",)
            raise
        rows.append(row)
        frames.append(frame)
    return await exchange.decode(len(rows) == 1, _joined, rows), frames


def _joined(rows: list[Array]) -> Array:
    return rows[0] if len(rows) == 1 else np.concatenate(rows)
