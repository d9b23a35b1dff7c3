"""ndserve against DL4J itself, on networks that are not among the committed ones."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from .comparison import Outcome, judge, table
from .gradients import comparison as gradients
from .gradients.recording import record_gradients
from .jvm import LATEST, Jvm, missing_tools
from .recording import record_seed
from .specs import FAMILIES


@pytest.mark.live
@pytest.mark.skipif(bool(missing_tools()), reason="running DL4J needs mvn and java on the PATH")
@pytest.mark.slow
def test_fresh_networks_agree_with_dl4j(tmp_path: Path) -> None:
    first = int(os.environ.get("ORACLE_SEED", 10_000))
    with Jvm(LATEST) as jvm:
        seeds = range(first, first + len(FAMILIES), 3)
        cases = [record_seed(jvm, seed, tmp_path) for seed in seeds]
        differentiated = [case for case in cases[::2] if case.runs]
        for case in differentiated:
            record_gradients(jvm, case)

    verdicts, backward = list(map(judge, cases)), list(map(gradients.judge, differentiated))
    failures = [str(verdict) for verdict in verdicts + backward if verdict.failed]
    assert not failures, "\n".join([f"ORACLE_SEED={first}", *failures, table(verdicts)])
    # If DL4J could not start, it would reject every network and nothing would be compared.
    assert sum(v.outcome is Outcome.AGREED for v in verdicts) > 0.8 * len(seeds), table(verdicts)
    agreed = sum(v.outcome is gradients.Outcome.AGREED for v in backward)
    assert agreed > 0.4 * len(backward), gradients.table(backward)
