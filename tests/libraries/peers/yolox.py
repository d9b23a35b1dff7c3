"""YOLOX, as its ONNXRuntime demo runs it."""

import cv2
import numpy as np
import torch
from yolox.data.data_augment import preproc
from yolox.models import YOLOPAFPN, YOLOX, YOLOXHead
from yolox.utils import demo_postprocess, multiclass_nms

from tests.libraries.peers.common import best_boxes, export, open_graph
from tests.libraries.peers.training import NAMES, SIZE, train


def save(name, folder):
    network = YOLOX(YOLOPAFPN(depth=0.33, width=0.125), YOLOXHead(len(NAMES), width=0.125))
    network.head.initialize_biases(0.01)

    def loss(pixels, rows):
        rows = rows * torch.tensor([1, 1, SIZE, SIZE, SIZE, SIZE])
        truths = [rows[rows[:, 0] == index, 1:] for index in range(len(pixels))]
        padded = torch.nn.utils.rnn.pad_sequence(truths, batch_first=True)
        return network(pixels.flip(1) * 255, padded)["total_loss"]

    train(network, loss, steps=400).head.decode_in_inference = False
    export(network, folder / "model.onnx", (1, 3, SIZE, SIZE), "images", ["output"])


class Oracle:
    def __init__(self, folder):
        self._run = open_graph(folder / "model.onnx")

    def prepare(self, photo):
        return preproc(cv2.imread(photo), (SIZE, SIZE))[0][None]

    def answer(self, photo, threshold):
        pixels, ratio = preproc(cv2.imread(photo), (SIZE, SIZE))
        [decoded] = demo_postprocess(self._run(pixels[None])["output"], (SIZE, SIZE))
        centres, sizes, objectness, classes = np.split(decoded, [2, 4, 5], axis=1)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]) / ratio
        rows = multiclass_nms(boxes, objectness * classes, 0.45, score_thr=threshold or 0.3)
        return [] if rows is None else best_boxes(rows)
