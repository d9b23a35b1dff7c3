"""A change to the public surface has to be made on purpose."""

import re

import ndserve
from ndserve import layers
from ndserve.layers.tracing.component import BY_DL4J_CLASS
from tests import observed
from tests.support.manual import section
from tests.surface import PINNED, surface


def test_the_surface_is_the_pinned_one():
    hint = "if the change is meant, run `python -m tests.surface`"
    assert surface().splitlines() == PINNED.read_text().splitlines(), hint


def test_the_running_product_shows_what_is_pinned():
    hint = "if the change is meant, run `python -m tests.observed`"
    assert observed.observed().splitlines() == observed.PINNED.read_text().splitlines(), hint


def test_the_plug_in_members_are_those_of_the_manual():
    for name in "Activation", "Builder", "Layer", "Tensor":
        block = re.search(rf"^ndserve\.layers\.{name}\b.*\n((?: .*\n)+)", PINNED.read_text(), re.M)
        pinned = set(re.findall(r"^    ([a-z].*)", block[1].replace("'", '"'), re.M))
        assert set(re.findall(r"^- \*\*`(.*?)`", section("layers.md", name), re.M)) == pinned


def test_every_class_that_reads_dl4j_is_public():
    ours = {cls.__name__ for cls in BY_DL4J_CLASS.values() if cls.builtin}
    assert ours - {*layers.__all__, *layers.activations.__all__} == set()


def test_completion_offers_the_names_that_are_imported_on_first_use():
    assert {"load", "Client", "create_app"} <= set(dir(ndserve))
