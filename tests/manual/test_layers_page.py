"""The reference of layers is current, and leaves out no class and no field."""

import dataclasses
import re

import pytest

from ndserve import layers
from tests.manual.layers_page import PAGE, make_page
from tests.support.manual import section


def list_public(module):
    found = (getattr(module, name) for name in module.__all__)
    bases = layers.Layer, layers.Activation
    return [x for x in found if isinstance(x, type) and issubclass(x, bases) and x not in bases]


def find_explained(text, first_cells=""):
    """The fields whose rows have a type, a default and a sentence."""
    return set(re.findall(rf"^{first_cells}\| `(\w+)` \| .+ \| .+ \| .+\. \|$", text, re.MULTILINE))


def test_the_page_is_current():
    assert PAGE.read_text() == make_page(), "run: python -m tests.oracle table"


@pytest.mark.parametrize("cls", list_public(layers), ids=lambda cls: cls.__name__)
def test_each_field_of_a_layer_is_explained(cls):
    entry = section(PAGE.name, cls.__name__)
    family = PAGE.read_text().partition(f"\n### {cls.__name__}\n")[0].rpartition("\n## ")[2]
    shared = set(re.findall(r"`(\w+)`", entry.partition("Shared fields")[2].partition("\n")[0]))
    explained = find_explained(entry) | shared & find_explained(family.partition("\n### ")[0])
    assert explained == {field.name for field in dataclasses.fields(cls)} - {"name"}
    assert "**Input shape:**" in entry and "**Output shape:**" in entry


def test_each_field_of_an_activation_is_explained():
    text = section(PAGE.name, "Activations")
    for cls in list_public(layers.activations):
        assert f"| `{cls.__name__}(" in text
        explained = find_explained(text, rf"\| `{cls.__name__}` ")
        assert explained == {field.name for field in dataclasses.fields(cls)}
