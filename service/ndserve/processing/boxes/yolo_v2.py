"""Decodes a YOLOv2 output into boxes, by the rules of DL4J's YoloUtils."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndserve.core.card import YoloSpec
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.source import Array
from ndserve.processing.pictures.preparation import Frame

# A whole batch may have this many times `max_boxes`.
_FULL_IMAGES = 10
# Boxes whose rivals are found together: few enough that the table of pairs stays in the cache.
_BLOCK = 32


@dataclass(frozen=True)
class Detection:
    label: str
    class_index: int
    # That there is an object here, and that it is of this class.
    confidence: float
    probability: float
    # x1, y1, x2, y2 in pixels.
    box: tuple[float, float, float, float]


def as_json(detection: Detection) -> dict[str, Any]:
    return {
        "label": detection.label,
        "class": detection.class_index,
        "confidence": detection.confidence,
        "probability": detection.probability,
        "box": detection.box,
    }


def check_thresholds(threshold: float, iou: float) -> None:
    for name, value in (("threshold", threshold), ("iou", iou)):
        if not (isinstance(value, int | float | np.number) and 0 <= value <= 1):
            raise InputError(f"{name} is {value}; expected a number from 0 to 1")


def decode(
    output: Array,
    spec: YoloSpec,
    frame: Frame | Sequence[Frame],
    labels: Sequence[str] | None,
    threshold: float,
    iou: float,
    limits: Limits,
) -> list[list[Detection]]:
    """For each image of the batch, its boxes with the best first. One frame serves for all."""
    placed = decode_placed(output, spec, frame, labels, threshold, iou, limits)
    return [[detection for detection, _ in image] for image in placed]


def decode_placed(
    output: Array,
    spec: YoloSpec,
    frame: Frame | Sequence[Frame],
    labels: Sequence[str] | None,
    threshold: float,
    iou: float,
    limits: Limits,
) -> list[list[tuple[Detection, list[int]]]]:
    """As `decode`, with the column, row and prior that each box came from."""
    cells = _cells(output, spec)
    with np.errstate(all="ignore"):
        objectness = cells[..., 4].astype(np.float64)
        passing = (objectness if spec.activated else _sigmoid(objectness)) >= threshold
        _check_counts(passing.sum(axis=(1, 2, 3)), threshold, limits)
        places = np.argwhere(passing)
        found = cells[passing].astype(np.float64)
        if not spec.activated:
            _activate(found, np.array(spec.priors)[places[:, 3]])
        valid = ~np.isnan(found).any(axis=1)
        places, found = places[valid], found[valid]

        centres = found[:, :2] + places[:, 1:3]
        corners = np.hstack([centres - found[:, 2:4] / 2, centres + found[:, 2:4] / 2])
        images, confidence, classes = places[:, 0], found[:, 4], found[:, 5:].argmax(axis=1)
        kept = _survivors(corners, confidence, images * found.shape[1] + classes, iou)
    kept = kept[np.argsort(-confidence[kept], kind="stable")]
    boxes = corners[kept] / np.tile(cells.shape[1:3], 2)
    frames = [frame] if isinstance(frame, Frame) else frame
    for image, own in enumerate(frames):
        rows = images[kept] == image if len(frames) > 1 else slice(None)
        boxes[rows] = own.to_pixels(boxes[rows])
    columns = (places[kept], classes[kept], confidence[kept], found[kept, 5 + classes[kept]], boxes)
    detections: list[list[tuple[Detection, list[int]]]] = [[] for _ in cells]
    for place, index, sure, likely, box in zip(*(x.tolist() for x in columns), strict=True):
        label = labels[index] if labels and index < len(labels) else str(index)
        detections[place[0]].append((Detection(label, index, sure, likely, tuple(box)), place[1:]))
    return detections


def _cells(output: Array, spec: YoloSpec) -> Array:
    """[images, columns, rows, boxes, 5 + classes], which is the order that DL4J walks them in."""
    boxes = len(spec.priors)
    channels = output.shape[-1 if spec.channels_last else 1] if output.ndim == 4 else 0
    if channels % boxes or channels < 6 * boxes:
        raise InputError(
            f"an output of shape {list(output.shape)} does not hold {boxes} YOLO boxes"
        )
    by_column = output.transpose((0, 2, 1, 3) if spec.channels_last else (0, 3, 2, 1))
    return by_column.reshape(*by_column.shape[:3], boxes, channels // boxes)


def _check_counts(counts: Array, threshold: float, limits: Limits) -> None:
    """Suppression compares pairs, so its time can grow with the square of an image's count."""
    passing = f"pass threshold={threshold}"
    if (most := counts.max(initial=0)) > limits.max_boxes:
        raise limits.exceeded("max_boxes", f"{most} boxes of one image {passing}")
    if (total := counts.sum()) > _FULL_IMAGES * limits.max_boxes:
        found = f"{total} boxes of the batch {passing}, over {_FULL_IMAGES} times one image's limit"
        raise limits.exceeded("max_boxes", found)


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _activate(found: Array, priors: Array) -> None:
    found[:, [0, 1, 4]] = _sigmoid(found[:, [0, 1, 4]])
    found[:, 2:4] = np.exp(found[:, 2:4]) * priors
    odds = np.exp(found[:, 5:] - found[:, 5:].max(axis=1, keepdims=True))
    found[:, 5:] = odds / odds.sum(axis=1, keepdims=True)


def _survivors(corners: Array, confidence: Array, groups: Array, iou: float) -> Array:
    """The indices of the boxes that stay. Only boxes of one group compete."""
    present = np.ones(len(corners), bool)
    if iou > 0:
        order = np.argsort(groups, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(group) > 1:
                present[group] = _standing(corners[group], confidence[group], iou)
    return np.flatnonzero(present)


def _standing(corners: Array, confidence: Array, iou: float) -> Array:
    """Not greedy suppression: a box falls to any better one that has not fallen yet."""
    x1, y1, x2, y2 = corners.T.copy()
    areas = (x2 - x1) * (y2 - y1)
    present, places = np.ones(len(corners), bool), np.arange(len(corners))
    for start in range(0, len(corners), _BLOCK):
        block = np.s_[start : start + _BLOCK, None]
        # Boxes come column by column, so a block's rivals are mostly few.
        near = (x1 < np.fmax.reduce(x2[block])) & (x2 > np.fmin.reduce(x1[block]))
        rivals = np.flatnonzero(near & present & (confidence > confidence[block].min()))
        shared = _overlap(x1, x2, block, rivals) * _overlap(y1, y2, block, rivals)
        beaten = shared / (areas[rivals] + areas[block] - shared) > iou
        beaten &= confidence[rivals] > confidence[block]
        # Only a rival earlier in this block may still fall before its turn comes.
        unsettled = (rivals >= start) & (rivals < places[block])
        present[start : start + _BLOCK] = ~(beaten & ~unsettled).any(axis=1)
        for row in np.flatnonzero(present[start : start + _BLOCK] & beaten.any(axis=1)):
            present[start + row] = not (beaten[row] & present[rivals]).any()
    return present


def _overlap(low: Array, high: Array, block: tuple[slice, None], rivals: Array) -> Array:
    sides: Array = np.minimum(high[rivals], high[block])
    sides -= np.maximum(low[rivals], low[block])
    return sides.clip(0, out=sides)
