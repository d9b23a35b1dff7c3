"""`POST /models/{name}/predict`."""

from typing import Annotated

from msgspec import Meta

from ndserve.core.results import Prediction
from ndserve.processing.classes import name_best_classes
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import POSITIVE, ArraysQuery, Positive
from ndserve.tasks.predict import Predict

# Naming a class costs as much as writing a hundred numbers.
INLINE_CLASSES = 1 << 10
_STATE = s.by_name({"anyOf": [s.TEXT, s.NDARRAY]}) | {
    "description": "{} starts a sequence; the returned map continues it"
}
CLASSES = s.list_of(
    s.list_of(s.record({"label": s.TEXT, "class": s.INTEGER, "score": s.MAYBE_NUMBER}))
)


class PredictQuery(ArraysQuery, frozen=True):
    readers = ArraysQuery.readers | {"top": POSITIVE}

    top: Annotated[Positive | None, Meta(description="Also name this many of the best classes")] = (
        None
    )


class PredictEndpoint(NativeEndpoint[PredictQuery]):
    """Run the model. An input `x` may come with `x_mask`, and `outputs` may name any layer."""

    route, task_type, query_type = "predict", Predict, PredictQuery
    has_fast_path = True
    bodies = s.describe_bodies(
        {"outputs": s.list_of(s.TEXT), "state": _STATE}, {"inputs": [s.DIGIT]}
    )
    answers = s.describe_answer(
        {"outputs": s.by_name(s.OUTPUT)},
        {"state": _STATE, "top": s.by_name(CLASSES)},
    )

    def decode(self, body: bytes) -> Decoded:
        call, inputs = self.read_call(body)
        if self.query.top:
            self.inline_bytes, self.copies_outputs = INLINE_CLASSES, False
        return Predict(self.engine, call.outputs, call.state), inputs

    def encode(self, result: Prediction) -> Response:
        fields = self.pack_arrays(self.query.encoding, outputs=result, state=result.state)
        if self.query.top:
            fields["top"] = name_best_classes(result, self.query.top, self.engine.card)
        return self.respond(fields)
