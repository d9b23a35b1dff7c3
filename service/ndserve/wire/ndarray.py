"""The NDArray: a dtype, a shape, and the values in C order and little-endian."""

import math
from typing import Any

import numpy as np
from msgspec import Struct

from ndserve.errors import InputError, quoted
from ndserve.source import Array

_MOST_AXES = 16
_NUMBERS = {int, float, bool, type(None)}

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMPY_NAMES = ["float32", "float64", "float16", *_INTEGERS, "bool"]
# In konduit-serving FLOAT has 32 bits, while to NumPy "float" has 64.
_FOREIGN_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "double": "float64", "float": "float64"}
_FOREIGN_NAMES |= {f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)}
_FOREIGN_NAMES |= {name.upper(): name for name in _NUMPY_NAMES}
_DTYPES = {
    name: np.dtype(numpy_name).newbyteorder("<")
    for name, numpy_name in ({name: name for name in _NUMPY_NAMES} | _FOREIGN_NAMES).items()
}
# `dtype.name` is slow enough to show in a small request.
NAMES: dict[np.dtype[Any], str] = {np.dtype(name): name for name in _NUMPY_NAMES}


class NDArray(Struct, forbid_unknown_fields=True, gc=False):
    dtype: str
    shape: tuple[int, ...]
    # From msgpack the memoryview lies in the request's own buffer; from JSON it is decoded base64.
    data: memoryview | list[Any] | int | float | bool


def to_array(what: str, tensor: NDArray) -> Array:
    dtype, shape, data = _DTYPES.get(tensor.dtype), tensor.shape, tensor.data
    if dtype is None:
        expected = ", ".join(_NUMPY_NAMES)
        raise InputError(f"{what} has dtype {quoted(tensor.dtype)}; expected one of {expected}")
    if len(shape) > _MOST_AXES or (shape and min(shape) < 1):
        raise InputError(
            f"{what} has shape {quoted(list(shape))}; expected up to {_MOST_AXES} positive sizes"
        )
    if not isinstance(data, memoryview):
        return _from_lists(what, data, dtype, shape)
    needed = math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        raise InputError(f"{what}: {dtype} {list(shape)} needs {needed} bytes, got {len(data)}")
    return np.frombuffer(data, dtype).reshape(shape)


def _from_lists(what: str, data: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    try:
        items = np.array(data, object)
        kinds = set(map(type, items.ravel()))
    except ValueError:
        kinds = {list}
    if not kinds <= _NUMBERS:
        found = "is ragged" if list in kinds else "holds something other than numbers"
        raise InputError(
            f"{what}: the data {found}; expected a flat or evenly nested list of numbers"
        )
    if items.shape not in (shape, (count,)):
        raise InputError(
            f"{what}: shape {list(shape)} needs {count} values, flat or nested in that shape; "
            f"got {items.size} in shape {list(items.shape)}"
        )
    try:
        with np.errstate(over="ignore"):
            array = items.astype(dtype)
        exact = dtype.kind == "f" or bool((array == items).all())
    except (OverflowError, TypeError, ValueError):
        exact = False
    if not exact:
        raise InputError(f"{what}: the data holds values that are not {dtype}")
    return array.reshape(shape)
