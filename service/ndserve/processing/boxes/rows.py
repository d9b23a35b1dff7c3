"""What the families share whose outputs list an image's candidate boxes, as all but YOLOv2's do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import cycle, pairwise
from typing import ClassVar

import numpy as np

from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array
from ndserve.processing.boxes.decoder import BoxDecoder, Boxes, measure_overlap
from ndserve.processing.pictures.geometry import Frame

# A quantized score can pass 1 by this much.
_ROUNDING = 0.01
# The rivals of so many boxes are found together.
_BLOCK = 32


class RowDecoder(BoxDecoder, ABC):
    # An image's part of the first output needs so many values along this axis.
    axis: ClassVar[int] = 1
    fewest_values: ClassVar[int] = 6

    @abstractmethod
    def read_candidates(self, outputs: Sequence[Array], frame: Frame) -> Boxes:
        """Read one image's boxes that pass the threshold. Their places leave the image out."""

    def arrange_rivals(self, boxes: Boxes, frame: Frame) -> tuple[Array, Array]:
        """Give the corners that suppression compares, and the groups within which it does."""
        return boxes.corners, boxes.classes

    def find_boxes(self, outputs: Sequence[Array], frames: Sequence[Frame]) -> Boxes:
        scores, *others = outputs
        is_whole = scores.ndim == 3 and scores.shape[1 + self.axis] >= self.fewest_values
        if not (
            is_whole and len(scores) and all(y.shape == (*scores.shape[:2], 4) for y in others)
        ):
            raise self.refuse(f"has shape {list(scores.shape)}")
        images = list(zip(zip(*outputs, strict=True), cycle(frames)))
        candidates = [self.read_candidates(*image) for image in images]
        self.check_counts(np.array([len(boxes.classes) for boxes in candidates]))
        found = []
        for number, (boxes, (_, frame)) in enumerate(zip(candidates, images, strict=True)):
            order = np.argsort(-boxes.confidence, kind="stable")
            order = order[~np.isnan(boxes.corners[order]).any(axis=1)]
            if self.iou:
                corners, groups = self.arrange_rivals(boxes, frame)
                order = _suppress(corners, groups, order, self.iou, self.spec.max_detections)
            places = np.insert(boxes.places, 0, number, axis=1)
            found.append([column[order] for column in boxes._replace(places=places)])
        return Boxes(*map(np.concatenate, zip(*found, strict=True)))

    def find_passing(self, scores: Array) -> Array:
        """Find the scores above the threshold. Another family's output would hold pixels there."""
        passing = np.flatnonzero(scores > self.threshold)
        if (highest := scores[passing].max(initial=0)) > 1 + _ROUNDING:
            raise self.refuse(f"has {highest:g} in the place of a score")
        return passing

    def refuse(self, problem: str) -> InputError:
        return InputError(
            f"the output {quoted(self.spec.outputs[0])} {problem}, so it is not that of a "
            f"detector of kind {quoted(self.spec.kind)}; check [detector] in model.toml"
        )


def to_corners(boxes: Array) -> Array:
    """Convert rows of a centre and a size to x1, y1, x2, y2."""
    centres, halves = boxes[:, :2].astype(np.float64), boxes[:, 2:4] / np.float64(2)
    return np.hstack([centres - halves, centres + halves])


def _suppress(corners: Array, groups: Array, order: Array, iou: float, most: int | None) -> Array:
    """Keep each box in `order` unless it overlaps a kept one of its group by more than `iou`."""
    x1, y1, x2, y2 = corners.T.copy()
    areas = (x2 - x1) * (y2 - y1)
    kept: list[int] = []
    while len(order) and not (most and len(kept) >= most):
        best = order[:_BLOCK]
        rows, columns = np.nonzero(groups[best, None] == groups[order])
        first, second = best[rows], order[columns]
        shared = measure_overlap(x1, x2, first, second) * measure_overlap(y1, y2, first, second)
        beats = (shared / (areas[first] + areas[second] - shared) > iou) & (rows < columns)
        rows, columns = rows[beats], columns[beats]
        present = np.ones(len(order), bool)
        # A box of this block drops others only if no better one has dropped it.
        ends = np.searchsorted(rows, np.arange(len(best) + 1)).tolist()
        for row, (start, stop) in enumerate(pairwise(ends)):
            if start < stop and present[row]:
                present[columns[start:stop]] = False
        kept += best[present[:_BLOCK]].tolist()
        order = order[_BLOCK:][present[_BLOCK:]]
    return np.array(kept, np.intp)
