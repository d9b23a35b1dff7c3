"""Makes batches of tokenized rows: which rows share a run, and the padded inputs of that run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ndserve.core.card import FREE, Card
from ndserve.core.errors import InputError
from ndserve.core.source import Array
from ndserve.core.text import IDS, MASK, POSITIONS, TYPES, Tokens
from ndserve.runtime.word_batches import find_padded_length, make_word_feeds

# For each thread of a CPU: a run of these many tokens is as quick for each as a larger one, and
# starting a run costs about what these many tokens do.
_CPU_TOKENS, _CPU_SPARE = 256, 8
# A GPU's figures have not been measured. The first is the default of Text Embeddings Inference.
_GPU_TOKENS, _GPU_SPARE = 16_384, 1024
# Padding may change a result by no more than rounding does, as a share of its largest value.
_ROUNDING = 2e-5
_TRIAL_ROWS, _TRIAL_LENGTH = [("a",), ("A short text.",)], 40


@dataclass(frozen=True, slots=True)
class TokenBudget:
    """The most that one run of texts holds."""

    tokens: int
    rows: int
    # Joining two batches may add these many tokens of padding.
    spare: int
    # A trial showed that padding leaves these outputs as they are.
    paddable: Collection[str] = ()

    @classmethod
    def of_device(cls, threads: int | None, rows: int, paddable: Collection[str]) -> "TokenBudget":
        """A GPU has no `threads`."""
        if threads is None:
            return cls(_GPU_TOKENS, rows, _GPU_SPARE, paddable)
        return cls(_CPU_TOKENS * threads, rows, _CPU_SPARE * threads, paddable)

    def can_join(self, first: tuple[int, int], second: tuple[int, int], may_pad: bool) -> bool:
        """Tell whether two batches, each given as its rows and length, are better run as one."""
        rows = first[0] + second[0]
        tokens = rows * max(first[1], second[1])
        padding = tokens - first[0] * first[1] - second[0] * second[1]
        return rows <= self.rows and tokens <= self.tokens and padding <= self.spare * may_pad

    def split(self, lengths: Sequence[int], may_pad: bool) -> list[list[int]]:
        """Group the rows' indices into runs, with the shortest rows first."""
        runs: list[list[int]] = []
        for row in sorted(range(len(lengths)), key=lengths.__getitem__):
            size = (len(runs[-1]), lengths[runs[-1][-1]]) if runs else None
            if size and self.can_join(size, (1, lengths[row]), may_pad):
                runs[-1].append(row)
            else:
                runs.append([row])
        return runs


def make_feeds(card: Card, rows: Sequence[Tokens]) -> dict[str, Array]:
    """Pad on the right to the longest row, or to the graph's own fixed length."""
    assert card.text
    if words := card.text.words:
        return make_word_feeds(card, words, rows, find_padded_length(words, rows))
    lengths, pad = [len(row.ids) for row in rows], card.text.pad_id
    shape = len(rows), max(*lengths, card.main_spec.shape[1])
    ids, mask, types = np.full(shape, pad, np.int64), *np.zeros((2, *shape), np.int64)
    for index, (row, end) in enumerate(zip(rows, lengths, strict=True)):
        ids[index, :end], mask[index, :end], types[index, :end] = row.ids, 1, row.types
    known, feeds = {IDS: ids, MASK: mask, TYPES: types}, {}
    for spec in card.signature.inputs:
        if spec.name in known:
            feeds[spec.name] = known[spec.name].astype(spec.dtype, copy=False)
        elif spec.name == POSITIONS:
            counted, first = (ids != pad, pad + 1) if card.text.offsets_positions else (mask, 0)
            positions = np.where(counted, counted.cumsum(1) - 1 + first, max(first - 1, 0))
            feeds[spec.name] = positions.astype(spec.dtype)
        elif not spec.optional:
            # A decoder's cache starts empty.
            sizes = (0 if size == FREE else size for size in spec.shape[1:])
            feeds[spec.name] = np.zeros((len(rows), *sizes), spec.dtype)
    return feeds


def pad_tokens(feeds: dict[str, Array], length: int, pad_id: int) -> dict[str, Array]:
    rows, found = feeds[IDS].shape
    padded = dict(feeds)
    for name in feeds.keys() & {IDS, MASK, TYPES, POSITIONS} if found < length else ():
        padded[name] = np.full((rows, length), pad_id * (name == IDS), feeds[name].dtype)
        padded[name][:, :found] = feeds[name]
    return padded


def find_paddable(card: Card, run: Callable[[dict[str, Array]], Mapping[str, Array]]) -> list[str]:
    """A graph may take a mask and still let padding in, as by a convolution or a plain maximum.

    So the shortest row gets much padding, and a longer one gets other tokens under its mask.
    """
    assert card.text and card.tokenizer
    length, changed = min(_TRIAL_LENGTH, card.text.max_tokens), set[str]()
    try:
        for index, tokens in enumerate(card.tokenizer.encode(_TRIAL_ROWS)):
            feeds = make_feeds(card, [tokens])
            padded = pad_tokens(feeds, length, card.text.pad_id)
            if index and padded[IDS] is not feeds[IDS]:
                last, end = (card.main_spec.vocabulary or tokens.ids.max() + 1) - 1, len(tokens.ids)
                padded[IDS][0, end:] = np.linspace(0, last, length - end)
            plain, results = run(feeds), run(padded)
            changed.update(name for name in plain if not _agree(plain[name], results[name]))
    except InputError:
        return []
    return [name for name in plain if name not in changed]


def _agree(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return False
    return bool(np.abs(first - second).max(initial=0) <= _ROUNDING * np.abs(first).max(initial=0))
