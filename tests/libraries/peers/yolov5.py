"""The older YOLOv5, with objectness, as its `detect.py` runs an ONNX file."""

import functools
from importlib.resources import files
from unittest import mock

import cv2
import torch
import yaml
from yolov5.export import export_onnx
from yolov5.models.yolo import DetectionModel
from yolov5.utils.augmentations import letterbox
from yolov5.utils.general import non_max_suppression, scale_boxes
from yolov5.utils.loss import ComputeLoss

from tests.libraries.peers.common import best_boxes, open_graph
from tests.libraries.peers.training import NAMES, SIZE, train


def save(name, folder):
    network = DetectionModel(_yaml("models/yolov5n.yaml") | {"width_multiple": 0.125}, nc=3)
    network.names, network.hyp = NAMES, _yaml("data/hyps/hyp.scratch-low.yaml")
    criterion = ComputeLoss(network)
    train(network, lambda pixels, rows: criterion(network(pixels), rows)[0], steps=700, rate=1e-2)
    network.model[-1].export = True
    # The package is older than torch's new exporter, which has become the default.
    with mock.patch("torch.onnx.export", functools.partial(torch.onnx.export, dynamo=False)):
        pixels = torch.zeros(1, 3, SIZE, SIZE)
        network(pixels)
        export_onnx(network, pixels, folder / "model.pt", 17, dynamic=False, simplify=False)


class Oracle:
    def __init__(self, folder):
        self._run = open_graph(folder / "model.onnx")

    def prepare(self, photo):
        padded, _, _ = letterbox(cv2.imread(photo), SIZE, auto=False)
        return cv2.cvtColor(padded, cv2.COLOR_BGR2RGB).transpose(2, 0, 1)[None].astype("f4") / 255

    def answer(self, photo, threshold):
        raw = self._run(self.prepare(photo))["output0"]
        [rows] = non_max_suppression(torch.from_numpy(raw), threshold or 0.25, 0.45)
        rows[:, :4] = scale_boxes((SIZE, SIZE), rows[:, :4], cv2.imread(photo).shape)
        return best_boxes(rows, NAMES)


def _yaml(name):
    return yaml.safe_load((files("yolov5") / name).read_text())
