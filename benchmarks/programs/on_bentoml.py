"""A BentoML service with its metrics and access log off."""

import base64
import os

import bentoml
from model import Model
from starlette.responses import Response


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Inference:
    def __init__(self) -> None:
        self._model = Model(os.environ["BENCH_MODEL"])

    # A positional-only argument is the whole body.
    @bentoml.api
    async def predict(self, body: bytes, /) -> bytes:
        return Response(self._model.run([body])[0])

    # BentoML chooses its own wait. A request that would take longer than this is refused.
    @bentoml.api(
        batchable=True, max_batch_size=max(2, int(os.environ["BENCH_BATCH"])), max_latency_ms=10_000
    )
    async def batched(self, rows: list[str]) -> list[str]:
        results = self._model.run([base64.b64decode(row) for row in rows])
        return [base64.b64encode(row).decode() for row in results]
