"""`POST /models/{name}/preview`."""

from ndserve.core.errors import InputError
from ndserve.core.results import Thumbnail
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import Query
from ndserve.tasks.preview import Preview

_URL = s.TEXT | {"description": "A data URL of the picture, reduced if it is large"}
_THUMBNAIL = s.record({"width": s.INTEGER, "height": s.INTEGER, "url": _URL})


class PreviewEndpoint(NativeEndpoint[Query]):
    """One picture as it was decoded, and as the model gets it once it is resized and cropped."""

    route, task_type = "preview", Preview
    bodies = s.describe_bodies({}, {"inputs": [s.DIGIT]})
    answers = s.describe_answer({"picture": _THUMBNAIL, "input": _THUMBNAIL})

    def decode(self, body: bytes) -> Decoded:
        task = Preview(self.engine)
        call, inputs = self.read_call(body)
        if call.outputs is not None or call.state is not None:
            raise InputError("preview takes neither outputs nor state")
        return task, inputs

    def encodes_quickly(self, result: dict[str, Thumbnail]) -> bool:
        return False

    def encode(self, result: dict[str, Thumbnail]) -> Response:
        return self.respond(result)
