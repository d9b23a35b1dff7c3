"""Request and answer bodies, in msgpack and in JSON."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec
import numpy as np
import orjson
from msgspec import Meta, Raw, Struct

from ndserve.core.card import Card
from ndserve.core.errors import InputError, TooLarge, quoted
from ndserve.core.limits import DEFAULT_LIMITS, Limits
from ndserve.core.source import AllSent, Array, Sent, make_rows, refuse_row
from ndserve.core.table import Records, RowLists, make_cells
from ndserve.wire import ndarray
from ndserve.wire.ndarray import MOST_AXES, MSGPACK_NUMPY, NAMES, Lists, Name, NDArray, to_array
from ndserve.wire.scans import scan_json, scan_msgpack
from ndserve.wire.texts import refuse_lone_surrogate

_T = TypeVar("_T")

# The model's own limits on files and texts are lower. This one bounds the parser's work.
MOST_STRINGS = 1 << 16

_NDARRAY = '{"dtype": ..., "shape": [...], "data": ...}'
_NDARRAY_KEYS = frozenset(NDArray.__struct_fields__)
_BODY = (
    '{"inputs": [[1, 2]]}, {"inputs": ["a text"]}, {"inputs": [{column: value}]}, '
    '{"inputs": {name: NDArray}} or an NDArray, ' + _NDARRAY
)
_JSON_HINTS = (
    (re.compile(rb"\A(\xff\xfe|\xfe\xff|.?\0)"), ". Save it as UTF-8"),
    (re.compile(b"Infinity"), ". For infinity, send the data as bytes"),
)
# The closing quote is optional, so that a string which never ends is read only once.
_JSON_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)', re.DOTALL)
_ABSENT = Raw()
# A column that the model does not read may hold anything, so each cell is checked only later.
_RECORDS, _GRID = list[dict[str, Any]], list[list[Any]]
_MOST_NAMES = 100_000
_NAMED = Annotated[dict[Name, Raw], Meta(max_length=_MOST_NAMES)]
# This is in the parser's words for a string, bytes or a map where it wanted a number.
_FOUND_STRING = re.compile("got `(str|bytes|object)`")
_BINARY = re.compile(rb"[\xc4-\xc6]")
# The types below keep a body of this size cheap, and one that fits them is no deeper than this.
_SMALL_BYTES = 1 << 17
_DEEPEST = 3 + MOST_AXES


class TaskBody(Struct, forbid_unknown_fields=True, gc=False):
    """The keys that every task's body may have, with the arrays still unparsed."""

    inputs: Raw = _ABSENT
    # These name the columns, where `inputs` is the rows of a table.
    columns: Annotated[list[Name], Meta(max_length=_MOST_NAMES)] | None = None
    outputs: Annotated[list[Name], Meta(max_length=_MOST_NAMES)] | None = None
    state: Annotated[dict[Name, Raw], Meta(max_length=_MOST_NAMES)] | None = None
    # A bare NDArray may stand in place of `inputs`.
    dtype: Name | None = None
    shape: tuple[int, ...] | None = None
    data: memoryview | Lists | int | float | bool | None = None

    def read_options(self, codec: "Codec") -> dict[str, Any]:
        """Decode the keys that a subclass adds."""
        return {}


class _Strings(Struct, forbid_unknown_fields=True):
    """An NDArray of texts."""

    dtype: Literal["str"]
    shape: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(max_length=MOST_AXES)]
    data: Raw


@dataclass(slots=True)
class Arguments:
    """What a request's body asks of a task, once it is decoded."""

    # Only the model can tell what a string is.
    inputs: AllSent
    outputs: list[str] | None = None
    state: dict[str, Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)


