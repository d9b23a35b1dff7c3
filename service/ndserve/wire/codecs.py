"""Request and answer bodies, in msgpack and in JSON."""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import orjson
from msgspec import Raw, Struct

from ndserve.errors import InputError, quoted
from ndserve.limits import DEFAULT_LIMITS, Limits
from ndserve.source import Array
from ndserve.wire.ndarray import MOST_AXES, NAMES, Lists, Name, NDArray, to_array
from ndserve.wire.scans import scan_json, scan_msgpack

_NDARRAY = '{"dtype": ..., "shape": [...], "data": ...}'
_BODY = f'an NDArray, {_NDARRAY}, or {{"inputs": {{name: NDArray}}}}'
_NAN = re.compile(b"NaN")
# The types below keep a body of this size cheap, and one that fits them is no deeper than this.
_SMALL_BYTES = 1 << 17
_DEEPEST = 3 + MOST_AXES


class _Body(Struct, forbid_unknown_fields=True, gc=False):
    inputs: dict[Name, Raw] | None = None
    outputs: list[Name] | None = None
    state: dict[Name, Raw] | None = None
    # A bare NDArray in place of `inputs`.
    dtype: Name | None = None
    shape: tuple[int, ...] | None = None
    data: memoryview | Lists | int | float | bool | None = None


@dataclass(slots=True)
class Call:
    inputs: Array | dict[str, Array]
    outputs: list[str] | None = None
    state: dict[str, Any] | None = None


class Codec:
    def __init__(
        self,
        media_type: str,
        decoder: Callable[[Any], Any],
        scan: Callable[[bytes, Limits], None],
        dumps: Callable[[Any], bytes],
    ) -> None:
        self.media_type = media_type
        self.dumps = dumps
        self._scan = scan
        self._body, self._tensor, self._text = (
            decoder(kind).decode for kind in (_Body, NDArray, Name)
        )

    def decode(self, data: bytes, limits: Limits = DEFAULT_LIMITS) -> Call:
        """Arrays that came as msgpack bytes are views of `data`."""
        size = len(data)
        if size > _SMALL_BYTES or size > limits.max_list_values or limits.max_nesting < _DEEPEST:
            self._scan(data, limits)
            return self._call(data)
        try:
            return self._call(data)
        except InputError:
            # A limit explains the failure better than the parser does.
            self._scan(data, limits)
            raise

    def tensors(self, arrays: Mapping[str, Any], *, as_base64: bool) -> dict[str, Any]:
        """Arrays as NDArrays, ready for `dumps`. Other values pass through."""
        return {
            name: {"dtype": NAMES[x.dtype], "shape": x.shape, "data": self._data(x, as_base64)}
            if isinstance(x, np.ndarray)
            else x
            for name, x in arrays.items()
        }

    def _data(self, array: Array, as_base64: bool) -> Any:
        contiguous = np.ascontiguousarray(array)
        if self is MSGPACK:
            return contiguous.data
        if as_base64:
            return base64.b64encode(contiguous.data).decode()
        return contiguous if array.ndim else array.item()

    def _call(self, data: bytes) -> Call:
        body: _Body = self._parsed(self._body, data, "the body", _BODY)
        bare = (body.dtype, body.shape, body.data)
        state = body.state and {name: self._state(name, raw) for name, raw in body.state.items()}
        if body.inputs is not None and bare == (None, None, None):
            inputs = {
                name: self._array(f"input {quoted(name)}", raw) for name, raw in body.inputs.items()
            }
            return Call(inputs, body.outputs, state)
        if body.inputs is not None or body.dtype is None or body.shape is None or body.data is None:
            given = [key for key in _Body.__struct_fields__ if getattr(body, key) is not None]
            raise InputError(f"the body has the keys {given}; expected {_BODY}")
        array = to_array("the input", NDArray(body.dtype, body.shape, body.data))
        return Call(array, body.outputs, state)

    def _state(self, name: str, raw: Raw) -> Any:
        if name == "version":
            return self._parsed(self._text, raw, "the state's version", "text")
        return self._array(f"state {quoted(name)}", raw)

    def _array(self, what: str, raw: Raw) -> Array:
        return to_array(what, self._parsed(self._tensor, raw, what, _NDARRAY))

    def _parsed(self, decode: Callable[[Any], Any], data: Any, what: str, expected: str) -> Any:
        try:
            return decode(data)
        except msgspec.ValidationError as error:
            raise InputError(f"{what}: {str(error)[:300]}; expected {expected}") from None
        except (ValueError, RecursionError, TypeError) as error:
            hint = ". For NaN, send null" if self is JSON and _NAN.search(data) else ""
            raise InputError(f"{what} is not valid {self.media_type}: {error}{hint}") from None


def _to_json(value: Any) -> bytes:
    # orjson writes null for a value that is not finite, and a float32 in its shortest exact form.
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


MSGPACK = Codec(
    "application/msgpack", msgspec.msgpack.Decoder, scan_msgpack, msgspec.msgpack.Encoder().encode
)
JSON = Codec("application/json", msgspec.json.Decoder, scan_json, _to_json)

_BY_MEDIA_TYPE = {
    "application/json": JSON,
    "application/msgpack": MSGPACK,
    "application/x-msgpack": MSGPACK,
    "application/vnd.msgpack": MSGPACK,
}


@lru_cache(256)
def for_content_type(header: str) -> Codec | None:
    return _BY_MEDIA_TYPE.get(header.partition(";")[0].strip().lower())


@lru_cache(256)
def for_accept(header: str, default: Codec) -> Codec:
    """The format that an Accept header weighs most. The default wins a tie."""
    weights = {default: 0.0}
    for choice in header.lower().replace(" ", "").split(","):
        _, _, weight = choice.partition(";q=")
        if codec := for_content_type(choice):
            try:
                weights[codec] = float(weight or 1)
            except ValueError:
                continue
    return max(weights, key=weights.__getitem__)
