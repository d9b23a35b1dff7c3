"""Reports and log lines, whose times differ in each run, still read as the manual shows them."""

import re
import shutil

import pytest

from tests.manual.answers import matches
from tests.support.manual import blocks
from tests.support.paths import MODELS
from tests.support.server import serving, wait_until

pytestmark = pytest.mark.slow


def has_the_words(shown, printed):
    """Whatever holds a digit may differ."""
    return matches(re.sub(r'[^\s"=/]*\d[^\s"=/]*', "...", shown), printed)


def test_the_load_reports_have_the_words_that_are_printed(ndserve, address):
    sweep, missed, *_ = blocks("load-testing.md", "text")
    load = f"load {address} --model digits --duration 0.1s --warm-up 0"
    _, printed = ndserve(f"{load} --concurrency 1,4,16,64")
    assert has_the_words(sweep, printed), printed
    status, printed = ndserve(f"{load} --rate 500,2000000 --max-p99 0.001ms")
    assert status == 3
    assert has_the_words(missed, printed), printed


def test_the_log_line_has_the_fields_that_are_written(tmp_path):
    [shown] = blocks("operations.md", "text", "Logs and traces")
    zipped = shutil.copytree(MODELS / "digits", tmp_path / "digits") / "model.zip"
    with serving(tmp_path) as server:
        zipped.write_bytes(zipped.read_bytes()[:1000])
        server.post("/v2/repository/models/digits/load")
        line = wait_until(lambda: re.search(r".* request .*\n", server.logged))[0]
    assert has_the_words(shown, line), line
