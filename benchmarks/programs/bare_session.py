"""Opens a graph in onnxruntime, and prints the rise in resident and peak memory, in MB."""

import re
import sys
from pathlib import Path

import onnxruntime as ort


def read_mb(field: str) -> float:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


if __name__ == "__main__":
    before = read_mb("VmRSS")
    session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    print(read_mb("VmRSS") - before, read_mb("VmHWM") - before)
