"""Backward graphs stay on the GPU, as onnxruntime's partitioner shows over idle CUDA libraries."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import idle_cuda
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, *idle_cuda.SKIPS]


def test_gradients_stay_on_the_gpu(tmp_path, request):
    idle_cuda.build(tmp_path)
    every = "1" if request.config.getoption("--long") else "29"
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.transforms.gradients.placing", every],
        cwd=ROOT,
        env=os.environ | {"LD_LIBRARY_PATH": tmp_path},
    )
    found = json.loads(printed)
    assert found and {case: nodes for case, nodes in found.items() if nodes} == {}
