"""NumPy's own ways onto the wire: .npy, and the maps of msgpack-numpy. Neither is unpickled."""

import io
import re
import warnings
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from ndserve.core.errors import NPY_ERRORS, InputError, quoted
from ndserve.core.source import Array
from ndserve.wire.ndarray import from_buffer

# A small map whose first key is bytes, which no other body has.
MSGPACK_NUMPY = re.compile(rb"[\x83-\x85]\xc4")

_TYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_HEADERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
_MOST_HEADER_BYTES = 1 << 14
_FIELDS = msgspec.msgpack.Decoder(dict[bytes, Raw])

# It would evaluate a caller's header twice, and then say so in the log.
warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header")


def from_npy(what: str, data: bytes) -> Array:
    """A view of `data`. `np.load` would allocate whatever the header claims."""
    file = io.BytesIO(data[:_MOST_HEADER_BYTES])
    try:
        major, _ = np.lib.format.read_magic(file)
        shape, is_fortran, dtype = _HEADERS[major](file)
    except NPY_ERRORS as error:
        raise InputError(f"{what} is not a valid .npy: {quoted(error)}") from None
    if not all(type(size) is int and abs(size) < 2**63 for size in shape):
        raise InputError(f"{what} is not a valid .npy: its shape is not of whole numbers in range")
    values, dtype = memoryview(data)[file.tell() :], _real_type(what, dtype.str)
    if is_fortran:
        return from_buffer(what, dtype, shape[::-1], values).T
    return from_buffer(what, dtype, shape, values)


def from_msgpack_numpy(what: str, data: bytes | Raw) -> Array:
    try:
        fields = _FIELDS.decode(data)
        name = msgspec.msgpack.decode(fields[b"type"], type=str)
        dtype = _real_type(what, name)
        shape = msgspec.msgpack.decode(fields.get(b"shape", b"\x90"), type=tuple[int, ...])
        values = msgspec.msgpack.decode(fields[b"data"], type=memoryview)
    except (ValueError, KeyError, RecursionError) as error:
        raise InputError(
            f"{what} is not msgpack-numpy's map of a real array: {quoted(error)}"
        ) from None
    return from_buffer(what, dtype, shape, values)


def _real_type(what: str, name: str) -> np.dtype[Any]:
    if not _TYPE.fullmatch(name):
        raise InputError(f"{what} has dtype {quoted(name)}; expected booleans, integers or floats")
    return np.dtype(name)
