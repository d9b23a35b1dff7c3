"""Chooses between CUDA and the CPU, by what really works and not by what is installed."""

import contextlib
import ctypes
import io
import os
import re
import threading
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from ndserve.core.errors import DeviceError
from ndserve.core.settings import check_device

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"

# This is set once a GPU that worked has stopped working. Only a new process can use it again.
GPU_LOST = threading.Event()

_ERRORS_ONLY, _FATAL_ONLY = 3, 4
_OUT_OF_MEMORY = re.compile(r"Failed to allocate|bad_alloc|out of memory|_ALLOC_FAILED")
# Conv is cuDNN's code. Neg is onnxruntime's own, which is built for fewer kinds of GPU.
_PROBE = "probe (float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y) { z = Neg(x) y = Conv(z, z) }"


class Device(NamedTuple):
    """Where and how a session computes."""

    # This is the number of a GPU, or None for the CPU.
    gpu: int | None = None
    tf32: bool = False

    def list_providers(self, most_bytes: int | None = None) -> list[Any]:
        if self.gpu is None:
            return [CPU]
        options = {
            "device_id": str(self.gpu),
            # TF32 keeps ten bits of mantissa, and an exhaustive search repeats for each new shape.
            "use_tf32": str(int(self.tf32)),
            "cudnn_conv_algo_search": "HEURISTIC",
        }
        cap = {} if most_bytes is None else {"gpu_mem_limit": str(most_bytes)}
        return [(CUDA, options | cap), CPU]


def choose_device(requested: str) -> str:
    """Settle "auto", and refuse a GPU that does not work. Any other name stays as it is."""
    gpu = parse_gpu(check_device(requested))
    problem = None if gpu is None else probe_cuda(gpu)
    if requested == "auto":
        return "cpu" if problem else "cuda"
    if problem:
        raise DeviceError(
            f"the device {requested} was asked for, but CUDA does not work here: {problem}"
        )
    return requested


def parse_gpu(name: str) -> int | None:
    return None if name == "cpu" else int(name.partition(":")[2] or 0)


@cache
def probe_cuda(gpu: int = 0) -> str | None:
    """Say why a GPU cannot be used, or give None once a test run on it has been right."""
    if CUDA not in ort.get_available_providers():
        installed = {item.name for item in metadata.distributions()}
        if {"onnxruntime", "onnxruntime-gpu"} <= installed:
            return "onnxruntime overwrote onnxruntime-gpu; uninstall both and reinstall ndserve"
        return "this build of onnxruntime has no CUDA provider"
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver"
    # Each CUDA session would otherwise warn, outside our log, that its provider is not a plug-in.
    ort.set_default_logger_severity(_ERRORS_ONLY)
    # onnxruntime prints its complaints, which would spoil a command's output.
    with contextlib.redirect_stdout(io.StringIO()):
        return _run_probe(gpu)


def check_gpu(gpu: int) -> None:
    """Set GPU_LOST if a fault was one of those after which CUDA fails every call."""
    if not GPU_LOST.is_set() and (problem := _run_probe(gpu)) and not is_out_of_memory(problem):
        GPU_LOST.set()


def is_out_of_memory(message: str) -> bool:
    return _OUT_OF_MEMORY.search(message) is not None


def _run_probe(gpu: int) -> str | None:
    try:
        ort.preload_dlls()
        session = ort.InferenceSession(
            parse_graph(_PROBE),
            make_quiet_options(1),
            Device(gpu).list_providers(),
            enable_fallback=False,
        )
        if session.get_providers()[0] != CUDA:
            return "the CUDA libraries did not load; install the `cuda` extra of ndserve"
        [result] = session.run(None, {"x": np.full((1, 1, 2, 2), 3, np.float32)})
    except Exception as error:
        return " ".join(str(error).split())[:500]
    return None if result.item() == 36 else f"a test run gave {result.item()}, not 36"


@cache
def parse_graph(text: str) -> bytes:
    from onnx import parser

    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    blob: bytes = model.SerializeToString()
    return blob


def make_quiet_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    # Idle threads would otherwise spin, and keep a core busy between requests.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