class Codec:
    def __init__(
        self,
        media_type: str,
        decoder: Callable[[Any], Any],
        scan: Callable[[bytes, Limits], None],
        dumps: Callable[[Any], bytes],
        list_start: bytes,
        string_start: bytes,
        map_start: bytes,
        records_start: bytes,
    ) -> None:
        self.media_type = media_type
        self.dumps = dumps
        self._scan = scan
        self._list_start = re.compile(list_start)
        # This matches a string or bytes.
        self._string_start = re.compile(string_start)
        self._map_start, self._records_start = re.compile(map_start), re.compile(records_start)
        self._get_decoder = cache(decoder)
        self._names, self._tensor, self._lists, self._text = (
            decoder(kind).decode for kind in (_NAMED, NDArray, Lists, Name)
        )

    def decode(
        self,
        data: bytes,
        limits: Limits = DEFAULT_LIMITS,
        kind: type[TaskBody] = TaskBody,
        card: Card | None = None,
    ) -> Arguments:
        """Arrays that came as msgpack bytes are views of `data`."""
        return self.parse_within_limits(partial(self._read_body, kind, card), data, limits)

    def decode_as(self, kind: type[_T], data: bytes, limits: Limits, expected: str) -> _T:
        """Read a body that holds no arrays."""
        parse = partial(self.parse_as, kind, what="the body", expected=expected)
        return cast(_T, self.parse_within_limits(parse, data, limits))

    def parse_as(self, kind: Any, data: bytes | Raw, what: str, expected: str) -> Any:
        return self.parse(self._get_decoder(kind).decode, data, what, expected)

    def parse_within_limits(self, parse: Callable[[bytes], _T], data: bytes, limits: Limits) -> _T:
        size = len(data)
        if size > _SMALL_BYTES or size > limits.max_list_values or limits.max_nesting < _DEEPEST:
            self._scan(data, limits)
            return self._parse_with_nan(parse, data)
        try:
            return self._parse_with_nan(parse, data)
        except InputError:
            # A limit explains the failure better than the parser does.
            self._scan(data, limits)
            raise

    def pack_arrays(self, arrays: Mapping[str, Any], *, as_base64: bool) -> dict[str, Any]:
        """Turn arrays into NDArrays, ready for `dumps`. Other values pass through."""
        return {
            name: {"dtype": NAMES[x.dtype], "shape": x.shape, "data": self._pack_data(x, as_base64)}
            if isinstance(x, np.ndarray)
            else x
            for name, x in arrays.items()
        }

    def _parse_with_nan(self, parse: Callable[[bytes], _T], data: bytes) -> _T:
        """JSON has no NaN, but Python's json module and Triton's clients write it."""
        try:
            return parse(data)
        except InputError:
            if self is JSON:
                refuse_lone_surrogate(data)
            if self is not JSON or b"NaN" not in data:
                raise
        parts = _JSON_STRING.split(data)
        parts[::2] = [between.replace(b"NaN", b"null") for between in parts[::2]]
        return parse(b"".join(parts))

    def _pack_data(self, array: Array, as_base64: bool) -> Any:
        if array.dtype == object:
            return array.ravel().tolist()
        contiguous = np.ascontiguousarray(array)
        if self is MSGPACK:
            return contiguous.data
        if as_base64:
            return base64.b64encode(contiguous.data).decode()
        return contiguous if array.ndim else array.item()

    def _read_body(self, kind: type[TaskBody], card: Card | None, data: bytes) -> Arguments:
        if self._records_start.match(data):
            return Arguments(self._read_records("the body", data))
        if self._list_start.match(data) or self._is_numpy_map(data):
            return Arguments(self._read_input("the body", data))
        try:
            body: TaskBody = self.parse_as(kind, data, "the body", _BODY)
        except InputError:
            if (strings := self._read_string_array("the input", data)) is None:
                raise
            return Arguments(strings)
        bare = (body.dtype, body.shape, body.data)
        state = body.state and {key: self._read_state(key, x) for key, x in body.state.items()}
        if body.inputs and bare == (None, None, None):
            inputs = self._read_inputs(body.inputs, body.columns, card)
        elif body.inputs or body.columns or None in bare:
            keys = TaskBody.__struct_fields__
            given = [key for key in keys if getattr(body, key) not in (None, _ABSENT)]
            raise InputError(f"the body has the keys {given}; expected {_BODY}")
        else:
            inputs = to_array("the input", NDArray(*cast(Any, bare)))
        return Arguments(inputs, body.outputs, state, body.read_options(self))

    def _read_inputs(self, raw: Raw, columns: list[str] | None, card: Card | None) -> AllSent:
        if columns is None:
            if self._records_start.match(raw):
                return self._read_records("`inputs`", raw)
            return cast(AllSent, self._read_named("inputs", "input", raw, self._read_input, card))
        if self._list_start.match(raw):
            return RowLists(columns, self.parse_as(_GRID, raw, "`inputs`", "a list for each row"))
        if (array := self._read_array("`inputs`", raw)).ndim != 2:
            raise InputError(f"`inputs` has shape {list(array.shape)}; expected [rows, columns]")
        return RowLists(columns, array)

    def _read_records(self, what: str, raw: bytes | Raw) -> Records:
        return Records(self.parse_as(_RECORDS, raw, what, "only records, as {column: value}"))

    def read_number(self, raw: Raw) -> float | None:
        """Raise ValueError for anything but a number or null."""
        return cast(float | None, self._get_decoder(float | None).decode(raw))

    def read_arrays(self, key: str, kind: str, raw: Raw) -> Array | dict[str, Array]:
        return cast(Array, self._read_named(key, kind, raw, self._read_array, None))

    def _read_named(
        self, key: str, kind: str, raw: Raw, read: Callable[[str, Raw], Any], card: Card | None
    ) -> Any:
        if self._list_start.match(raw) or self._is_numpy_map(raw) or self._string_start.match(raw):
            return read(f"`{key}`", raw)
        named = self.parse(self._names, raw, f"`{key}`", "arrays by name, or a list")
        if named.keys() == _NDARRAY_KEYS:
            return read(f"`{key}`", raw)
        read_column = partial(self.read_column, read=read)
        return {
            name: (read_column if card and card.may_be_column(name) else read)(
                f"{kind} {quoted(name)}", value
            )
            for name, value in named.items()
        }

    def read_strings(self, what: str, raw: bytes | Raw) -> list[bytes | str]:
        """Read one string, a list of them, or a list of rows such as pairs."""
        if not self._list_start.match(raw):
            return [self._read_string(what, raw)]
        rows = self.parse_as(list[Raw], raw, what, "a list")
        self.check_string_count(what, len(rows))
        items, width = list[bytes | str](), 0
        for index, row in enumerate(rows):
            is_nested = self._list_start.match(row)
            cells = self.parse_as(list[Raw], row, what, "a list") if is_nested else [row]
            width = width or len(cells)
            self.check_string_count(what, len(items) + len(cells))
            if not (0 < len(cells) == width and all(map(self._string_start.match, cells))):
                is_shown = self is JSON and len(row) <= 40
                raise refuse_row(
                    what,
                    index,
                    bytes(row).decode(errors="replace") if is_shown else "of another kind",
                )
            items += [self._read_string(f"row {index} of {what}", cell) for cell in cells]
        return make_rows(items, (len(rows), width or 1))

    def read_column(self, what: str, raw: Raw, read: Callable[[str, Raw], Sent]) -> Sent:
        """What `read` refuses may still be a table's cells, with gaps or of several types."""
        try:
            return read(what, raw)
        except InputError:
            value = self.parse_as(Any, raw, what, "a column")
            if isinstance(value, dict) and value.keys() >= _NDARRAY_KEYS:
                raise
            return make_cells(value)

    def check_string_count(self, what: str, count: int) -> None:
        if count > MOST_STRINGS:
            raise TooLarge(
                f"{what} has {count} texts or files; no body may hold over {MOST_STRINGS}"
            )

    def _read_string(self, what: str, raw: bytes | Raw) -> bytes | str:
        kind = bytes if self is MSGPACK and _BINARY.match(raw) else str
        return cast(bytes | str, self.parse_as(kind, raw, what, "a text"))

    def _read_input(self, what: str, raw: bytes | Raw) -> Sent:
        """Numbers are tried first, which costs a text next to nothing."""
        if self._string_start.match(raw):
            return self.read_strings(what, raw)
        if not (self._list_start.match(raw) or self._map_start.match(raw)):
            # One record may come as named inputs.
            number = self.parse_as(int | float | bool | None, raw, what, "a number or a list")
            return ndarray.from_plain_lists(what, [number]).reshape(())
        try:
            return self._read_array(what, raw)
        except InputError as error:
            if self._list_start.match(raw) and _FOUND_STRING.search(str(error)):
                return self.read_strings(what, raw)
            if (strings := self._read_string_array(what, raw)) is None:
                raise
            return strings

    def _read_string_array(self, what: str, raw: bytes | Raw) -> list[bytes | str] | None:
        try:
            array: _Strings = self.parse_as(_Strings, raw, what, "")
        except InputError:
            return None
        items = self.read_strings(what, array.data)
        if len(items) != math.prod(array.shape):
            raise InputError(f"{what} has the shape {list(array.shape)} and {len(items)} strings")
        return make_rows(items, array.shape)

    def _read_state(self, name: str, raw: Raw) -> Any:
        if name == "version":
            return self.parse(self._text, raw, "the state's version", "text")
        return self._read_array(f"state {quoted(name)}", raw)

    def _read_array(self, what: str, raw: bytes | Raw) -> Array:
        if self._list_start.match(raw):
            lists = self.parse(self._lists, raw, what, "lists of numbers")
            return ndarray.from_plain_lists(what, lists)
        if self._is_numpy_map(raw):
            return ndarray.from_msgpack_numpy(what, raw)
        return to_array(what, self.parse(self._tensor, raw, what, f"a list or {_NDARRAY}"))

    def _is_numpy_map(self, data: bytes | Raw) -> bool:
        return self is MSGPACK and MSGPACK_NUMPY.match(data) is not None

    def parse(self, decode: Callable[[Any], Any], data: Any, what: str, expected: str) -> Any:
        try:
            return decode(data)
        except msgspec.ValidationError as error:
            raise InputError(f"{what}: {str(error)[:300]}; expected {expected}") from None
        except (ValueError, RecursionError, TypeError) as error:
            hints = (hint for sign, hint in _JSON_HINTS if self is JSON and sign.search(data))
            problem = f"{what} is not valid {self.media_type}: {error}"
            raise InputError(f"{problem}{next(hints, '')}") from None


