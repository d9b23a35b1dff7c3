"""What is decided about CUDA, with onnxruntime's answers faked. None of this runs on a GPU."""

import numpy as np
import pytest

from ndserve import DeviceError
from ndserve.runtime import devices


@pytest.fixture
def fake_cuda(monkeypatch):
    def install(provider=devices.CUDA, result=36):
        class Session:
            def __init__(self, model, options, providers, enable_fallback):
                assert providers[0][1]["use_tf32"] == "0" and not enable_fallback

            def get_providers(self):
                return [provider]

            def run(self, outputs, feeds):
                if isinstance(result, Exception):
                    raise result
                return [np.array(result)]

        monkeypatch.setattr(devices.ort, "InferenceSession", Session)
        monkeypatch.setattr(devices.ort, "get_available_providers", lambda: [devices.CUDA])
        monkeypatch.setattr(devices.ort, "preload_dlls", lambda: None)
        monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: None)
        devices.probe_cuda.cache_clear()

    yield install
    devices.probe_cuda.cache_clear()


def test_auto_takes_cuda_when_it_works(fake_cuda):
    fake_cuda()
    assert [devices.choose_device(name) for name in ("auto", "cuda", "cpu")] == [
        "cuda",
        "cuda",
        "cpu",
    ]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"provider": devices.CPU}, "libraries did not load"),
        ({"result": RuntimeError("no kernel image")}, "no kernel image"),
        ({"result": 0}, "gave 0"),
    ],
)
def test_cuda_that_does_not_work_is_never_taken(fake_cuda, fault, reason):
    fake_cuda(**fault)
    assert devices.choose_device("auto") == "cpu"
    with pytest.raises(DeviceError, match=reason):
        devices.choose_device("cuda")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", "cpu:0", "cuda:1\n"])
def test_a_misspelt_device_is_refused(name):
    with pytest.raises(DeviceError, match="expected auto, cpu, cuda or cuda:N"):
        devices.choose_device(name)


def test_the_probe_is_a_real_graph_with_that_answer():
    probe = devices.parse_graph(devices._PROBE)
    session = devices.ort.InferenceSession(probe, providers=[devices.CPU])
    assert session.run(None, {"x": np.full((1, 1, 2, 2), 3, "float32")})[0].item() == 36
