"""Reads an ONNX file without its large tensors' values, and tells where those lie in it.

Protobuf would hold the file twice while it parses, and would keep the GIL for as long.
"""

import math
import os
import secrets
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from ndserve.core.errors import ModelError
from ndserve.core.varints import FIXED_BYTES, LENGTH_DELIMITED, VARINT, encode_varint, read_varint
from ndserve.core.weight_store import LARGE_BYTES
from ndserve.transforms.graphs import set_location, walk_nodes

# These fields lead from a model to its initializers and its nodes' tensors, where None stands.
_ROUTES: Mapping[int, Any] = {
    ModelProto.GRAPH_FIELD_NUMBER: {
        GraphProto.INITIALIZER_FIELD_NUMBER: None,
        GraphProto.NODE_FIELD_NUMBER: {
            NodeProto.ATTRIBUTE_FIELD_NUMBER: {AttributeProto.T_FIELD_NUMBER: None}
        },
    }
}
_RAW, _FLOATS = TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER
# A message with more fields has one for each of its values, and protobuf reads those far quicker.
_MOST_FIELDS, _MOST_GRAPH_FIELDS = 64, 1 << 18


class Span(NamedTuple):
    offset: int
    length: int


class _Field(NamedTuple):
    number: int
    start: int
    # It is None unless the field is a message, bytes or a packed list.
    content: Span | None
    end: int


def read_outline(file: IO[bytes]) -> tuple[bytes, dict[str, Span]]:
    """Each tensor that is left out becomes external data, whose location is a key of the spans."""
    reader = _Reader(file)
    data = reader.read_message(Span(0, file.seek(0, os.SEEK_END)), _ROUTES, _MOST_FIELDS)
    return data, reader.spans


def read_onnx(path: Path) -> ModelProto:
    """The model, with any external weights left on disk."""
    return parse_model(path.read_bytes(), path)


def parse_model(data: bytes, path: Path) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(data)
    except DecodeError:
        raise ModelError(f"{path.name} is a damaged or truncated ONNX file") from None
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{path.name} is a damaged or truncated ONNX file: it has no whole graph")
    graph = model.graph
    # Protobuf hands over text that is not UTF-8 as bytes.
    nodes = walk_nodes(graph.node)
    names: list[object] = [name for node in nodes for name in (node.op_type, *node.output)]
    if bytes in map(type, names + [value.name for value in [*graph.input, *graph.output]]):
        raise ModelError(f"{path.name} is damaged: a name in it is not UTF-8")
    return model


class _Reader:
    """Whatever it does not understand it copies, and protobuf then judges that."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.spans: dict[str, Span] = {}
        # No file can name this location itself.
        self._prefix = secrets.token_hex(8)

    def read_message(self, span: Span, routes: Mapping[int, Any], most_fields: int) -> bytes:
        pieces, copied = [], span.offset
        for field in self._list_fields(span, most_fields):
            if field.content and field.content.length >= LARGE_BYTES and field.number in routes:
                if (inner := routes[field.number]) is None:
                    data = self._read_tensor(field.content)
                else:
                    most = _MOST_GRAPH_FIELDS if routes is _ROUTES else _MOST_FIELDS
                    data = self.read_message(field.content, inner, most)
                key = encode_varint(field.number << 3 | LENGTH_DELIMITED)
                pieces += [self._copy(copied, field.start), key, encode_varint(len(data)), data]
                copied = field.end
        return b"".join([*pieces, self._copy(copied, span.offset + span.length)])

    def _read_tensor(self, span: Span) -> bytes:
        fields, end = self._list_fields(span, _MOST_FIELDS), span.offset + span.length
        found = [field for field in fields if field.number in (_RAW, _FLOATS)]
        if len(found) == 1 and (values := found[0].content) and fields[-1].end == end:
            rest = self._copy(span.offset, found[0].start) + self._copy(found[0].end, end)
            if tensor := _parse_plain_tensor(rest, found[0].number, values.length):
                location = f"{self._prefix}-{len(self.spans)}"
                self.spans[location] = values
                set_location(tensor, location)
                data: bytes = tensor.SerializeToString()
                return data
        return self._copy(span.offset, end)

    def _list_fields(self, span: Span, most: int) -> list[_Field]:
        return list(islice(self._walk_fields(span), most)) if span.length >= LARGE_BYTES else []

    def _walk_fields(self, span: Span) -> Iterator[_Field]:
        at, end = span.offset, span.offset + span.length
        while at < end:
            head = self._copy(at, at + 20)
            (key, size), content = read_varint(head, 0), None
            if key & 7 in (VARINT, LENGTH_DELIMITED):
                value, size = read_varint(head, size)
                if key & 7 == LENGTH_DELIMITED:
                    content, size = Span(at + size, value), size + value
            elif key & 7 in FIXED_BYTES:
                size += FIXED_BYTES[key & 7]
            else:
                return
            if at + size > end:
                return
            yield _Field(key >> 3, at, content, at := at + size)

    def _copy(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _parse_plain_tensor(data: bytes, field: int, length: int) -> TensorProto | None:
    """Give None unless the values that are missing from `data` are just the array's bytes."""
    try:
        tensor: TensorProto = TensorProto.FromString(data)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except (DecodeError, KeyError):
        return None
    # Shape inference may have to read a tensor of indices, however large it is.
    if tensor.data_type in (TensorProto.INT32, TensorProto.INT64):
        return None
    is_raw = tensor.data_type == TensorProto.FLOAT or (field == _RAW and not dtype.hasobject)
    is_whole = min(tensor.dims, default=0) > 0 and math.prod(tensor.dims) * dtype.itemsize == length
    return (
        tensor
        if is_raw and is_whole and not (tensor.data_location or tensor.external_data)
        else None
    )
