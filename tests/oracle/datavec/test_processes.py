"""Random processes against DataVec's answers, both recorded and live."""

import json
import os

import pytest

from ndserve.processing.datavec.steps import STEPS

from ..jvm import LATEST, Jvm, missing_tools
from .comparison import judge
from .recording import read_recorded, record_seed


def check(cases):
    counts, failures = judge(cases)
    assert not failures, "\n".join(failures)
    # Agreement on refusals alone would show little.
    assert counts["equal"] > 5 * counts["processes"], counts
    assert min(counts["filtered"], counts["refused"]) > counts["processes"] / 2, counts


def test_recorded_processes_agree_with_datavec():
    check(read_recorded())


def test_the_recorded_processes_have_every_step():
    text = json.dumps(read_recorded())
    assert {name for name in STEPS if f'.{name}"' not in text} == {"InvalidNumColumns"}


@pytest.mark.live
@pytest.mark.skipif(bool(missing_tools()), reason="running DataVec needs mvn and java on the PATH")
@pytest.mark.slow
def test_fresh_processes_agree_with_datavec():
    first = int(os.environ.get("ORACLE_SEED", 10_000))
    with Jvm(LATEST) as jvm:
        check(record_seed(jvm, seed) for seed in range(first, first + 300))
