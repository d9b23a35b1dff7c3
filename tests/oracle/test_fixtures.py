"""ndserve against the committed recordings of every DL4J release."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import pytest

from . import fixtures
from .case import Case
from .comparison import Outcome, judge
from .jvm import RELEASES

CASES = [
    pytest.param(release, name, marks=pytest.mark.xfail(reason=reason, strict=True))
    if (reason := fixtures.KNOWN_DIFFERENCES.get(name))
    else (release, name)
    for release in RELEASES
    for name in fixtures.case_names(release)
]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    @functools.cache
    def folder_of(release: str) -> Path:
        folder = tmp_path_factory.mktemp("recorded")
        fixtures.unpack(release, folder)
        return folder

    return folder_of


@pytest.mark.parametrize(("release", "name"), CASES)
def test_agrees_with_dl4j(unpacked: Callable[[str], Path], release: str, name: str) -> None:
    verdict = judge(Case.load(unpacked(release) / name))
    assert verdict.outcome is Outcome.AGREED, str(verdict)
