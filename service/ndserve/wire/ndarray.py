"""Reads one array off the wire: an NDArray, plain lists, a .npy, or a map of msgpack-numpy.

An NDArray is a dtype, a shape, and the values in C order and little-endian. Nothing is unpickled.
"""

import io
import math
import re
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from ndserve.core.errors import NPY_ERRORS, InputError, quoted
from ndserve.core.source import Array
from ndserve.core.table import STRING

MOST_AXES = 16
_LARGEST_SIZE = 2**63 - 1
# An empty array costs its sender nothing, so the limit on a body does not bound its other sizes.
_LARGEST_EMPTY = 1 << 24

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMPY_NAMES = ["float32", "float64", "float16", *_INTEGERS, "bool"]
# In konduit-serving FLOAT has 32 bits, while to NumPy "float" has 64.
_FOREIGN_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "double": "float64", "float": "float64"}
_FOREIGN_NAMES |= {f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)}
_FOREIGN_NAMES |= {name.upper(): name for name in _NUMPY_NAMES}
DTYPES = {
    name: np.dtype(numpy_name).newbyteorder("<")
    for name, numpy_name in ({name: name for name in _NUMPY_NAMES} | _FOREIGN_NAMES).items()
}
# `dtype.name` is slow enough to show in a small request.
NAMES: dict[np.dtype[Any], str] = {np.dtype(name): name for name in _NUMPY_NAMES}
NAMES[np.dtype(object)] = STRING

# msgpack-numpy writes a small map whose first key is bytes, which no other body has.
MSGPACK_NUMPY = re.compile(rb"[\x83-\x85]\xc4")

_TYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_HEADERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
_MOST_HEADER_BYTES = 1 << 14
_FIELDS = msgspec.msgpack.Decoder(dict[bytes, Raw])

# NumPy would evaluate a caller's header twice, and then say so in the log.
warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header")


def _nest_lists(depth: int) -> Any:
    """Make the type of nested lists of numbers, by which the parser stops at anything else."""
    number: Any = int | float | bool | None
    item = number | _nest_lists(depth - 1) if depth > 1 else number
    return list[item]  # type: ignore[valid-type]


if TYPE_CHECKING:
    Lists = list[Any]
else:
    Lists = _nest_lists(MOST_AXES)
Name = Annotated[str, Meta(max_length=4096)]


class NDArray(Struct, forbid_unknown_fields=True, gc=False):
    dtype: Name
    shape: tuple[int, ...]
    # From msgpack the memoryview lies in the request's own buffer; from JSON it is decoded base64.
    data: memoryview | Lists | int | float | bool


def to_array(what: str, tensor: NDArray) -> Array:
    dtype, shape, data = DTYPES.get(tensor.dtype), tensor.shape, tensor.data
    if dtype is None:
        expected = ", ".join(_NUMPY_NAMES)
        raise InputError(f"{what} has dtype {quoted(tensor.dtype)}; expected one of {expected}")
    if isinstance(data, memoryview):
        return from_buffer(what, dtype, shape, data)
    _check_shape(what, shape)
    return _from_lists(what, data, dtype, shape)


def from_plain_lists(what: str, data: Lists) -> Array:
    """With no dtype stated, whole numbers stay exact."""
    try:
        array = np.array(data)
        array = np.array(data, np.float64) if array.dtype == object else array
    except ValueError:
        raise InputError(f"{what} is ragged; expected evenly nested lists of numbers") from None
    except OverflowError:
        raise InputError(f"{what} holds a number that is too large") from None
    if array.dtype.kind == "f" and array.size and 2**53 <= np.abs(array).max() <= 2**64:
        with suppress(OverflowError):
            exact = _to_integers(data, array, np.dtype("uint64" if array.min() >= 0 else "int64"))
            return array if exact is None else exact
    return array


