"""`POST /models/{name}/detect`."""

from typing import Annotated

from msgspec import Meta

from ndserve.core.errors import InputError
from ndserve.core.results import describe_detection
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import Query
from ndserve.tasks.detect import Detect, Detections
from ndserve.wire.codecs import prefers_png

_Share = Annotated[float, Meta(ge=0, le=1)] | None
Threshold = Annotated[_Share, Meta(description="The least confidence; by default, the model's")]
Overlap = Annotated[_Share, Meta(description="0 keeps every box; by default, the model's")]
BOX = s.list_of(s.MAYBE_NUMBER) | {"description": "x1, y1, x2, y2 in pixels"}
_SCORES = {"confidence": s.MAYBE_NUMBER, "probability": s.MAYBE_NUMBER}
_DETECTION = s.record({"label": s.TEXT, "class": s.INTEGER, **_SCORES, "box": BOX})
# The example is a bright square on a dark ground.
_SQUARE = [[int(8 <= row < 24 and 8 <= column < 24) for column in range(32)] for row in range(32)]
_INLINE_BOXES = 256


class DetectQuery(Query, frozen=True):
    readers = Query.readers | dict.fromkeys(["threshold", "iou"], (float, "a number from 0 to 1"))

    threshold: Threshold = None
    iou: Overlap = None


class DetectEndpoint(NativeEndpoint[DetectQuery]):
    """The boxes of each image, best first; or for `Accept: image/png`, drawn on it."""

    route, task_type, query_type, example_model = "detect", Detect, DetectQuery, "shapes"
    bodies = s.describe_bodies({}, {"inputs": [[_SQUARE] * 3]})
    answers = s.describe_answer({"detections": s.list_of(s.list_of(_DETECTION))}) | s.PNG

    def decode(self, body: bytes) -> Decoded:
        call, inputs = self.read_call(body)
        if call.outputs is not None or call.state is not None:
            raise InputError("detect takes neither outputs nor state; use predict")
        query = self.query
        self._task = Detect(self.engine, query.threshold, query.iou, prefers_png(self.accept))
        return self._task, inputs

    def encodes_quickly(self, result: Detections) -> bool:
        return not self._task.will_draw and len(result) + sum(map(len, result)) < _INLINE_BOXES

    def encode(self, result: Detections) -> Response:
        if self._task.will_draw:
            return Response(self._task.draw(result), "image/png")
        return self.respond({"detections": [list(map(describe_detection, x)) for x in result]})
