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
from ultralytics.data.augment import LetterBox
from ultralytics.utils.patches import imread

_CANDIDATES, _THRESHOLD = 60, 0.25


def export(folder: Path, photo: str) -> str:
    """The weights are random, and then scaled so that the photo has as many candidates as most."""
    torch.manual_seed(0)
    model = YOLO("yolov8n.yaml")
    padded = LetterBox()(image=imread(photo))
    pixels = torch.from_numpy(padded).flip(2).permute(2, 0, 1)[None] / 255
    network = model.model.train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        network(pixels)
        scores = network.eval()(pixels)[0][0, 4:].amax(0).topk(_CANDIDATES + 1).values
        shift = torch.tensor(_THRESHOLD).logit() - scores[-2:].logit().mean()
        for branch in network.model[-1].cv3:
            branch[-1].bias += shift
    with contextlib.chdir(folder):
        return str(folder / model.export(format="onnx"))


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
