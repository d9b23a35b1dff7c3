"""Java's big-endian data streams, and the arrays that `Nd4j.write` puts in them."""

import math
import struct
from dataclasses import dataclass
from typing import IO, Any, Literal, NoReturn

import numpy as np

from ndserve.core.errors import ModelError, quoted
from ndserve.core.source import Array

# The allocation mode that opens each buffer tells whether its element count has 32 or 64 bits.
_COUNT_FORMATS = {
    "JAVACPP": ">i", "HEAP": ">i", "DIRECT": ">i", "LONG_SHAPE": ">q", "MIXED_DATA_TYPES": ">q",
}  # fmt: skip
_DTYPES = {
    "FLOAT": ">f4", "DOUBLE": ">f8", "HALF": ">f2", "BFLOAT16": ">u2", "BOOL": "u1",
    "LONG": ">i8", "INT": ">i4", "SHORT": ">i2", "BYTE": "i1",
    "UINT64": ">u8", "UINT32": ">u4", "UINT16": ">u2", "UBYTE": "u1",
}  # fmt: skip
_MOST_AXES = 32
_BLOCK_BYTES = 1 << 22


class Stream:
    """Reads as Java's DataInputStream does. `size` bounds what a damaged header can ask for."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        self.name = name
        self.remaining = size
        self._file = file

    def refuse_damaged(self, problem: str) -> NoReturn:
        raise ModelError(f"{self.name} is damaged: {problem}")

    def expect(self, count: int) -> None:
        if not 0 <= count <= self.remaining:
            raise ModelError(
                f"{self.name} is truncated: it needs {count} more bytes and has {self.remaining}"
            )

    def read_bytes(self, count: int) -> bytes:
        self.expect(count)
        data = self._file.read(count)
        self.remaining = self.remaining - count if len(data) == count else len(data)
        if len(data) != count:
            self.expect(count)
        return data

    def read_number(self, code: str) -> Any:
        return struct.unpack(code, self.read_bytes(struct.calcsize(code)))[0]

    def read_text(self) -> str:
        return self.read_bytes(self.read_number(">H")).decode("utf-8", "replace")


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    count: int
    mode: str


def read_header(stream: Stream) -> Header:
    """Everything up to an array's first element."""
    _, count, dtype = _read_buffer_header(stream)
    if dtype not in ("INT", "LONG") or not 4 <= count <= 2 * _MOST_AXES + 4:
        stream.refuse_damaged(f"expected an array's shape, found {count} values of type {dtype}")
    rank, *info = _read_elements(stream, dtype, count).tolist()
    if not 0 <= 2 * rank <= count - 4 or min(info[:rank], default=0) < 0:
        stream.refuse_damaged(f"an array has the impossible shape record {[rank, *info]}")
    mode, count, dtype = _read_buffer_header(stream)
    stream.expect(count * np.dtype(_DTYPES[dtype]).itemsize)
    return Header(tuple(info[:rank]), tuple(info[rank : 2 * rank]), dtype, count, mode)


def read_array(stream: Stream) -> Array:
    header = read_header(stream)
    values = _read_elements(stream, header.dtype, header.count)
    values = values.astype(values.dtype.newbyteorder("="))
    if math.prod(header.shape) == 0:
        return values[:0]
    reach = sum((size - 1) * step for size, step in zip(header.shape, header.strides, strict=True))
    fits = reach < header.count and math.prod(header.shape) <= header.count
    if min(header.strides, default=0) < 0 or not fits:
        stream.refuse_damaged(f"an array of shape {list(header.shape)} has {header.count} values")
    strides = [min(step, header.count) * values.itemsize for step in header.strides]
    return np.lib.stride_tricks.as_strided(values, header.shape, strides).copy()


def read_float32(
    stream: Stream, dtype: str, shape: tuple[int, ...], order: Literal["C", "F"]
) -> Array:
    """The next values as C-ordered float32, read in blocks so that they are never held twice."""
    result = np.empty(shape, np.float32)
    stored = result.T if order == "F" else result
    row = math.prod(stored.shape[1:])
    step = max(1, _BLOCK_BYTES // (4 * row))
    for start in range(0, len(stored), step):
        block = stored[start : start + step]
        with np.errstate(over="ignore", invalid="ignore"):
            block[...] = _read_elements(stream, dtype, block.size).reshape(block.shape)
    return result


def _read_buffer_header(stream: Stream) -> tuple[str, int, str]:
    length = stream.read_number(">H")
    mode = stream.read_bytes(min(length, 24, stream.remaining)).decode("latin-1")
    if mode not in _COUNT_FORMATS:
        stream.refuse_damaged(f"expected an array as Nd4j.write saves it, found {quoted(mode)}")
    count, dtype = stream.read_number(_COUNT_FORMATS[mode]), stream.read_text()
    if dtype not in _DTYPES:
        raise ModelError(f"{stream.name} holds an array of type {quoted(dtype)}; expected numbers")
    return mode, count, dtype


def _read_elements(stream: Stream, dtype: str, count: int) -> Array:
    element = np.dtype(_DTYPES[dtype])
    values = np.frombuffer(stream.read_bytes(count * element.itemsize), element)
    if dtype == "BFLOAT16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values
