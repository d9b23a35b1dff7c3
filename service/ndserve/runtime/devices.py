"""Chooses between CUDA and the CPU, by what really works and not by what is installed."""

import contextlib
import ctypes
import io
import math
import os
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime as ort

from ndserve.errors import DeviceError, quoted

Chosen = Literal["cpu", "cuda"]

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"

PROVIDERS: dict[Chosen, list[Any]] = {
    "cpu": [CPU],
    # TF32 keeps ten bits of mantissa, and an exhaustive search repeats for each new shape.
    "cuda": [(CUDA, {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}), CPU],
}

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def choose_device(requested: str) -> Chosen:
    if requested not in ("auto", "cpu", "cuda"):
        raise DeviceError(f"unknown device {quoted(requested)}; expected auto, cpu or cuda")
    if requested == "cpu":
        return "cpu"
    problem = cuda_problem()
    if problem and requested == "cuda":
        raise DeviceError(f"the device cuda was asked for, but CUDA does not work here: {problem}")
    return "cpu" if problem else "cuda"


@cache
def cuda_problem() -> str | None:
    """Why CUDA cannot be used, or None once a convolution has given the right answer on it."""
    if CUDA not in ort.get_available_providers():
        installed = {item.name for item in metadata.distributions()}
        if {"onnxruntime", "onnxruntime-gpu"} <= installed:
            return "onnxruntime overwrote onnxruntime-gpu; uninstall both and reinstall ndserve"
        return "this build of onnxruntime has no CUDA provider"
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver"
    try:
        # Both calls print their complaints, which would spoil a command's output.
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()
            session = ort.InferenceSession(
                _probe(), providers=PROVIDERS["cuda"], enable_fallback=False
            )
        if session.get_providers()[0] != CUDA:
            return "the CUDA libraries did not load; install the `cuda` extra of ndserve"
        [result] = session.run(None, {"x": np.full((1, 1, 2, 2), 3, np.float32)})
    except Exception as error:
        return " ".join(str(error).split())
    return None if result.item() == 36 else f"a test convolution gave {result.item()}, not 36"


def _probe() -> bytes:
    from onnx import parser

    text = """
        <ir_version: 10, opset_import: ["": 21]>
        probe (float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y) { y = Conv(x, x) }
    """
    blob: bytes = parser.parse_model(text).SerializeToString()
    return blob


@cache
def thread_count() -> int:
    """The cores that this process may use. onnxruntime itself ignores affinity and quotas."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
