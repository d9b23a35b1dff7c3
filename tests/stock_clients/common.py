"""Shared by both environments, so it needs only NumPy."""

import numpy as np

KEY = "a-key-for-the-tests"
DTYPES = {
    "BOOL": "bool",
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


def extremes(datatype):
    """Two arrays of shape [2, 3] that hold the ends of the type's range."""
    dtype = np.dtype(DTYPES[datatype])
    if dtype.kind == "b":
        values = [0, 1, 1, 0, 0, 0]
    elif dtype.kind == "f":
        values = [np.finfo(dtype).min, np.finfo(dtype).max, np.finfo(dtype).tiny, 0.1, 0, 1]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 7, 0, 1]
    array = np.array(values, dtype).reshape(2, 3)
    return array, array[::-1].copy()
