"""The decoders of DETR and RT-DETR. Each query's box is a centre and a size, from 0 to 1."""

from collections.abc import Sequence

import numpy as np

from ndserve.core.source import Array
from ndserve.processing.boxes.decoder import Boxes
from ndserve.processing.boxes.rows import RowDecoder, to_corners
from ndserve.processing.boxes.yolo import read_finished_rows
from ndserve.processing.classes import Sigmoid, Softmax
from ndserve.processing.pictures.geometry import Frame

_FAR_OUTSIDE = 2


class Detr(RowDecoder):
    """Logits [queries, classes + 1], of which the last stands for no object, and boxes."""

    fewest_values = 2

    def read_candidates(self, outputs: Sequence[Array], frame: Frame) -> Boxes:
        logits, boxes = outputs
        odds = Softmax().apply(logits.astype(np.float64))[:, :-1]
        queries = self.find_passing(odds.max(axis=1))
        return _make_boxes(odds, boxes, queries, odds[queries].argmax(axis=1))


class RtDetr(RowDecoder):
    """Each class has its own sigmoid. transformers gives logits [queries, classes] and boxes.

    Ultralytics gives one output, with the box first. Then come a score and a class, or in its
    older releases each class's score.
    """

    fewest_values = 1

    def read_candidates(self, outputs: Sequence[Array], frame: Frame) -> Boxes:
        if len(outputs) == 1:
            return self._read_joined(outputs[0])
        logits, boxes = outputs
        odds = Sigmoid().apply(logits.astype(np.float64))
        pairs = self.find_passing(odds.ravel())
        # A query may give several classes, but there are no more boxes than queries.
        best = np.argsort(-odds.ravel()[pairs], kind="stable")
        pairs = pairs[best[: self.spec.max_detections or len(odds)]]
        return _make_boxes(odds, boxes, *np.divmod(pairs, odds.shape[1]))

    def _read_joined(self, output: Array) -> Boxes:
        if output.shape[1] < 5:
            raise self.refuse(f"has {output.shape[1]} columns")
        # The scores of a second class would not all be whole numbers.
        if output.shape[1] == 6 and not (output[:, 5] % 1).any():
            found = read_finished_rows(self, output)
            self._check_fractions(found.corners)
            return found._replace(corners=to_corners(found.corners))
        odds = output[:, 4:]
        queries = self.find_passing(odds.max(axis=1))
        self._check_fractions(output[queries, :4])
        found = _make_boxes(odds, output, queries, odds[queries].argmax(axis=1))
        return found._replace(places=found.places + np.array([0, 4]))

    def _check_fractions(self, boxes: Array) -> None:
        if (largest := boxes.max(initial=0)) > _FAR_OUTSIDE:
            raise self.refuse(f"has {largest:g} in a box, which should be from 0 to 1")


def _make_boxes(odds: Array, boxes: Array, queries: Array, classes: Array) -> Boxes:
    scores, places = odds[queries, classes], np.column_stack([queries, classes])
    return Boxes(places, classes, scores, scores, to_corners(boxes[queries]))
