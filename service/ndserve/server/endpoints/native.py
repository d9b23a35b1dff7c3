"""What the endpoints under `/models/{name}/` share: telling a body's format, and the response."""

from abc import ABC
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any, ClassVar

from ndserve.core.errors import NdserveError, UnsupportedMedia, quoted
from ndserve.core.limits import Limits
from ndserve.core.signatures import NPY_MAGIC, is_picture
from ndserve.server.endpoints.endpoint import INLINE_BINARY, INLINE_TEXT, Endpoint, Q, Response
from ndserve.server.endpoints.schemas import Schema
from ndserve.tasks.sent import Sorted
from ndserve.wire.codecs import (
    JSON,
    MSGPACK,
    Arguments,
    Codec,
    TaskBody,
    check_listed,
    choose_codec,
    find_codec,
)
from ndserve.wire.forms import decode_form
from ndserve.wire.ndarray import from_npy
from ndserve.wire.scans import scan_msgpack
from ndserve.wire.texts import JSON_START, decode_plain_text, is_csv_type, is_json_container

# curl sends this unless it is told otherwise.
CURL_TYPE = "application/x-www-form-urlencoded"
CURL_HINT = ". If you used curl's -d for a file, use --data-binary, since -d changes its bytes"
_CSV_HINT = f". For a CSV, give curl -H 'Content-Type: text/csv'{CURL_HINT}"

# Scripts, curl and browsers send JSON under these types.
_VAGUE_TYPES = ("", CURL_TYPE, "text/plain")
_INLINE_CSV = 1 << 12
_FEW_VALUES = Limits(max_list_values=1 << 10)

# Each endpoint under `/models/{name}/` puts itself here, by its route.
NATIVE: dict[str, type["NativeEndpoint[Any]"]] = {}


class NativeEndpoint(Endpoint[Q], ABC):
    """Each subclass becomes `POST /models/{name}/<route>`, described by its own docstring."""

    # The OpenAPI page shows these, by media type, and tries them on the example model.
    bodies: ClassVar[Schema]
    answers: ClassVar[Schema]
    example_model = "digits"
    _format: Codec | str = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "route" in vars(cls):
            NATIVE[cls.route] = cls

    def decodes_quickly(self, body: bytes) -> bool:
        found = self._format = self._find_format(body)
        if found == "csv":
            return len(body) <= _INLINE_CSV
        if found in (JSON, "text", "multipart"):
            return found != "multipart" and len(body) <= INLINE_TEXT
        if found is MSGPACK:
            return len(body) <= INLINE_TEXT or _is_mostly_bytes(body)
        # A file is only recognised here. The card's file step reads it, in a thread.
        return found == "file" or len(body) <= INLINE_BINARY

    def read_call(
        self, body: bytes, kind: type[TaskBody] = TaskBody, prompt: str | None = None
    ) -> tuple[Arguments, Sorted]:
        """Decode the body, and choose the codec of the response."""
        found, engine = self._format or self._find_format(body), self.engine
        if found == "text" and is_json_container(body):
            # Browsers send JSON as text/plain.
            found = JSON
        if found == "text":
            call = Arguments([decode_plain_text(body, self._get_stated_type())])
        elif isinstance(found, Codec):
            text = body.removeprefix(BOM_UTF8) if found is JSON else body
            call = found.decode(text, engine.limits, kind, engine.card)
        elif found == "csv":
            # A server that gets no CSV starts sooner without its reader.
            from ndserve.wire.csv import decode_csv

            call = Arguments(decode_csv(body, self._get_stated_type(), engine.card, engine.limits))
        elif found == "multipart":
            call = decode_form(body, self.headers[b"content-type"], engine.card, engine.limits)
        else:
            call = Arguments(from_npy("the body", body) if found == "npy" else [body])
        self.choose_answer(MSGPACK if found is MSGPACK else JSON)
        return call, self.sort_inputs(call.inputs, prompt=prompt)

    def find_stated_codec(self) -> Codec | None:
        return find_codec(self._get_stated_type())

    def choose_answer(self, default: Codec) -> None:
        self.accept = self.headers.get(b"accept", b"").decode("latin-1")
        self.codec = choose_codec(self.accept, default)
        self.copies_outputs = self.codec is MSGPACK
        self.inline_bytes = INLINE_BINARY if self.copies_outputs else INLINE_TEXT

    def pack_arrays(self, encoding: str, **groups: Mapping[str, Any] | None) -> dict[str, Any]:
        """Make NDArrays of each group that is not None. The limit on lists is for all together."""
        given = {key: group for key, group in groups.items() if group is not None}
        codec, as_base64 = self.codec, encoding == "base64"
        if codec is JSON and not as_base64:
            arrays = [array for group in given.values() for array in group.values()]
            check_listed(arrays, self.engine.limits, "ask for msgpack or ?encoding=base64")
        return {key: codec.pack_arrays(group, as_base64=as_base64) for key, group in given.items()}

    def respond(self, fields: Mapping[str, Any]) -> Response:
        return Response(self.codec.dumps(self.describe_answer(fields)), self.codec.media_type)

    def _get_stated_type(self) -> str:
        return self.headers.get(b"content-type", b"").decode("latin-1")

    def _find_format(self, body: bytes) -> Codec | str:
        """Give a codec, "multipart", "text", "csv", "npy" or "file". The type may be wrong."""
        stated, card = self._get_stated_type(), self.engine.card
        codec = find_codec(stated)
        if codec is MSGPACK or (codec is JSON and JSON_START.match(body)):
            return codec
        media_type = stated.partition(";")[0].strip().lower()
        if media_type == "multipart/form-data":
            return "multipart"
        if body.startswith(NPY_MAGIC):
            return "npy"
        if card.takes_texts and media_type == "text/plain":
            return "text"
        if is_csv_type(stated) and card.main_input.kind != "file":
            return "csv"
        if not card.takes_texts and (media_type.startswith("image/") or is_picture(body)):
            return "file"
        takes_files = card.main_input.kind == "file"
        may_be_json = not takes_files or media_type in _VAGUE_TYPES
        if codec is JSON or (may_be_json and JSON_START.match(body)):
            return JSON
        if takes_files:
            return "file"
        got = f"got Content-Type {quoted(stated)} and a body that starts {quoted(body[:12])}"
        if card.takes_texts or (media_type == "text/plain" and "texts" in card.refusals):
            expected = "expected JSON, msgpack, or one text with Content-Type: text/plain"
            raise UnsupportedMedia(
                f"{got}; {expected}" if card.takes_texts else card.refusals["texts"]
            )
        raise UnsupportedMedia(
            f"{got}; expected JSON, a .npy, a picture, a multipart form, a CSV with Content-Type: "
            "text/csv, or msgpack with "
            f"Content-Type: application/msgpack{_CSV_HINT if media_type == CURL_TYPE else ''}"
        )


def _is_mostly_bytes(body: bytes) -> bool:
    """Numbers in msgpack's lists take as long to parse as they do in JSON."""
    if len(body) > INLINE_BINARY:
        return False
    try:
        scan_msgpack(body, _FEW_VALUES)
    except NdserveError:
        return False
    return True
