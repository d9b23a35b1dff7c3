"""Decodes a YOLOv2 output into boxes, by the rules of DL4J's YoloUtils."""

from collections.abc import Sequence

import numpy as np

from ndserve.core.card import Shape, YoloSpec
from ndserve.core.errors import InputError
from ndserve.core.source import Array
from ndserve.processing.boxes.decoder import BoxDecoder, Boxes, measure_overlap
from ndserve.processing.classes import Sigmoid, Softmax
from ndserve.processing.pictures.geometry import Frame

# Boxes whose rivals are found together: few enough that the table of pairs stays in the cache.
_BLOCK = 32
# The fields of a box, after its centre.
_SIZES, _CONFIDENCE, _CLASSES = slice(2, 4), 4, slice(5, None)


class YoloV2(BoxDecoder):
    @property
    def _grid(self) -> YoloSpec:
        assert self.spec.grid
        return self.spec.grid

    def find_boxes(self, outputs: Sequence[Array], frames: Sequence[Frame]) -> Boxes:
        spec, cells = self._grid, _split_cells(outputs[0], self._grid)
        scores = cells[..., _CONFIDENCE].astype(np.float64)
        passing = (scores if spec.activated else Sigmoid().apply(scores)) >= self.threshold
        self.check_counts(passing.sum(axis=(1, 2, 3)))
        places, found = np.argwhere(passing), cells[passing].astype(np.float64)
        if not spec.activated:
            _activate(found, np.array(spec.priors)[places[:, 3]])
        valid = ~np.isnan(found).any(axis=1)
        places, found = places[valid], found[valid]
        centres, halves = found[:, :2] + places[:, 1:3], found[:, _SIZES] / 2
        corners = np.hstack([centres - halves, centres + halves])
        confidence, classes = found[:, _CONFIDENCE], found[:, _CLASSES].argmax(axis=1)
        groups = places[:, 0] * found.shape[1] + classes
        kept = _suppress(corners, confidence, groups, self.iou)
        kept = kept[np.argsort(-confidence[kept], kind="stable")]
        image, column, row, prior = places[kept].T
        channel = prior * cells.shape[-1] + _CONFIDENCE
        place = (row, column, channel) if spec.channels_last else (channel, row, column)
        return Boxes(
            np.column_stack([image, *place]),
            classes[kept],
            confidence[kept],
            found[:, _CLASSES][kept, classes[kept]],
            corners[kept] / np.tile(cells.shape[1:3], 2),
        )

    def is_probability(self, epsilon: Array) -> bool:
        return not _split_cells(epsilon, self._grid)[..., _SIZES].any()

    def get_grid(self, output: Shape) -> Shape:
        return output[1:3] if self._grid.channels_last else output[2:]


def _split_cells(output: Array, spec: YoloSpec) -> Array:
    """[images, columns, rows, boxes, 5 + classes], which is the order that DL4J walks them in."""
    boxes = len(spec.priors)
    channels = output.shape[-1 if spec.channels_last else 1] if output.ndim == 4 else 0
    if channels % boxes or channels < 6 * boxes:
        raise InputError(
            f"an output of shape {list(output.shape)} does not hold {boxes} YOLO boxes"
        )
    by_column = output.transpose((0, 2, 1, 3) if spec.channels_last else (0, 3, 2, 1))
    return by_column.reshape(*by_column.shape[:3], boxes, channels // boxes)


def _activate(found: Array, priors: Array) -> None:
    found[:, [0, 1, _CONFIDENCE]] = Sigmoid().apply(found[:, [0, 1, _CONFIDENCE]])
    found[:, _SIZES] = np.exp(found[:, _SIZES]) * priors
    found[:, _CLASSES] = Softmax().apply(found[:, _CLASSES])


def _suppress(corners: Array, confidence: Array, groups: Array, iou: float) -> Array:
    """Give the indices of the boxes that stay. Only boxes of one group compete."""
    present = np.ones(len(corners), bool)
    if iou > 0:
        order = np.argsort(groups, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(group) > 1:
                present[group] = _suppress_in_group(corners[group], confidence[group], iou)
    return np.flatnonzero(present)


def _suppress_in_group(corners: Array, confidence: Array, iou: float) -> Array:
    """Visit the boxes in the grid's order, and drop each that overlaps a better one still present.

    The usual greedy suppression visits them best first, and keeps more.
    """
    x1, y1, x2, y2 = corners.T.copy()
    areas = (x2 - x1) * (y2 - y1)
    present, places = np.ones(len(corners), bool), np.arange(len(corners))
    for start in range(0, len(corners), _BLOCK):
        block = np.s_[start : start + _BLOCK, None]
        # Boxes come column by column, so a block's rivals are mostly few.
        near = (x1 < np.fmax.reduce(x2[block])) & (x2 > np.fmin.reduce(x1[block]))
        rivals = np.flatnonzero(near & present & (confidence > confidence[block].min()))
        shared = measure_overlap(x1, x2, block, rivals) * measure_overlap(y1, y2, block, rivals)
        beaten = shared / (areas[rivals] + areas[block] - shared) > iou
        beaten &= confidence[rivals] > confidence[block]
        # Only a rival earlier in this block may still be dropped before its turn comes.
        unsettled = (rivals >= start) & (rivals < places[block])
        present[start : start + _BLOCK] = ~(beaten & ~unsettled).any(axis=1)
        for row in np.flatnonzero(present[start : start + _BLOCK] & beaten.any(axis=1)):
            present[start + row] = not (beaten[row] & present[rivals]).any()
    return present
