"""What follows when a GPU fails. Its errors are written out here, and nothing runs on one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

import ndserve
from ndserve.core.limits import OFFLINE_LIMITS
from ndserve.core.source import Variant
from ndserve.loading.models import open_model
from ndserve.runtime import devices, session
from ndserve.runtime.arena import ModelArenas
from ndserve.transforms.guards import guard_look_ups
from tests.support.graphs import write_onnx
from tests.support.zips import write_affine

NODE = "Non-zero status code returned while running Neg node. Name:'n' Status Message: "
NO_KERNEL = "CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available"


@pytest.fixture
def fail(tmp_path, monkeypatch):
    """Makes a served model's next run raise this, and gives the statuses that follow."""
    sessions, opened = [], session.Session._open
    monkeypatch.setattr(session.Session, "_open", lambda x, n: (opened(x, n), sessions.append(x)))
    client = TestClient(ndserve.create_app(write_affine(tmp_path / "m.zip"), device="cpu"))

    def statuses(message, probe):
        def run(*_):
            raise RuntimeError(NODE + message)

        [ours] = sessions
        ours._session, ours._trimmer = SimpleNamespace(_sess=SimpleNamespace(run=run)), None
        ours._device = devices.Device(gpu=0)
        monkeypatch.setattr(devices, "_run_probe", lambda gpu: probe)
        answers = [client.post("/models/m/predict", json=[[1, 2]])]
        answers += [client.get(f"/v2/health/{name}") for name in ("live", "ready")]
        return [answer.status_code for answer in answers]

    yield statuses
    devices.GPU_LOST.clear()


@pytest.mark.parametrize(
    ("message", "probe", "want"),
    [
        (NO_KERNEL, None, [500, 200, 200]),
        ("CUDNN_FE failure 8: HEURISTIC_QUERY_FAILED", None, [500, 200, 200]),
        ("CUFFT failure 6: CUFFT_EXEC_FAILED", "CUDA failure 2: out of memory", [500, 200, 200]),
        ("CUDA failure 700: an illegal memory access", "CUDA failure 700", [500, 503, 503]),
        ("CUDA failure 2: out of memory", "not asked", [503, 200, 200]),
    ],
)
def test_a_fault_is_the_servers_and_a_dead_gpu_is_neither_live_nor_ready(
    fail, message, probe, want
):
    assert fail(message, probe) == want


def test_the_probe_runs_a_kernel_of_onnxruntimes_own():
    probe = onnx.load_from_string(devices.parse_graph(devices._PROBE))
    assert {node.op_type for node in probe.graph.node} == {"Conv", "Neg"}


def test_a_computed_row_number_is_refused_where_gather_would_write_zeros(tmp_path):
    text = """g (int64[N] x) => (float[N] y) <float[3] table = {10, 20, 30}, int64 one = {1}>
        { rows = Add(x, one) y = Gather(table, rows) }"""
    graph = guard_look_ups(
        open_model(write_onnx(tmp_path / "g.onnx", text), {})[2].source.graph(Variant())
    )
    # As on CUDA, this stand-in for Gather never fails.
    model = onnx.load_from_string(graph.model)
    model.graph.node[1].CopyFrom(onnx.helper.make_node("Cast", ["rows"], ["y"], to=1))
    lenient = session.Session(
        replace(graph, model=model.SerializeToString()),
        devices.Device(),
        ModelArenas(OFFLINE_LIMITS),
    )
    assert lenient.run_checked(["y"], {"x": np.array([1, -4])}, None, 0)[0].tolist() == [2, -3]
    for token in 2, -5:
        with pytest.raises(ndserve.InputError, match="outside a table of 3 rows"):
            lenient.run_checked(["y"], {"x": np.array([0, token])}, None, 0)
