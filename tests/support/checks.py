"""Assertions that several test modules make."""

import re

import numpy as np


def assert_refused(response, status, message):
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert re.search(message, response.json()["error"])


def close(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)
