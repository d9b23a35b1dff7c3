"""`POST /models/{name}/backward`."""

from typing import Any

from msgspec import Raw

from ndserve.core.errors import InputError
from ndserve.core.source import Array
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import ArraysQuery
from ndserve.tasks.backward import Backpropagate
from ndserve.wire.codecs import Codec, TaskBody
from ndserve.wire.ndarray import Name

_OPTIONS = {"wrt": s.list_of(s.TEXT), "batch_statistics": {"type": "boolean"}}
_BODIES = s.as_both_codecs(s.record({"inputs": s.ARRAYS, "epsilons": s.ARRAYS}, _OPTIONS))
_BODIES["application/json"]["example"] = {"inputs": [s.DIGIT], "epsilons": [[0, 1] + [0] * 8]}


class BackwardBody(TaskBody):
    epsilons: Raw = Raw()
    wrt: list[Name] | None = None
    batch_statistics: bool = False

    def read_options(self, codec: Codec) -> dict[str, Any]:
        if not self.epsilons:
            return {}
        epsilons = codec.read_arrays("epsilons", "epsilon", self.epsilons)
        return {"epsilons": epsilons, "wrt": self.wrt, "batch_statistics": self.batch_statistics}


class BackwardEndpoint(NativeEndpoint[ArraysQuery]):
    """The gradients of sum(epsilon * output), for inputs, layers and parameters."""

    route, task_type, query_type = "backward", Backpropagate, ArraysQuery
    bodies = _BODIES
    answers = s.describe_answer({"gradients": s.by_name(s.NDARRAY)})

    def decode(self, body: bytes) -> Decoded:
        call, inputs = self.read_call(body, BackwardBody)
        if not call.options:
            raise InputError(
                'got no epsilons; expected {"inputs": ..., "epsilons": {output: NDArray}}'
            )
        if call.outputs is not None or call.state is not None:
            raise InputError("backward takes neither outputs nor state; name gradients in wrt")
        return Backpropagate(self.engine, **call.options), inputs

    def encode(self, result: dict[str, Array]) -> Response:
        return self.respond(self.pack_arrays(self.query.encoding, gradients=result))
