"""What the decoders of all detector families share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndserve.core.card import Shape, YoloSpec
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.results import Detection
from ndserve.core.source import Array
from ndserve.processing.pictures.preparation import Frame

# A whole batch may have this many times `max_boxes`.
_FULL_IMAGES = 10


class Boxes(NamedTuple):
    """A batch's boxes, best first. Each array has one row for each box."""

    # The index of the box's confidence in the output. It starts with the image's number.
    places: Array
    classes: Array
    confidence: Array
    probability: Array
    # x1, y1, x2, y2 as fractions of the model's input.
    corners: Array


@dataclass(frozen=True)
class BoxDecoder(ABC):
    """Decodes a detector's output under one request's thresholds."""

    spec: YoloSpec
    labels: Sequence[str]
    limits: Limits
    threshold: float
    iou: float

    def __post_init__(self) -> None:
        for name, value in ("threshold", self.threshold), ("iou", self.iou):
            if not (isinstance(value, int | float | np.number) and 0 <= value <= 1):
                raise InputError(f"{name} is {value}; expected a number from 0 to 1")

    @abstractmethod
    def find_boxes(self, output: Array) -> Boxes:
        """Find the boxes that pass the threshold and are not suppressed."""

    @abstractmethod
    def is_probability(self, epsilon: Array) -> bool:
        """Tell whether all that an explanation's epsilon selects in the output is a probability."""

    def get_grid(self, output: Shape) -> Shape | None:
        """Give the rows and columns of an output whose cells divide the picture evenly."""
        return None

    def decode(self, output: Array, frames: Sequence[Frame]) -> list[dict[Shape, Detection]]:
        """Give each image's detections, best first, by the index of their confidence in its row.

        A lone frame serves for every image.
        """
        boxes, labels = self.find_boxes(output), self.labels
        for image, frame in enumerate(frames):
            rows = boxes.places[:, 0] == image if len(frames) > 1 else slice(None)
            boxes.corners[rows] = frame.to_pixels(boxes.corners[rows])
        found: list[dict[Shape, Detection]] = [{} for _ in output]
        columns = [column.tolist() for column in boxes]
        for (image, *place), index, confidence, probability, box in zip(*columns, strict=True):
            label = labels[index] if index < len(labels) else str(index)
            found[image][tuple(place)] = Detection(
                label, index, confidence, probability, tuple(box)
            )
        return found

    def check_counts(self, counts: Array) -> None:
        """Suppression compares pairs, so its time can grow with the square of an image's count."""
        passing, limits = f"pass threshold={self.threshold}", self.limits
        if (most := counts.max(initial=0)) > limits.max_boxes:
            raise limits.refuse("max_boxes", f"{most} boxes of one image {passing}")
        if (total := counts.sum()) > _FULL_IMAGES * limits.max_boxes:
            over = f"over {_FULL_IMAGES} times one image's limit"
            raise limits.refuse("max_boxes", f"{total} boxes of the batch {passing}, {over}")