def check_listed(arrays: Iterable[Any], limits: Limits, advice: str) -> None:
    """Writing numbers as text holds the GIL, and takes several times their memory."""
    count = sum([x.size for x in arrays if isinstance(x, np.ndarray)])
    if count > limits.max_list_values:
        raise limits.refuse("max_list_values", f"the answer has {count} values, so {advice}")


def _to_json(value: Any) -> bytes:
    # orjson writes null for a value that is not finite, and a float32 in its shortest exact form.
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


MSGPACK = Codec(
    "application/msgpack",
    msgspec.msgpack.Decoder,
    scan_msgpack,
    msgspec.msgpack.Encoder().encode,
    rb"[\x90-\x9f\xdc\xdd]",
    rb"[\xa0-\xbf\xd9-\xdb\xc4-\xc6]",
    rb"[\x80-\x8f\xde\xdf]",
    rb"(?s)([\x91-\x9f]|\xdc..|\xdd....)[\x80-\x8f\xde\xdf]",
)
JSON = Codec(
    "application/json",
    msgspec.json.Decoder,
    scan_json,
    _to_json,
    rb"\s{0,4096}+\[",
    b'"',
    rb"\{",
    rb"\s{0,4096}+\[\s{0,4096}+\{",
)

_BY_MEDIA_TYPE = {
    "application/json": JSON,
    "application/msgpack": MSGPACK,
    "application/x-msgpack": MSGPACK,
    "application/vnd.msgpack": MSGPACK,
}


@lru_cache(256)
def find_codec(header: str) -> Codec | None:
    return _BY_MEDIA_TYPE.get(header.partition(";")[0].strip().lower())


@lru_cache(256)
def choose_codec(header: str, default: Codec) -> Codec:
    """Choose the format that an Accept header weighs most. The default wins a tie."""
    weights = {default: 0.0}
    for kind, weight in _parse_accept(header).items():
        if codec := find_codec(kind):
            weights[codec] = weight
    return max(weights, key=weights.__getitem__)


def prefers_png(header: str) -> bool:
    weights = _parse_accept(header)
    return weights.get("image/png", 0) > max(weights.get(kind, 0) for kind in _BY_MEDIA_TYPE)


def _parse_accept(header: str) -> dict[str, float]:
    weights = {}
    for choice in header.lower().replace(" ", "").split(","):
        with suppress(ValueError):
            weights[choice.partition(";")[0]] = float(choice.partition(";q=")[2] or 1)
    return weights
