"""Ultralytics' networks, exported by it, and its `predict` on the exported file."""

import contextlib
import copy
import functools
import re

import torch
from ultralytics import RTDETR, YOLO, settings
from ultralytics.cfg import get_cfg
from ultralytics.nn import tasks
from ultralytics.utils.patches import imread

from tests.libraries.peers.common import best_boxes, best_classes
from tests.libraries.peers.training import NAMES, SIZE, train

settings.update(sync=False)

# Each has the file that describes its network, and the options of its export. `nms=False` selects
# the head that needs no suppression.
_EXPORTS = {
    "yolov8": ("yolov8n.yaml", {}),
    "yolov8-nms": ("yolov8n.yaml", {"nms": True}),
    "yolov8-dynamic": ("yolov8n.yaml", {"dynamic": True}),
    "yolov8-oblong": ("yolov8n.yaml", {"imgsz": (64, 128)}),
    "yolov8-two-classes": ("yolov8n.yaml", {}),
    "yolov5u": ("yolov5n.yaml", {}),
    "yolo11": ("yolo11n.yaml", {}),
    "yolov10": ("yolov10n.yaml", {"nms": False}),
    "yolo26": ("yolo26n.yaml", {"nms": False}),
    "yolo26-raw": ("yolo26n.yaml", {}),
    "yolov8-rtdetr": ("yolov8n-rtdetr.yaml", {}),
    "yolov8-cls": ("yolov8n-cls.yaml", {}),
    "yolov8-seg": ("yolov8n-seg.yaml", {}),
    "yolov8-pose": ("yolov8n-pose.yaml", {}),
    "yolov8-obb": ("yolov8n-obb.yaml", {}),
}
_COUNTS = {0: "none", 1: "one", 2: "two", 3: "three", 4: "four"}


def save(name, folder):
    description, options = _EXPORTS[name]
    model = (RTDETR if "rtdetr" in description else YOLO)(description)
    if model.task == "detect":
        classes = 2 if name == "yolov8-two-classes" else len(NAMES)
        model.model = copy.deepcopy(_detector(description, classes))
    elif model.task == "classify":
        model.model = _counter(description)
    network = model.model
    network.task, network.args, network.pt_path = model.task, vars(get_cfg()), "model.pt"
    # The export is named after the weights, and a relative name keeps paths out of its metadata.
    with contextlib.chdir(folder):
        model.export(format="onnx", **{"imgsz": SIZE} | options)


class Oracle:
    def __init__(self, folder):
        self._model = YOLO(folder / "model.onnx")
        # For a graph of free size, `predict` takes 640 unless it is told the size of the export.
        is_free = _EXPORTS[folder.name][1].get("dynamic")
        self._options = {"rect": False} | ({"imgsz": SIZE} if is_free else {})

    def prepare(self, photo):
        self._model.predict(photo, **self._options)
        return self._model.predictor.preprocess([imread(photo)]).numpy()

    def answer(self, photo, threshold):
        # A predictor remembers the last threshold that it was given.
        self._model.predictor = None
        options = {"conf": threshold} if threshold else {}
        [result] = self._model.predict(photo, **self._options, **options)
        if result.probs:
            return best_classes(result.probs.data, result.names)
        return best_boxes(result.boxes.data, result.names)


def _narrow(description):
    config = tasks.yaml_model_load(description)
    config["scales"]["n"] = [0.33, 0.125, 512]
    return config


@functools.cache
def _detector(description, classes):
    config = _narrow(description)
    if "rtdetr" in description:
        # These are the decoder's width, queries, points, heads, layers and feed-forward width.
        config["head"][-1][-1] += [32, 20, 4, 4, 2, 64]
        return _trained(tasks.RTDETRDetectionModel(config, nc=classes), classes, rate=2e-3)
    network = tasks.DetectionModel(config, nc=classes)
    head = network.model[-1]
    # A new head expects large, rare objects, and would spend most of the steps unlearning that.
    for bias in _last_biases(head, "cv2"):
        if head.reg_max > 1:
            bias.copy_(-0.6 * torch.arange(head.reg_max).repeat(4))
    for bias in _last_biases(head, "cv3"):
        bias.fill_(-4)
    _trained(network, classes, rate=1e-2)
    # So little training leaves the scores low. Raising them lets more boxes pass and overlap.
    for bias in _last_biases(head, "cv3"):
        bias.add_(1)
    return network


def _last_biases(head, branch):
    """The branch `cv2` gives the boxes, and `cv3` the scores."""
    return [
        x.data for name, x in head.named_parameters() if re.search(rf"{branch}.\d.2.bias", name)
    ]


def _trained(network, classes, rate):
    network.args, network.nc = get_cfg(), classes
    network.names = {index: NAMES[index] for index in range(classes)}

    def loss(pixels, rows):
        rows = rows[rows[:, 1] < classes]
        truth = {"batch_idx": rows[:, 0], "cls": rows[:, 1:2], "bboxes": rows[:, 2:]}
        return network.loss({"img": pixels} | truth)[0]

    return train(network, loss, steps=400, rate=rate)


def _counter(description):
    """This classifier tells how many shapes there are."""
    network = tasks.ClassificationModel(_narrow(description), nc=len(_COUNTS))
    network.names = _COUNTS

    def loss(pixels, rows):
        counts = torch.bincount(rows[:, 0].long(), minlength=len(pixels))
        return network.loss({"img": pixels, "cls": counts})[0]

    return train(network, loss, steps=150)
