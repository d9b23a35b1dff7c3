"""The model's files, and seeded texts with the vectors that they should get."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.text.plain import MAX_TOKENS, PlainSession
from benchmarks.workloads import Array, Workload

NAME = "all-MiniLM-L6-v2"
SETTINGS = {"pooling": "mean", "normalize": True, "max_tokens": MAX_TOKENS}

_SHARED = "config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"
_MODULES = "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
_SPECIAL_TOKENS = 2
# BERT's vocabulary lists its commonest words here, in order.
_COMMON_WORDS = slice(1996, 12000)


@dataclass(frozen=True)
class Texts(Workload):
    """Its `file` is the graph's folder, and its `sample` holds strings."""

    def is_right(self, answer: Array) -> bool:
        is_whole = answer.shape == self.expected.shape
        return is_whole and np.allclose(answer, self.expected, rtol=0, atol=1e-4)


def fetch_graph(folder: Path) -> Path:
    files = {name: name for name in _SHARED} | {"onnx/model.onnx": "model.onnx"}
    return _fetch(f"Xenova/{NAME}", files, folder / NAME)


def fetch_weights(folder: Path) -> Path:
    """The same model for torch, as sentence-transformers saved it."""
    files = {name: name for name in (*_SHARED, *_MODULES, "model.safetensors")}
    return _fetch(f"sentence-transformers/{NAME}", files, folder / "weights")


def draw_lengths(count: int) -> list[int]:
    """Log-normal counts of tokens, with a median of 27 and a mean of 37."""
    lengths = np.random.default_rng(0).lognormal(3.3, 0.8, count).round()
    return lengths.clip(_SPECIAL_TOKENS + 1, MAX_TOKENS).astype(int).tolist()


def draw_texts(tokenizer: Tokenizer, lengths: Sequence[int]) -> list[str]:
    """Each word is one token, and is drawn by Zipf's law."""
    vocabulary = tokenizer.get_vocab()
    words = [x for x in sorted(vocabulary, key=vocabulary.get)[_COMMON_WORDS] if x.isalpha()]
    odds = 1 / np.arange(1, len(words) + 1)
    counts = np.subtract(lengths, _SPECIAL_TOKENS)
    drawn = np.random.default_rng(0).choice(words, counts.sum(), p=odds / odds.sum())
    return [" ".join(part) for part in np.split(drawn, counts.cumsum()[:-1])]


def make_texts(graph: Path, lengths: Sequence[int]) -> Texts:
    plain = PlainSession(graph)
    texts = draw_texts(plain.tokenizer, lengths)
    # One at a time, so that the expected vectors owe nothing to padding.
    return Texts(NAME, graph, 1, np.array(texts, object), plain.run(texts, batch_size=1))


def _fetch(repository: str, files: dict[str, str], folder: Path) -> Path:
    for source, name in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download(repository, source), folder / name)
    return folder
