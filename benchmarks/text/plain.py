"""What one would write with only `tokenizers`, onnxruntime and NumPy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from benchmarks.programs.model import one_thread_session

MAX_TOKENS = 256
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class PlainSession:
    def __init__(self, folder: Path) -> None:
        self.session = one_thread_session(folder / "model.onnx")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def embed(self, texts: Sequence[str], batch_size: int = 32) -> NDArray[np.float32]:
        """The texts are sorted by their count of tokens, and padded to their batch's longest."""
        rows = [self.tokenizer.encode(text) for text in texts]
        order, parts = np.argsort([len(row) for row in rows]), []
        for start in range(0, len(rows), batch_size):
            feeds = pad([rows[index] for index in order[start : start + batch_size]])
            [tokens] = self.session.run(None, feeds)
            sums = np.einsum("nt,ntd->nd", feeds["attention_mask"].astype(np.float32), tokens)
            parts.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
        return np.concatenate(parts)[np.argsort(order)]


def pad(rows: Sequence[Encoding]) -> dict[str, NDArray[np.int64]]:
    longest = max(map(len, rows))
    return {
        name: np.array([getattr(row, field) + [0] * (longest - len(row)) for row in rows])
        for name, field in _FIELDS.items()
    }
