"""Finds a detector's boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ndserve.core.card import DEFAULT_IOU, DEFAULT_THRESHOLD
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Detection, Prediction
from ndserve.processing.boxes import DECODERS
from ndserve.processing.boxes.decoder import BoxDecoder
from ndserve.processing.pictures.preparation import find_frame
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.predict import Predict
from ndserve.tasks.task import Task

Detections = list[list[Detection]]


def make_decoder(engine: Engine, threshold: float, iou: float) -> BoxDecoder:
    if (spec := engine.card.yolo) is None:
        raise InputError(
            f"{quoted(engine.name)} is not a YOLO detector, so use predict; "
            "an ONNX detector needs a [yolo] section in model.toml"
        )
    return DECODERS[spec.kind](spec, engine.card.labels or (), engine.limits, threshold, iou)


@dataclass
class Detect(Task[Detections]):
    finishes_quickly = False

    threshold: float = DEFAULT_THRESHOLD
    iou: float = DEFAULT_IOU
    # Whether `draw` will be called, so that what cannot be drawn is refused before the run.
    will_draw: bool = False
    # `ndserve run` may want other outputs, and state, from the same run.
    outputs: Sequence[str] = ()
    state: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._decoder = make_decoder(self.engine, self.threshold, self.iou)
        self._predict = Predict(self.engine, [*self.outputs, self._decoder.spec.output], self.state)

    def prepare(self, inputs: Inputs) -> RunRequest:
        card, request = self.engine.card, self._predict.prepare(inputs)
        channels_last = self._decoder.spec.channels_last
        self._frames = inputs.frames or [find_frame(card, request.feeds, channels_last)]
        if self.will_draw:
            if request.rows != 1:
                raise InputError(f"got {request.rows} images; a PNG answer shows one")
            if card.image is None:
                raise InputError(f"an array cannot be drawn, since {card.image_refusal}")
            self._image = card.image
            array = request.feeds[card.signature.inputs[0].name]
            self._picture = inputs.files[0] if inputs.files else array
        return request

    def finish(self, prediction: Prediction) -> Detections:
        output = self._predict.finish(prediction)[self._decoder.spec.output]
        return [list(image.values()) for image in self._decoder.decode(output, self._frames)]

    def draw(self, found: Detections) -> bytes:
        """Make a PNG of the one picture with its boxes."""
        from ndserve.processing.pictures.drawing import draw_boxes, draw_boxes_on_array

        if isinstance(self._picture, bytes):
            return draw_boxes(self._picture, found[0], self.engine.limits, self._image.background)
        return draw_boxes_on_array(self._picture, self._image, found[0])
