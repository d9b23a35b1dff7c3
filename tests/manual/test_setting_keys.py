"""The tables of model.toml in models.md must have exactly the keys that the product reads."""

import re

import pytest

from ndserve.core import settings
from tests.support.manual import section

SECTIONS = {
    "image": settings.ImageSettings,
    "detector": settings.DetectorSettings,
    "yolo": settings.YoloSettings,
    "text": settings.TextSettings,
    "table": settings.TableSettings,
}


def find_keys(text, cell=r"^\| ([^|]*)"):
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(cell, text, re.MULTILINE))))


def test_the_keys_at_the_top_are_listed():
    listed = find_keys(section("models.md", "model.toml").partition("\n### ")[0])
    assert listed | {"inputs", "outputs", *SECTIONS} == set(settings.Settings.__struct_fields__)


def test_the_keys_of_inputs_and_outputs_are_listed():
    keys = settings.InputSettings.__struct_fields__ + settings.OutputSettings.__struct_fields__
    assert find_keys(section("models.md", "Inputs and outputs")) == set(keys)


@pytest.mark.parametrize("name", SECTIONS)
def test_the_keys_of_each_section_are_listed(name):
    listed = find_keys(section("models.md"), rf"^\| `\[{name}\]` \|.*\| (.*) \|$")
    assert listed == set(SECTIONS[name].__struct_fields__)
