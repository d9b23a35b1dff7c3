"""What one would write with only `tokenizers`, onnxruntime and NumPy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from benchmarks.programs.model import open_session
from tests.libraries.catalogue import graph_file

MAX_TOKENS = 256
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class PlainSession:
    def __init__(self, folder: Path) -> None:
        self.session = open_session(graph_file(folder))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def run(self, texts: Sequence[str], batch_size: int = 32) -> NDArray[np.float32]:
        """Give a classifier's logits, or an encoder's mean vectors with a length of 1.

        The texts are sorted by their count of tokens, and padded to their batch's longest.
        """
        rows = [self.tokenizer.encode(text) for text in texts]
        order, parts = np.argsort([len(row) for row in rows]), []
        for start in range(0, len(rows), batch_size):
            feeds = self.pad([rows[index] for index in order[start : start + batch_size]])
            [output] = self.session.run(None, feeds)
            parts.append(_pool(output, feeds["attention_mask"]) if output.ndim == 3 else output)
        return np.concatenate(parts)[np.argsort(order)]

    def pad(self, rows: Sequence[Encoding]) -> dict[str, NDArray[np.int64]]:
        longest, names = max(map(len, rows)), [x.name for x in self.session.get_inputs()]
        return {
            name: np.array([getattr(row, field) + [0] * (longest - len(row)) for row in rows])
            for name, field in _FIELDS.items()
            if name in names
        }


def _pool(tokens: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[np.float32]:
    sums = np.einsum("nt,ntd->nd", mask.astype(np.float32), tokens)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
