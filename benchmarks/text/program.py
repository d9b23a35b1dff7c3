"""Times one library, in its own environment, on each list of texts that it is sent."""

import contextlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Embed = Callable[[list[str]], np.ndarray]


def load_sentence_transformers(folder: str) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    return SentenceTransformer(folder, device="cpu").encode


def load_session(folder: str) -> Embed:
    from benchmarks.text.plain import PlainSession

    return PlainSession(Path(folder)).run


def load_fastembed(folder: str) -> Embed:
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, threads=1, specific_model_path=folder)
    return lambda texts: np.array(list(model.embed(texts)))


_LOADERS = {
    "sentence-transformers": load_sentence_transformers,
    "session": load_session,
    "fastembed": load_fastembed,
}


def main() -> None:
    library, folder = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        embed = _LOADERS[library](folder)
    for texts in map(json.loads, sys.stdin):
        started = time.perf_counter()
        vectors = embed(texts)
        print(json.dumps([(time.perf_counter() - started) * 1e3, vectors.tolist()]), flush=True)


if __name__ == "__main__":
    main()
