"""Runs the tables, and fails when a layer or an activation is missing from them."""

import dataclasses

import pytest

from ndserve import layers
from ndserve.layers import activations
from tests import reference

from .cases import CASES
from .harness import check

WITH_FREE_SIZES = [case for case in CASES if any(axis.free for axis in case.axes)]


def slow_if_also_run_free(case):
    is_free = any(axis.free for axis in case.axes)
    return pytest.param(case, id=case.name, marks=[pytest.mark.slow] if is_free else [])


@pytest.mark.parametrize("case", [slow_if_also_run_free(case) for case in CASES])
def test_fixed_sizes(case, tmp_path):
    check(case, tmp_path, free=False)


@pytest.mark.parametrize("case", WITH_FREE_SIZES, ids=lambda case: case.name)
def test_free_sizes(case, tmp_path):
    check(case, tmp_path, free=True)


def classes_within(value):
    if isinstance(value, list | tuple):
        return set().union(*map(classes_within, value))
    if not dataclasses.is_dataclass(value):
        return set()
    fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return {type(value).__name__} | classes_within(fields)


def test_every_layer_has_a_case_and_a_reference():
    exported = {name: getattr(layers, name) for name in layers.__all__}
    concrete = {
        name
        for name, item in exported.items()
        if isinstance(item, type) and issubclass(item, layers.Layer) and item is not layers.Layer
    }
    assert concrete - classes_within([case.all_layers for case in CASES]) == set()
    assert concrete == set(reference.RULES)


def test_every_activation_has_a_case_and_a_reference():
    assert set(activations.__all__) - classes_within([case.all_layers for case in CASES]) == set()
    assert {name.lower() for name in activations.__all__} == set(reference.ACTIVATIONS)


def test_no_tolerance_is_loose():
    assert max(case.tolerance for case in CASES) <= 1e-4
