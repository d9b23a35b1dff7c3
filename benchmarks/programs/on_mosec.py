"""mosec reads its own flags; the model and the batching come in variables."""

import os
from typing import Any

from mosec import Server, Worker
from mosec.mixin import MsgpackMixin


class Inference(MsgpackMixin, Worker):
    def __init__(self) -> None:
        # Imported here, so that only the worker pays for onnxruntime in time and memory.
        from model import Model

        super().__init__()
        self._model = Model(os.environ["BENCH_MODEL"])

    def forward(self, data: Any) -> Any:
        if self.max_batch_size == 1:
            return {"data": self._model.run([data["data"]])[0]}
        return [{"data": row} for row in self._model.run([item["data"] for item in data])]


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        Inference,
        max_batch_size=int(os.environ["BENCH_BATCH"]),
        max_wait_time=int(os.environ["BENCH_WAIT_MS"]),
    )
    server.run()
