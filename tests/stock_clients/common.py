"""Shared by both environments, so it needs only NumPy."""

import os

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


QUERY, SHORT_CUT = "the old river", 3
# Their lengths are in no order, and the last is longer than the models take.
TEXTS = ["every bird sang to good people", "hello", "дом 河, café!", "old river ran past " * 20]


def load_expected():
    """What the NumPy reference gives for the texts. test_stock_clients.py saves it."""
    return np.load(os.environ["EXPECTED"])


def assert_close(got, want):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)
