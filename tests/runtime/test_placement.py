"""Where onnxruntime puts each node, over CUDA libraries that do nothing. No GPU is involved."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.layers.cases import CASES
from tests.support import idle_cuda
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, *idle_cuda.SKIPS]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle-cuda")
    idle_cuda.build(folder)
    command = [sys.executable, "-m", "tests.runtime.placing", folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"LD_LIBRARY_PATH": folder}, check=True)
    return json.loads((folder / "found.json").read_text())


def test_every_layer_stays_on_the_gpu_masked_and_stateful_too(found):
    graphs = found["layers"]
    assert [graph for graph in graphs if graph["cpu_nodes"]] == []
    assert {graph["case"] for graph in graphs} == {case.name for case in CASES}
    assert len({(graph["masked"], graph["stateful"]) for graph in graphs}) == 4


def test_the_forms_made_for_the_cpu_would_fail_that_check(found):
    assert found["cpu forms"] == ["layer0/LSTM", "layer1/RNN", "layer2/LSTM"]


def test_the_metadata_names_what_runs_on_the_cpu(found):
    assert found["strays"] == {
        "at load": ["always", "scan"],
        "after a mask": ["always", "masked", "scan"],
        "foreign": ["pooled"],
    }


def test_a_model_chooses_its_gpu_and_tf32(found):
    keys = ("device", "device_id", "use_tf32")
    assert [found["defaults"][key] for key in keys] == ["cuda", "0", "0"]
    assert [found["chosen"][key] for key in keys] == ["cuda:1", "1", "1"]


def test_the_gpus_memory_has_the_cap(found):
    assert 4 << 30 < int(found["defaults"]["gpu_mem_limit"]) < 5 << 30


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("cuda", "DeviceError: the device cuda was asked for.*Conv"),
        ("cuda:2", "DeviceError: the device cuda:2 was asked for.*Invalid device ID"),
        ("failed start", "ModelError: .*Invalid device ID"),
        ("failed run", "DeviceError: the device failed"),
    ],
)
def test_a_gpu_that_fails_is_an_error_and_never_the_cpu(found, fault, error):
    assert re.match(error, found[fault] or "no error")
