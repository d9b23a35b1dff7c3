"""What the Open Inference Protocol means by a request, whether it came over REST or gRPC."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ndserve.core.card import Card, Shape
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array, Sent, make_rows
from ndserve.core.table import STRING
from ndserve.wire.codecs import MOST_STRINGS, Arguments
from ndserve.wire.ndarray import NAMES, NDArray, from_buffer, to_array

# The names of the tensors that carry recurrent state, in both directions, start with this.
STATE = "state/"
DATATYPES = {name: name.upper().replace("FLOAT", "FP") for name in NAMES.values()}
DATATYPES[STRING] = "BYTES"

_NUMPY_NAMES = {datatype: name for name, datatype in DATATYPES.items() if name != STRING}
_LENGTH_BYTES = 4
_LONGEST_STAMP = 256

Parameters = Mapping[str, Any]
# A list holds the elements of a BYTES tensor.
Values = Array | list[bytes]


@dataclass(slots=True)
class V2Request:
    call: Arguments
    # Each output that was asked for by name has its parameters here.
    outputs: Mapping[str, Parameters]
    timeout: float | None


@dataclass(slots=True)
class Output:
    name: str
    datatype: str
    shape: Shape
    values: Values

    @classmethod
    def of_array(cls, name: str, array: Array) -> Self:
        values = [x.encode() for x in array.flat] if array.dtype == object else array
        return cls(name, DATATYPES[NAMES[array.dtype]], array.shape, values)

    def to_bytes(self) -> memoryview:
        if isinstance(self.values, list):
            parts = (len(item).to_bytes(_LENGTH_BYTES, "little") + item for item in self.values)
            return memoryview(b"".join(parts))
        return self.values.ravel().view(np.uint8).data


def read_values(name: str, datatype: str, shape: Shape, data: Any) -> Sent:
    """`data` is a memoryview of raw bytes, or else a list."""
    what = f"input {quoted(name)}"
    if datatype in _NUMPY_NAMES:
        return to_array(what, NDArray(_NUMPY_NAMES[datatype], shape, data))
    if datatype == "BYTES":
        elements = _split_elements(what, data) if isinstance(data, memoryview) else data
        if not 0 < len(elements) == math.prod(shape[:16]) <= MOST_STRINGS:
            raise InputError(
                f"{what} has the shape {quoted(list(shape[:16]))} and {len(elements)} elements; "
                f"expected as many as the shape says, from 1 to {MOST_STRINGS}"
            )
        if not isinstance(elements, np.ndarray):
            return make_rows(elements, shape)
        if shape[:1] != elements.shape:
            raise InputError(f"{what} holds other values than strings, and is not one column")
        return elements
    if datatype == "BF16" and isinstance(data, memoryview):
        halves = from_buffer(what, np.dtype("<u2"), shape, data)
        return np.asarray(halves.astype(np.uint32) << 16).view(np.float32)
    expected = ", ".join([*_NUMPY_NAMES, "BYTES", "or BF16 as binary data"])
    raise InputError(f"{what} has the datatype {quoted(datatype)}; expected {expected}")


def read_request(
    card: Card,
    inputs: Iterable[tuple[str, Sent]],
    outputs: Iterable[tuple[str, Parameters]],
    parameters: Parameters,
) -> V2Request:
    if parameters and parameters.get("sequence_id"):
        raise InputError(
            "sequence_id is not supported, since the server keeps no state. Start with the "
            f'parameter "state": true, and send the "{STATE}..." outputs back as inputs'
        )
    tensors, wanted = _index_by_name("input", inputs), _index_by_name("output", outputs)
    state = {
        name.removeprefix(STATE): tensors.pop(name)
        for name in list(tensors)
        if _is_state(name, card)
    }
    names = [name for name in wanted if not _is_state(name, card)]
    call = Arguments(tensors, names or None)
    if state or len(names) < len(wanted) or read_flag(parameters, "state"):
        call.state = state
        if isinstance(stamp := state.get("version"), list):
            text = stamp[0][:_LONGEST_STAMP]
            state["version"] = text if isinstance(text, str) else text.decode(errors="replace")
        if wrong := [name for name, values in state.items() if isinstance(values, list)]:
            raise InputError(f"input {quoted(STATE + wrong[0])} is BYTES; expected numbers")
    for options in wanted.values():
        refuse_shared_memory(options)
        _read_count(options, "classification")
    return V2Request(call, wanted, _read_count(parameters, "timeout") / 1e6 or None)


def describe_rows(marked: Mapping[str, Sequence[int]]) -> dict[str, str]:
    """A parameter of the protocol cannot be a list."""
    return {name: ",".join(map(str, rows)) for name, rows in marked.items()}


def read_flag(parameters: Parameters, name: str, default: bool = False) -> bool:
    value = parameters.get(name, default)
    if not isinstance(value, bool):
        raise InputError(f"the parameter {name} is {quoted(value)}; expected true or false")
    return value


def refuse_shared_memory(parameters: Parameters) -> None:
    if "shared_memory_region" in parameters:
        raise InputError("shared memory is not supported; send tensors in the request")


def _read_count(parameters: Parameters, name: str) -> int:
    value = parameters.get(name, 0)
    if type(value) is not int or not 0 <= value < 2**64:
        raise InputError(f"the parameter {name} is {quoted(value)}; expected a whole number")
    return value


def _index_by_name(kind: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise InputError(f"the {kind} {quoted(name)} is named twice")
        found[name] = value
    return found


def _is_state(name: str, card: Card) -> bool:
    """An ONNX file's own tensors may be called anything."""
    return name.startswith(STATE) and bool(card.signature.layers)


def _split_elements(what: str, data: memoryview) -> list[bytes]:
    elements: list[bytes] = []
    while data and len(elements) <= MOST_STRINGS:
        end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
        if end > len(data):
            raise InputError(f"{what} ends inside an element; each is a uint32 length and bytes")
        elements.append(bytes(data[_LENGTH_BYTES:end]))
        data = data[end:]
    return elements
