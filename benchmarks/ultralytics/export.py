"""Exports YOLOv8n at its full size. As a program, it gives the graph a free batch and size."""

# Importing this first turns off the library's reporting.
import tests.libraries.peers.ultralytics  # noqa: F401

# isort: split
import contextlib
import sys
from pathlib import Path

import torch
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox
from ultralytics.utils import ASSETS
from ultralytics.utils.patches import imread

_CANDIDATES, _THRESHOLD = 60, 0.25


def export(folder: Path, photo: str, dynamic: bool = False) -> str:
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
        return str(folder / model.export(format="onnx", dynamic=dynamic))


if __name__ == "__main__":
    export(Path(sys.argv[1]), str(ASSETS / "bus.jpg"), dynamic=True)
