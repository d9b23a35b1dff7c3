"""Shared by both environments, so it needs only NumPy and pytest."""

import os

import numpy as np
import pytest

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


# These are the pipeline's inputs, by the graph's names. An empty text is a gap.
COLUMNS = {
    "age": np.float32([59, 31, 23.5, 70]),
    "plan": np.array(["basic", "pro", "", "l'été, 河"], object),
    "monthly_fee____": np.float32([9.5, 40, 1.25, 0]),
    "visits": np.array([3, 12, 0, 1]),
}
# These are the forest's columns, by their names in its model.toml.
MEASURES = {
    "a": np.array([0.25, np.nan, 1]),
    "b": np.array([-2, 0, 3]),
    "c": np.float32([1, 3, np.nan]),
    "d (€)": np.array([1.5, -1, 0]),
}
REVIEWS = ["A good film", "BAD, bad été", "nothing known"]
CLASSES = ("leaves", "stays", "升级 é")
either_shape = pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
TABLES = {"pipeline": COLUMNS, "forest": MEASURES, "reviews": {"text": np.array(REVIEWS, object)}}
each_table = pytest.mark.parametrize("model", TABLES)


def shape_columns(model, shape):
    """The order is not the model's."""
    return {name: cells.reshape(shape) for name, cells in reversed(TABLES[model].items())}


def assert_classified(model, labels, probabilities):
    """The clients give a string as bytes or as text, by how it came."""
    want = load_expected()
    texts = [x.decode() if isinstance(x, bytes) else x for x in labels]
    assert texts == want[f"{model}_labels"].tolist()
    assert_close(probabilities, want[f"{model}_probabilities"])
