"""The model as every peer runs it: onnxruntime on one thread, with bytes in and out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort


def open_session(file: Path | str, threads: int = 1) -> ort.InferenceSession:
    """But for its threads, it has onnxruntime's defaults."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return ort.InferenceSession(file, options, ["CPUExecutionProvider"])


class Model:
    def __init__(self, file: str) -> None:
        self._session = open_session(file)
        self._shape = (-1, *self._session.get_inputs()[0].shape[1:])

    def run(self, rows: Sequence[bytes]) -> list[bytes]:
        """Joining a single row copies nothing."""
        batch = np.frombuffer(b"".join(rows), np.float32).reshape(self._shape)
        [result] = self._session.run(None, {"input": batch})
        return [row.tobytes() for row in result]
