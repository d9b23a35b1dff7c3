"""Decodes a YOLOv2 output into boxes, by the rules of DL4J's YoloUtils."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ndserve.card import YoloSpec
from ndserve.errors import InputError
from ndserve.source import Array
from ndserve.vision.images import Frame

# Suppression compares every pair, so its time grows with the square of this.
MOST_CANDIDATES = 10_000


@dataclass(frozen=True)
class Detection:
    label: str
    class_index: int
    # That there is an object here, and that it is of this class.
    confidence: float
    probability: float
    # x1, y1, x2, y2 in pixels.
    box: tuple[float, float, float, float]


def check_thresholds(threshold: float, iou: float) -> None:
    for name, value in (("threshold", threshold), ("iou", iou)):
        if not 0 <= value <= 1:
            raise InputError(f"{name} is {value}; expected a number from 0 to 1")


def decode(
    output: Array,
    spec: YoloSpec,
    frame: Frame,
    labels: Sequence[str] | None,
    threshold: float,
    iou: float,
) -> list[list[Detection]]:
    """For each image of the batch, its boxes with the best first."""
    return [_detections(_cells(image, spec), frame, labels, threshold, iou) for image in output]


def _cells(image: Array, spec: YoloSpec) -> Array:
    """[columns, rows, boxes, 5 + classes], which is the order that DL4J walks them in."""
    boxes = len(spec.priors)
    channels = image.shape[-1 if spec.channels_last else 0] if image.ndim == 3 else 0
    if channels % boxes or channels < 6 * boxes:
        raise InputError(f"an output of shape {list(image.shape)} does not hold {boxes} YOLO boxes")
    by_column = image.transpose(1, 0, 2) if spec.channels_last else image.transpose(2, 1, 0)
    cells = by_column.astype(np.float64).reshape(*by_column.shape[:2], boxes, -1)
    if not spec.activated:
        with np.errstate(over="ignore", invalid="ignore"):
            cells[..., [0, 1, 4]] = 1 / (1 + np.exp(-cells[..., [0, 1, 4]]))
            cells[..., 2:4] = np.exp(cells[..., 2:4]) * spec.priors
            odds = np.exp(cells[..., 5:] - cells[..., 5:].max(axis=-1, keepdims=True))
            cells[..., 5:] = odds / odds.sum(axis=-1, keepdims=True)
    return cells


def _detections(
    cells: Array, frame: Frame, labels: Sequence[str] | None, threshold: float, iou: float
) -> list[Detection]:
    column, row, box = np.nonzero((cells[..., 4] >= threshold) & ~np.isnan(cells).any(axis=-1))
    if len(box) > MOST_CANDIDATES:
        raise InputError(
            f"{len(box)} boxes pass threshold={threshold}; the limit is {MOST_CANDIDATES}"
        )
    found = cells[column, row, box]
    centres = found[:, :2] + np.stack([column, row], axis=1)
    corners = np.hstack([centres - found[:, 2:4] / 2, centres + found[:, 2:4] / 2])
    confidence, classes = found[:, 4], found[:, 5:].argmax(axis=1)
    kept = np.flatnonzero(_survivors(corners, confidence, classes, iou))
    pixels = frame.to_pixels(corners / np.tile(cells.shape[:2], 2))
    return [
        Detection(
            labels[classes[i]] if labels and classes[i] < len(labels) else str(classes[i]),
            int(classes[i]),
            float(confidence[i]),
            float(found[i, 5 + classes[i]]),
            tuple(pixels[i].tolist()),
        )
        for i in kept[np.argsort(-confidence[kept], kind="stable")]
    ]


def _survivors(corners: Array, confidence: Array, classes: Array, iou: float) -> Array:
    """Not greedy suppression: a box falls to any better one that has not fallen yet."""
    present = np.ones(len(corners), bool)
    if iou == 0:
        return present
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        areas = np.prod(corners[:, 2:] - corners[:, :2], axis=1)
        for i, box in enumerate(corners):
            rivals = np.flatnonzero(
                present & (classes == classes[i]) & (confidence > confidence[i])
            )
            sides = np.minimum(corners[rivals, 2:], box[2:]) - np.maximum(
                corners[rivals, :2], box[:2]
            )
            shared = np.prod(np.maximum(sides, 0), axis=1)
            present[i] = not (shared / (areas[rivals] + areas[i] - shared) > iou).any()
    return present
