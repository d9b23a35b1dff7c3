"""Every public name of `ndserve.layers` describes its arguments, and has an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import ndserve
from ndserve import layers
from ndserve.core.source import Variant
from ndserve.layers.tracing.sizes import Size
from tests.surface import PLUG_IN_MEMBERS


def public_objects():
    for module in (layers, layers.activations):
        found = (getattr(module, name) for name in module.__all__)
        yield from (item for item in found if not inspect.ismodule(item))
    for cls, names in PLUG_IN_MEMBERS.items():
        found = (vars(cls).get(name) for name in names if name[0] != "_")
        functions = (getattr(item, "fget", item) for item in found)
        yield from filter(inspect.isfunction, functions)


@pytest.mark.parametrize("item", list(public_objects()), ids=lambda item: item.__qualname__)
def test_the_arguments_are_described_and_the_example_runs(item):
    text = inspect.cleandoc(item.__doc__)
    section = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    # Only ndserve makes these two, so their constructors are not public.
    is_internal = item in (layers.Builder, layers.Tensor)
    arguments = set() if is_internal else set(inspect.signature(item).parameters) - {"self"}
    assert set(re.findall(r"^    (\w+): \S", section, re.MULTILINE)) == arguments

    rows = Size.axis("x", 0)
    g = layers.Builder(Variant(), rows, None)
    names = {"ndserve": ndserve, "np": np, "layers": layers, "Network": ndserve.Network}
    names |= {"__name__": __name__, "g": g, "x": layers.Tensor(g, "x", (rows, 4, 6))}
    examples = doctest.DocTestParser().get_doctest(text, names, item.__qualname__, None, 0)
    failed, tried = doctest.DocTestRunner(verbose=False).run(examples)
    assert tried and not failed
