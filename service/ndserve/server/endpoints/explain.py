"""`POST /models/{name}/explain`."""

import json
from dataclasses import fields
from typing import Annotated, Any

from msgspec import Meta, Raw

from ndserve.core.errors import InputError
from ndserve.core.explain_options import (
    DEFAULT_STEPS,
    FEWEST_STEPS,
    INTEGRATED_GRADIENTS,
    METHODS,
    MOST_STEPS,
    ExplainOptions,
)
from ndserve.core.results import Explanation
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.detect import BOX, DetectQuery, Overlap, Threshold
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import ArraysQuery
from ndserve.tasks.explain.task import Explain
from ndserve.tasks.inputs import Inputs
from ndserve.wire.codecs import JSON, Codec, TaskBody, prefers_png

# An explanation holds this many times its inputs: the sums, a point of the path and its gradient.
_INPUT_COPIES = 6
# Each pixel of a picture takes this many bytes while a heat map is drawn on it.
_PIXEL_BYTES = 12
_BASELINE = {"anyOf": [*s.ARRAYS["anyOf"], s.MAYBE_NUMBER]}
_TARGET = s.record(
    {"output": s.TEXT, "index": s.SHAPE, "value": s.MAYBE_NUMBER},
    {"label": s.TEXT, "rank": s.INTEGER, "box": BOX},
)
_CHECK = s.record(dict.fromkeys(["change", "sum", "error"], s.MAYBE_NUMBER) | {"steps": s.INTEGER})
_ANSWER = s.describe_answer(
    {"method": s.TEXT, "targets": s.list_of(_TARGET), "attributions": s.by_name(s.NDARRAY)}
    | {"score": {"enum": ["output", "log_odds"]}},
    {"shares": s.by_name(s.NDARRAY), "layer": s.TEXT, "completeness": s.list_of(_CHECK)},
)


class ExplainQuery(ArraysQuery, frozen=True):
    readers = ArraysQuery.readers | DetectQuery.readers
    readers["baseline"] = float, "a number; send arrays in the body"
    readers["steps"] = int, f"a whole number from {FEWEST_STEPS} to {MOST_STEPS}"

    method: Annotated[
        str, Meta(description="How to explain", extra_json_schema={"enum": list(METHODS)})
    ] = INTEGRATED_GRADIENTS
    target: Annotated[
        str | None, Meta(description="A label, an index or box:K; by default, each row's best")
    ] = None
    output: Annotated[str | None, Meta(description="The output or layer that the target is in")] = (
        None
    )
    layer: Annotated[str | None, Meta(description="For grad_cam")] = None
    baseline: Annotated[float | None, Meta(description="The value of an empty input")] = None
    steps: Annotated[
        Annotated[int, Meta(ge=FEWEST_STEPS, le=MOST_STEPS)] | None,
        Meta(description=f"The most that integrated_gradients takes for a row; {DEFAULT_STEPS}"),
    ] = None
    threshold: Threshold = None
    iou: Overlap = None


class ExplainBody(TaskBody):
    baseline: Raw = Raw()

    def read_options(self, codec: Codec) -> dict[str, Any]:
        try:
            return {"baseline": codec.read_number(self.baseline)} if self.baseline else {}
        except ValueError:
            return {"baseline": codec.read_arrays("baseline", "baseline", self.baseline)}


class ExplainEndpoint(NativeEndpoint[ExplainQuery]):
    """What each input value did for a class, an element or a box; for `Accept: image/png`,
    as a heat map, with the rest of the answer in the header `X-Explanation`."""

    route, task_type, query_type = "explain", Explain, ExplainQuery
    bodies = s.describe_bodies({"baseline": _BASELINE}, {"inputs": [s.DIGIT]})
    answers = _ANSWER | s.PNG

    def decode(self, body: bytes) -> Decoded:
        call, inputs = self.read_call(body, ExplainBody)
        if call.outputs is not None or call.state is not None:
            raise InputError(
                "explain takes neither outputs nor state; name one output with ?output="
            )
        options = {field.name: getattr(self.query, field.name) for field in fields(ExplainOptions)}
        if (baseline := call.options.get("baseline")) is not None:
            if options["baseline"] is not None:
                raise InputError("got a baseline in both the query and the body; expected one")
            options["baseline"] = baseline
        self._task = Explain(self.engine, ExplainOptions(**options), prefers_png(self.accept))
        return self._task, inputs

    def estimate_bytes(self, inputs: Inputs) -> int:
        values = sum(array.size for array in inputs.list_arrays())
        pixels = sum(int(x.width * x.height) for x in inputs.frames) if self._task.will_draw else 0
        return sum(map(len, inputs.files)) + _INPUT_COPIES * 4 * values + _PIXEL_BYTES * pixels

    def encode(self, result: Explanation) -> Response:
        if self._task.will_draw:
            # A header has to be ASCII, with any control character in a label escaped.
            summary = json.dumps(json.loads(JSON.dumps(result.summarize())), separators=(",", ":"))
            headers = ((b"x-explanation", summary.encode()),)
            return Response(self._task.draw(result), "image/png", headers)
        answer = result.summarize() | self.pack_arrays(self.query.encoding, attributions=result)
        return self.respond(
            answer | self.pack_arrays(self.query.encoding, shares=result.shares or None)
        )
