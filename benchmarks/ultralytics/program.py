"""Exports YOLOv8n, and then times `predict` on it for each photo whose path it is sent."""

# Importing this first turns off the library's reporting.
import tests.libraries.peers.ultralytics  # noqa: F401

# isort: split
import contextlib
import json
import sys
import time
from pathlib import Path
from unittest import mock

import onnxruntime
import torch
from ultralytics import YOLO

from benchmarks.ultralytics.export import export


def load(file: str, photo: str) -> YOLO:
    """onnxruntime would start a thread for each of the machine's cores, and it has only one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    with mock.patch("onnxruntime.InferenceSession", return_value=session):
        model = YOLO(file)
        model.predict(photo)
    torch.set_num_threads(1)
    return model


def main() -> None:
    folder, first = Path(sys.argv[1]), sys.argv[2]
    with contextlib.redirect_stdout(sys.stderr):
        file = export(folder, first)
        model = load(file, first)
    print(json.dumps(file), flush=True)
    for photo in map(json.loads, sys.stdin):
        started = time.perf_counter()
        [result] = model.predict(photo, rect=False)
        total = (time.perf_counter() - started) * 1e3
        rows = result.boxes.data.tolist()
        print(json.dumps([total, result.speed["inference"], rows]), flush=True)


if __name__ == "__main__":
    main()
