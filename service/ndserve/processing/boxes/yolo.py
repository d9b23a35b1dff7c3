"""The decoders of the YOLO families from YOLOv5 on. Their boxes are in pixels of the input."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ndserve.core.source import Array
from ndserve.processing.boxes.decoder import Boxes
from ndserve.processing.boxes.rows import RowDecoder, to_corners
from ndserve.processing.pictures.geometry import Frame

_SCORE, _CLASSES = 4, 5
# Only YOLOX's P6 networks have the last.
_STRIDES = (8, 16, 32, 64)


class YoloV8(RowDecoder):
    """[4 + classes, anchors]: a centre, a size and each class's score. v5u and 11 are alike."""

    axis, fewest_values = 0, 5

    def read_candidates(self, outputs: Sequence[Array], frame: Frame) -> Boxes:
        [output] = outputs
        anchors = self.find_passing(output[4:].max(axis=0))
        found = output[:, anchors].T
        classes, scores = found[:, 4:].argmax(axis=1), found[:, 4:].max(axis=1)
        places = np.column_stack([4 + classes, anchors])
        return Boxes(places, classes, scores, scores, frame.to_fractions(to_corners(found)))


class YoloV5(RowDecoder):
    """[anchors, 5 + classes]: a centre, a size, the objectness and each class's probability."""

    def read_candidates(self, outputs: Sequence[Array], frame: Frame) -> Boxes:
        [output] = outputs
        anchors = self.find_passing(output[:, _SCORE])
        odds = output[anchors, _CLASSES:]
        scores = output[anchors, _SCORE] * odds.max(axis=1)
        kept = self.find_passing(scores)
        anchors, odds = anchors[kept], odds[kept]
        corners = to_corners(self.read_boxes(output, anchors, frame))
        places = np.column_stack([anchors, np.full_like(anchors, _SCORE)])
        return Boxes(
            places, odds.argmax(axis=1), scores[kept], odds.max(axis=1), frame.to_fractions(corners)
        )

    def read_boxes(self, output: Array, anchors: Array, frame: Frame) -> Array:
        """Give the centres and sizes of these anchors' boxes."""
        return output[anchors, :4]


class YoloX(YoloV5):
    """The rows are as YOLOv5's, but each box is measured from its cell, in strides."""

    def read_boxes(self, output: Array, anchors: Array, frame: Frame) -> Array:
        width, height = map(int, frame.input_size or (frame.width, frame.height))
        cells = _list_cells(width, height, len(output))
        if cells is None:
            raise self.refuse(f"has {len(output)} rows for an input of {width} x {height}")
        boxes = output[anchors, :4].astype(np.float64)
        # With --decode_in_inference the centres cover the input. Without it they lie near 0.5.
        if np.median(output[:, 0]) > width / 4:
            return boxes
        places, strides = cells[anchors, :2], cells[anchors, 2:]
        return np.hstack([(boxes[:, :2] + places) * strides, np.exp(boxes[:, 2:]) * strides])

    def arrange_rivals(self, boxes: Boxes, frame: Frame) -> tuple[Array, Array]:
        """YOLOX lets all classes compete, in the picture's pixels, and counts both edges."""
        corners = frame.to_pixels(boxes.corners, clip=False) + np.array([0, 0, 1, 1])
        return corners, np.zeros_like(boxes.classes)


class FinishedRows(RowDecoder):
    """[boxes, 6]: x1, y1, x2, y2, a score and a class. The graph has chosen among the boxes."""

    def read_candidates(self, outputs: Sequence[Array], frame: Frame) -> Boxes:
        boxes = read_finished_rows(self, outputs[0])
        return boxes._replace(corners=frame.to_fractions(boxes.corners))


def read_finished_rows(decoder: RowDecoder, output: Array) -> Boxes:
    """Give the first four columns as the corners, as they are."""
    if output.shape[1] != 6:
        raise decoder.refuse(f"has {output.shape[1]} columns")
    rows = decoder.find_passing(output[:, _SCORE])
    found = output[rows].astype(np.float64)
    scores, classes = found[:, _SCORE], found[:, _CLASSES].astype(np.intp)
    if (wrong := found[(classes != found[:, _CLASSES]) | (classes < 0), _CLASSES]).size:
        raise decoder.refuse(f"has {wrong[0]:g} in the place of a class")
    places = np.column_stack([rows, np.full_like(rows, _SCORE)])
    return Boxes(places, classes, scores, scores, found[:, :4])


@lru_cache(4)
def _list_cells(width: int, height: int, count: int) -> Array | None:
    """Give each anchor's column, row and stride, if the grids have `count` cells in all."""
    cells = np.empty((0, 3), np.int32)
    for stride in _STRIDES:
        rows, columns = np.indices((height // stride, width // stride), np.int32).reshape(2, -1)
        cells = np.vstack([cells, np.column_stack([columns, rows, np.full_like(rows, stride)])])
        if len(cells) == count:
            return cells
    return None