def from_buffer(what: str, dtype: np.dtype[Any], shape: tuple[int, ...], data: memoryview) -> Array:
    _check_shape(what, shape)
    needed = math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        if needed > _LARGEST_SIZE:
            raise _refuse_shape(what, shape)
        raise InputError(f"{what}: {dtype} {list(shape)} needs {needed} bytes, got {len(data)}")
    return np.ndarray(shape, dtype, data)


def from_npy(what: str, data: bytes) -> Array:
    """Give a view of `data`. `np.load` would allocate whatever the header claims."""
    file = io.BytesIO(data[:_MOST_HEADER_BYTES])
    try:
        major, _ = np.lib.format.read_magic(file)
        shape, is_fortran, dtype = _HEADERS[major](file)
    except NPY_ERRORS as error:
        raise InputError(f"{what} is not a valid .npy: {quoted(error)}") from None
    if not all(type(size) is int and abs(size) < 2**63 for size in shape):
        raise InputError(f"{what} is not a valid .npy: its shape is not of whole numbers in range")
    values, dtype = memoryview(data)[file.tell() :], _parse_dtype(what, dtype.str)
    if is_fortran:
        return from_buffer(what, dtype, shape[::-1], values).T
    return from_buffer(what, dtype, shape, values)


def from_msgpack_numpy(what: str, data: bytes | Raw) -> Array:
    try:
        fields = _FIELDS.decode(data)
        name = msgspec.msgpack.decode(fields[b"type"], type=str)
        dtype = _parse_dtype(what, name)
        shape = msgspec.msgpack.decode(fields.get(b"shape", b"\x90"), type=tuple[int, ...])
        values = msgspec.msgpack.decode(fields[b"data"], type=memoryview)
    except (ValueError, KeyError, RecursionError) as error:
        raise InputError(
            f"{what} is not msgpack-numpy's map of a real array: {quoted(error)}"
        ) from None
    return from_buffer(what, dtype, shape, values)


def _from_lists(what: str, data: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    if count > _LARGEST_SIZE:
        raise _refuse_shape(what, shape)
    try:
        with np.errstate(over="raise"):
            array = np.array(data, dtype if dtype.kind == "f" else np.float64)
            # float64 finds the shape and any fractions, but it would round a large integer.
            exact = array if dtype.kind == "f" else _to_integers(data, array, dtype)
    except ValueError:
        raise InputError(
            f"{what}: the data is ragged; expected a flat or evenly nested list of numbers"
        ) from None
    except (OverflowError, FloatingPointError):
        exact = None
    if exact is None:
        raise InputError(f"{what}: the data holds values that are not {dtype}")
    if exact.shape not in (shape, (count,)) and (count or exact.size):
        raise InputError(
            f"{what}: shape {list(shape)} needs {count} values, flat or nested in that shape; "
            f"got {exact.size} in shape {list(exact.shape)}"
        )
    return exact.reshape(shape)


def _to_integers(data: Any, floats: Array, dtype: np.dtype[Any]) -> Array | None:
    if not np.isfinite(floats).all():
        return None
    array = np.array(data, dtype)
    return array if (array == floats).all() else None


def _check_shape(what: str, shape: tuple[int, ...]) -> None:
    """Whether a size may be zero is for the model to say."""
    if len(shape) > MOST_AXES or (shape and min(shape) < 0):
        raise _refuse_shape(what, shape)
    if 0 in shape and math.prod(filter(None, shape)) > _LARGEST_EMPTY:
        raise InputError(
            f"{what} is empty, with the shape {quoted(list(shape))}; its other sizes may "
            f"multiply to {_LARGEST_EMPTY} at most"
        )


def _refuse_shape(what: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"{what} has shape {quoted(list(shape[: MOST_AXES + 1]))}; expected up to {MOST_AXES} "
        "sizes that are not negative, and whose product fits in 64 bits"
    )


def _parse_dtype(what: str, name: str) -> np.dtype[Any]:
    if not _TYPE.fullmatch(name):
        raise InputError(f"{what} has dtype {quoted(name)}; expected booleans, integers or floats")
    return np.dtype(name)
