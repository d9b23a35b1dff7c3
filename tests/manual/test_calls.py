"""The manual's calls from other languages."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from tests.manual.blank import work_out_blank
from tests.support.manual import ADDRESS, blocks
from tests.support.paths import ROOT

DIRECT = os.environ | {"no_proxy": "*"}


@pytest.mark.parametrize(
    ("language", "program", "name"),
    [("sh", "sh", "call.sh"), ("java", "java", "Predict.java"), ("js", "node", "call.mjs")],
)
def test_the_call_from_each_language_gets_a_label(language, program, name, address, tmp_path):
    if not (shutil.which(program) and shutil.which("curl")):
        pytest.skip(f"needs {program} and curl")
    [text] = blocks("http.md", language)
    (tmp_path / name).write_text(text.replace(ADDRESS, address))
    printed = subprocess.check_output([program, tmp_path / name], cwd=ROOT, env=DIRECT)
    [[best]] = json.loads(printed)["top"]["output"]
    if language == "sh":
        assert best["label"] == "3"
    else:
        scores, _ = work_out_blank()
        assert best["label"] == str(scores.argmax())
        got = json.loads(printed)["outputs"]["output"]["data"]
        np.testing.assert_allclose(got, [scores], rtol=1e-5)
