"""`POST /models/{name}/embed`."""

from typing import Annotated

from msgspec import Meta

from ndserve.core.errors import InputError
from ndserve.core.results import Embeddings
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import Decoded, Response
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import POSITIVE, ArraysQuery, Positive, Prompt
from ndserve.tasks.embed import Embed


class EmbedQuery(ArraysQuery, frozen=True):
    readers = ArraysQuery.readers | {"dimensions": POSITIVE}

    prompt: Prompt = None
    dimensions: Annotated[Positive | None, Meta(description="The first values to keep")] = None


class EmbedEndpoint(NativeEndpoint[EmbedQuery]):
    """A vector for each text."""

    route, task_type, query_type = "embed", Embed, EmbedQuery
    example_model = s.TEXT_MODEL
    bodies = s.describe_bodies({}, {"inputs": ["Hello."]})
    answers = s.describe_answer({"embeddings": s.NDARRAY})

    def decode(self, body: bytes) -> Decoded:
        # A model that has no vectors says so, whatever it was sent.
        task = Embed(self.engine, self.query.dimensions)
        call, inputs = self.read_call(body, prompt=self.query.prompt)
        if call.outputs is not None or call.state is not None:
            raise InputError("embed takes neither outputs nor state")
        return task, inputs

    def encodes_quickly(self, result: Embeddings) -> bool:
        return result.nbytes < self.inline_bytes

    def encode(self, result: Embeddings) -> Response:
        packed = self.pack_arrays(self.query.encoding, answer={"embeddings": result})
        return self.respond(packed["answer"])
