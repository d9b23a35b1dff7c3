"""What the decoders of all detector families share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndserve.core.card import DetectorSpec, Shape
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.results import Detection
from ndserve.core.source import Array
from ndserve.processing.pictures.geometry import Frame

# A whole batch may have this many times `max_boxes`.
_FULL_IMAGES = 10


class Boxes(NamedTuple):
    """A batch's boxes, best first. Each array has one row for each box."""

    # The index of the box's score in the first output. It starts with the image's number.
    places: Array
    classes: Array
    confidence: Array
    probability: Array
    # x1, y1, x2, y2 as fractions of the model's input.
    corners: Array


@dataclass(frozen=True)
class BoxDecoder(ABC):
    """Decodes a detector's output under one request's thresholds."""

    spec: DetectorSpec
    labels: Sequence[str]
    limits: Limits
    threshold: float
    iou: float

    def __post_init__(self) -> None:
        for name, value in ("threshold", self.threshold), ("iou", self.iou):
            if not (isinstance(value, int | float | np.number) and 0 <= value <= 1):
                raise InputError(f"{name} is {value}; expected a number from 0 to 1")

    @abstractmethod
    def find_boxes(self, outputs: Sequence[Array], frames: Sequence[Frame]) -> Boxes:
        """Find the boxes that pass the threshold and are not suppressed."""

    def is_probability(self, epsilon: Array) -> bool:
        """Tell whether an explanation may take the log-odds of all that its epsilon selects."""
        return False

    def get_grid(self, output: Shape) -> Shape | None:
        """Give the rows and columns of an output whose cells divide the picture evenly."""
        return None

    def decode(
        self, prediction: Mapping[str, Array], frames: Sequence[Frame]
    ) -> list[dict[Shape, Detection]]:
        """Give each image's detections, best first, by the index of their score in its row.

        A lone frame serves for every image.
        """
        outputs = [prediction[name] for name in self.spec.outputs]
        if len(frames) > 1 and outputs[0].shape[:1] != (len(frames),):
            shape = list(outputs[0].shape)
            raise InputError(
                f"{len(frames)} pictures gave an output of {shape}; send one at a time"
            )
        with np.errstate(all="ignore"):
            boxes, labels = self.find_boxes(outputs, frames), self.labels
        for image, frame in enumerate(frames):
            rows = boxes.places[:, 0] == image if len(frames) > 1 else slice(None)
            boxes.corners[rows] = frame.to_pixels(boxes.corners[rows])
        found: list[dict[Shape, Detection]] = [{} for _ in outputs[0]]
        columns = [column.tolist() for column in boxes]
        for (image, *place), index, confidence, probability, box in zip(*columns, strict=True):
            if len(found[image]) != self.spec.max_detections:
                label = labels[index] if index < len(labels) else str(index)
                detection = Detection(label, index, confidence, probability, tuple(box))
                found[image][tuple(place)] = detection
        return found

    def check_counts(self, counts: Array) -> None:
        """Suppression compares pairs, so its time can grow with the square of an image's count."""
        passing, limits = f"pass threshold={self.threshold}", self.limits
        if (most := counts.max(initial=0)) > limits.max_boxes:
            raise limits.refuse("max_boxes", f"{most} boxes of one image {passing}")
        if (total := counts.sum()) > _FULL_IMAGES * limits.max_boxes:
            over = f"over {_FULL_IMAGES} times one image's limit"
            raise limits.refuse("max_boxes", f"{total} boxes of the batch {passing}, {over}")


def measure_overlap(low: Array, high: Array, first: Any, second: Array) -> Array:
    """Give the length that the boxes at two indices share, along one axis."""
    sides: Array = np.minimum(high[first], high[second])
    sides -= np.maximum(low[first], low[second])
    return sides.clip(0, out=sides)
