"""The short form of `make fuzz`: the same targets, on a fixed number of inputs."""

import sys

import pytest

from tests.deploy.support import output
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


def test_no_parser_crashes_or_hangs(tmp_path):
    pytest.importorskip("atheris", reason="atheris has no build for this machine")
    flags = "--runs=200", "--seed=1", "--examples=30", f"--folder={tmp_path}"
    _, *rows = output(sys.executable, "-m", "tests.fuzz", *flags, cwd=ROOT).splitlines()
    assert rows and all(int(row.split()[3]) >= 200 and row.endswith("clean") for row in rows)
