"""Finds a detector's boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Detection, Prediction
from ndserve.processing.boxes import DECODERS
from ndserve.processing.boxes.decoder import BoxDecoder
from ndserve.processing.pictures.preparation import find_frame
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.files import may_be_traced_for_one
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.predict import Predict
from ndserve.tasks.task import Task

Detections = list[list[Detection]]


def make_decoder(
    engine: Engine, threshold: float | None = None, iou: float | None = None
) -> BoxDecoder:
    """None stands for the detector's own value."""
    if (spec := engine.card.detector) is None:
        raise InputError(f"{quoted(engine.name)} gives no boxes: {engine.card.refusals['detect']}")
    threshold, iou = (
        spec.threshold if threshold is None else threshold,
        spec.iou if iou is None else iou,
    )
    return DECODERS[spec.kind](spec, engine.card.labels or (), engine.limits, threshold, iou)


@dataclass
class Detect(Task[Detections]):
    finishes_quickly = False

    threshold: float | None = None
    iou: float | None = None
    # Whether `draw` will be called, so that what cannot be drawn is refused before the run.
    will_draw: bool = False
    # `ndserve run` may want other outputs, and state, from the same run.
    outputs: Sequence[str] = ()
    state: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._decoder = make_decoder(self.engine, self.threshold, self.iou)
        self._counts: list[int] = []
        self._predict = Predict(
            self.engine, [*self.outputs, *self._decoder.spec.outputs], self.state
        )

    @property
    def can_take_turns(self) -> bool:
        return self._predict.can_take_turns

    def take_rows(self, rows: Sequence[Inputs]) -> tuple[Task[Detections], Inputs]:
        self._check_drawn(len(rows))
        return super().take_rows(rows)

    def prepare(self, inputs: Inputs) -> RunRequest:
        card, request = self.engine.card, self._predict.prepare(inputs)
        suppresses = self._decoder.spec.kind == "boxes" and card.signature.sized_by_values
        if suppresses and request.rows > 1 and may_be_traced_for_one(self.engine):
            raise InputError(
                f"got {request.rows} images for one run, but a graph that suppresses boxes itself "
                "often finds none after the first image. Give it one at a time, or set "
                "batching = true if it is known to take several"
            )
        self._frames = inputs.frames or [find_frame(card, request.feeds)]
        if self.will_draw:
            array = request.feeds[card.main_spec.name]
            self._check_drawn(len(array))
            if card.image is None:
                raise InputError(f"an array cannot be drawn, since {card.refusals['pictures']}")
            self._image = card.image
            self._picture = inputs.files[0] if inputs.files else array
        return request

    def finish(self, prediction: Prediction) -> Detections:
        images = self._decoder.decode(self._predict.finish(prediction), self._frames)
        return [list(image.values()) for image in images]

    def keep(self, result: Detections, turns: int) -> Detections:
        self._counts += map(len, result)
        self._decoder.check_counts(np.array(self._counts))
        return result

    def join(self, results: Sequence[Detections]) -> Detections:
        return list(chain.from_iterable(results))

    def draw(self, found: Detections) -> bytes:
        """Make a PNG of the one picture with its boxes."""
        from ndserve.processing.pictures.drawing import draw_boxes, draw_boxes_on_array

        if isinstance(self._picture, bytes):
            return draw_boxes(self._picture, found[0], self.engine.limits, self._image.background)
        return draw_boxes_on_array(self._picture, self._image, found[0])

    def _check_drawn(self, images: int) -> None:
        if self.will_draw and images != 1:
            raise InputError(f"got {images} images; a PNG answer shows one")
