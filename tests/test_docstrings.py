"""The examples in the docstrings of the top-level names run, and print what they say."""

import doctest

import numpy as np
import pytest

import ndserve
from tests.support.paths import ROOT


@pytest.mark.parametrize("name", ["Model", "Step", "create_app", "load"])
def test_the_examples_run(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {"ndserve": ndserve, "np": np, "Step": ndserve.Step}
    runner = doctest.DocTestRunner(verbose=False)
    for test in doctest.DocTestFinder().find(getattr(ndserve, name), globs=names):
        runner.run(test)
    assert runner.tries and not runner.failures
