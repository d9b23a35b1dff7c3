"""`POST /models/{name}/classify`."""

from typing import Annotated

from msgspec import Meta

from ndserve.core.errors import InputError
from ndserve.core.results import describe_class
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.predict import CLASSES, INLINE_CLASSES
from ndserve.server.endpoints.queries import POSITIVE, Positive, Query
from ndserve.tasks.classify import Classes, Classify


class ClassifyQuery(Query, frozen=True):
    readers = Query.readers | {"top": POSITIVE}

    top: Annotated[Positive, Meta(description="The most classes for a row")] = 5
    output: Annotated[str | None, Meta(description="Where several outputs have classes")] = None


class ClassifyEndpoint(NativeEndpoint[ClassifyQuery]):
    """Each row's most probable classes, best first."""

    route, task_type, query_type = "classify", Classify, ClassifyQuery
    bodies = s.describe_bodies({}, {"inputs": [s.DIGIT]})
    answers = s.describe_answer({"classes": CLASSES})

    def decode(self, body: bytes) -> Decoded:
        call, inputs = self.read_call(body)
        if call.outputs is not None or call.state is not None:
            raise InputError("classify takes neither outputs nor state; name one with ?output=")
        return Classify(self.engine, self.query.top, self.query.output), inputs

    def encodes_quickly(self, result: Classes) -> bool:
        return sum(map(len, result)) < INLINE_CLASSES

    def encode(self, result: Classes) -> Response:
        return self.respond({"classes": [list(map(describe_class, row)) for row in result]})
