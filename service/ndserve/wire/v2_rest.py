"""The Open Inference Protocol's JSON, with Triton's binary tensors after it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct

from ndserve.core.card import FREE, Card
from ndserve.core.errors import InputError, quoted
from ndserve.core.limits import Limits
from ndserve.core.source import Sent
from ndserve.core.table import STRING
from ndserve.wire import v2
from ndserve.wire.codecs import JSON
from ndserve.wire.ndarray import Lists, Name

_Parameters = dict[Name, str | int | float | bool | None]
_EXPECTED = '{"inputs": [{"name": ..., "datatype": ..., "shape": [...], "data": [...]}]}'


class _Input(Struct, gc=False):
    name: Name
    datatype: Name
    shape: tuple[int, ...]
    parameters: _Parameters | None = None
    data: Raw = Raw()


class _Output(Struct, gc=False):
    name: Name
    parameters: _Parameters | None = None


class _Body(Struct, gc=False):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    parameters: _Parameters | None = None
    id: Name | None = None


_BODY, _NUMBERS = (msgspec.json.Decoder(kind).decode for kind in (_Body, Lists))


@dataclass(slots=True)
class RestRequest:
    request: v2.V2Request
    id: str | None
    # If this is set, outputs that do not say otherwise are answered as bytes.
    binary: bool

    @property
    def is_all_binary(self) -> bool:
        return all(map(self.is_binary, self.request.outputs or [""]))

    def is_binary(self, name: str) -> bool:
        return v2.read_flag(self.request.outputs.get(name, {}), "binary_data", self.binary)


def decode(body: bytes, json_length: int, card: Card, limits: Limits) -> RestRequest:
    """Arrays that came as bytes are views of `body`."""
    if json_length > len(body):
        raise InputError(
            f"Inference-Header-Content-Length is {json_length}, but the body has {len(body)} bytes"
        )
    if body and not json_length:
        request = v2.read_request(card, [_read_only_input(body, card)], (), {})
        return RestRequest(request, None, binary=True)

    def parse(text: bytes) -> RestRequest:
        parsed: _Body = JSON.parse(_BODY, text, "the body", _EXPECTED)
        parameters = parsed.parameters or {}
        inputs = _read_inputs(parsed.inputs, memoryview(body)[json_length:], card)
        outputs = [(item.name, item.parameters or {}) for item in parsed.outputs or ()]
        request = v2.read_request(card, inputs, outputs, parameters)
        return RestRequest(request, parsed.id, v2.read_flag(parameters, "binary_data_output"))

    return JSON.parse_within_limits(parse, body[:json_length], limits)


def encode(
    asked: RestRequest,
    name: str,
    version: str,
    outputs: Sequence[v2.Output],
    marked: Mapping[str, Sequence[int]],
) -> tuple[bytes, int | None]:
    """Give the body, and the length of its JSON if bytes follow that."""
    tensors, buffers = [], []
    for output in outputs:
        tensor: dict[str, Any] = {
            "name": output.name,
            "datatype": output.datatype,
            "shape": output.shape,
        }
        if asked.is_binary(output.name):
            buffers.append(output.to_bytes())
            tensor["parameters"] = {"binary_data_size": len(buffers[-1])}
        elif isinstance(output.values, list):
            tensor["data"] = [item.decode() for item in output.values]
        else:
            tensor["data"] = output.values.ravel()
        tensors.append(tensor)
    answer: dict[str, Any] = {"model_name": name, "model_version": version, "outputs": tensors}
    if marked:
        answer["parameters"] = v2.describe_rows(marked)
    text = JSON.dumps(answer if asked.id is None else answer | {"id": asked.id})
    return (b"".join([text, *buffers]), len(text)) if buffers else (text, None)


def _read_inputs(
    inputs: Sequence[_Input], rest: memoryview, card: Card
) -> Iterator[tuple[str, Sent]]:
    for tensor in inputs:
        parameters = tensor.parameters or {}
        v2.refuse_shared_memory(parameters)
        size = parameters.get("binary_data_size")
        if (size is None) != bool(tensor.data):
            raise InputError(f"input {quoted(tensor.name)} needs either data or binary_data_size")
        if size is None:
            data = _read_list(tensor, card)
        elif type(size) is int and 0 <= size <= len(rest):
            data, rest = rest[:size], rest[size:]
        else:
            raise InputError(
                f"input {quoted(tensor.name)} has binary_data_size {quoted(size)}, but "
                f"{len(rest)} bytes are left after Inference-Header-Content-Length"
            )
        yield tensor.name, v2.read_values(tensor.name, tensor.datatype, tensor.shape, data)
    if rest:
        raise InputError(f"{len(rest)} bytes follow the last input's binary data")


def _read_list(tensor: _Input, card: Card) -> Any:
    what = f"the data of input {quoted(tensor.name)}"
    if tensor.datatype != "BYTES":
        return JSON.parse(_NUMBERS, tensor.data, what, "a list of numbers")
    if card.may_be_column(tensor.name):
        return JSON.read_column(what, tensor.data, JSON.read_strings)
    return JSON.read_strings(what, tensor.data)


def _read_only_input(body: bytes, card: Card) -> tuple[str, Sent]:
    """With no JSON at all, the body is one row of the model's one input."""
    spec, *others = card.signature.required_inputs
    shape = (1, *spec.shape[1:]) if spec.shape[:1] == (FREE,) else spec.shape
    if others or shape.count(FREE) > 1 or spec.dtype == STRING:
        raise InputError(
            "a body with no JSON needs a model of one input of numbers, with one free size at most"
        )
    free = len(body) // (abs(math.prod(shape)) * np.dtype(spec.dtype).itemsize)
    shape = tuple(free if size == FREE else size for size in shape)
    return spec.name, v2.read_values(spec.name, v2.DATATYPES[spec.dtype], shape, memoryview(body))
