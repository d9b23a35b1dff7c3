"""Model.backward against the committed gradients of DL4J, and proof that this check can fail."""

from __future__ import annotations

import shutil
from dataclasses import replace

import pytest

from ndserve.transforms.gradients.rules.registry import RULES

from .. import fixtures
from ..case import Case
from ..jvm import LATEST
from . import record
from .comparison import Outcome, judge, table
from .faults import faults_reaching


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folders = fixtures.unpack_with_gradients(tmp_path_factory.mktemp("gradients"))
    return [Case.load(folder) for folder in folders]


def test_gradients_agree_with_dl4j(cases, request):
    """With --all or --long every network, and otherwise the first to have each class."""
    every = request.config.getoption("--all") or request.config.getoption("--long")
    verdicts, seen = [], set()
    for case in cases:
        if every or not seen.issuperset(case.description.classes):
            verdicts.append(judge(case))
        seen.update(case.description.classes)
    assert not [str(verdict) for verdict in verdicts if verdict.failed]
    agreed = sum(verdict.outcome is Outcome.AGREED for verdict in verdicts)
    assert agreed >= (300 if every else len(verdicts) / 2), table(verdicts)


def first_with(cases, dl4j_class, outcome):
    having = (case for case in cases if dl4j_class in case.description.classes)
    latest = (case for case in having if case.description.release == LATEST)
    return next(case for case in latest if judge(case).outcome is outcome)


@pytest.mark.parametrize(
    ("operator", "dl4j_class", "outcome"),
    [
        ("Conv", "ConvolutionLayer", Outcome.AGREED),
        ("ConvTranspose", "Deconvolution2D", Outcome.AGREED),
        ("BatchNormalization", "BatchNormalization", Outcome.AGREED),
        ("Resize", "Upsampling2D", Outcome.AGREED),
        ("LRN", "LocalResponseNormalization", Outcome.WRONG),
        ("Softmax", "SelfAttentionLayer", Outcome.WRONG),
        ("Exp", "Yolo2OutputLayer", Outcome.CANNOT),
    ],
)
def test_a_rule_that_is_off_by_one_percent_is_caught(
    cases, monkeypatch, operator, dl4j_class, outcome
):
    case, sound = first_with(cases, dl4j_class, outcome), RULES[operator]
    monkeypatch.setitem(RULES, operator, lambda g, *rest: sound([g[0] * 1.01], *rest))
    assert judge(case).outcome is Outcome.DIFFERED


def test_a_difference_from_dl4j_that_no_known_fault_explains_fails(cases, tmp_path):
    case = first_with(cases, "Deconvolution2D", Outcome.AGREED)
    case = replace(case, folder=shutil.copytree(case.folder, tmp_path / "case"))
    passes = record.load(case)
    max(passes[0].gradients.values(), key=lambda gradient: gradient.scale).scale *= 1.002
    record.save(case, passes)
    assert "by no known fault" in str(judge(case))


def test_a_fault_excuses_nothing_after_its_layer(cases):
    case = next(case for case in cases if case.description.family == "local_response_norm_2d")
    run, description = record.load(case)[0], case.description
    assert "LocalResponseNormalization" in faults_reaching(case, run, description.inputs[0])
    assert not faults_reaching(case, run, f"{description.layers[-1]}/W")
