"""LitServe with one worker. The annotation on `request` makes FastAPI pass the bare body."""

import os
from typing import Annotated, Any

import litserve
from fastapi import Body, Response
from model import Model


class Inference(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self._model = Model(os.environ["BENCH_MODEL"])

    def decode_request(self, request: Annotated[bytes, Body()]) -> bytes:
        return request

    def predict(self, x: Any) -> Any:
        return self._model.run(x) if self.max_batch_size > 1 else self._model.run([x])[0]

    def encode_response(self, output: bytes) -> Response:
        return Response(output)


if __name__ == "__main__":
    api = Inference(
        max_batch_size=int(os.environ["BENCH_BATCH"]),
        batch_timeout=int(os.environ["BENCH_WAIT_MS"]) / 1000,
    )
    fast_queue = os.environ["BENCH_FAST_QUEUE"] == "True"
    litserve.LitServer(api, accelerator="cpu", fast_queue=fast_queue).run(
        os.environ["BENCH_HOST"],
        os.environ["BENCH_PORT"],
        log_level="error",
        generate_client_file=False,
    )
