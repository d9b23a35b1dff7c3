"""The owner's data, streamed in two parts: one to calibrate on, and one to measure the error on."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat

import numpy as np

from ndserve.cli.export.samples import SampleTexts
from ndserve.cli.run.batches import Batch, RunOptions, Source, choose_batch_size
from ndserve.cli.run.texts import TextSource
from ndserve.core.card import FREE
from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.source import Array
from ndserve.runtime.engine import Engine
from ndserve.runtime.token_batches import make_feeds
from ndserve.tasks.inputs import make_request
from ndserve.tasks.texts import Texts

Feeds = dict[str, Array]

_ONE_IN = 5
_FEWEST_TO_SPLIT = 10
# Where rows may interact, a batch goes whole to one part.
_ROWS_TOGETHER = 8
# Calibration holds every inner value of a batch, which can be a hundred times its input.
_BATCH_BYTES = 1 << 20


class CalibrationData:
    """Reads the source once to check it, so that a bad row is found before the slow steps."""

    def __init__(self, source: Source, engine: Engine, batch_size: int | None) -> None:
        self._source, self._engine = source, engine
        self.is_real = not isinstance(source, SampleTexts)
        self.rows_are_apart: bool = engine.batching
        # Texts run alone, so that padding has no part in the ranges or in the error.
        self._size = 1 if isinstance(source, TextSource) else batch_size or self._choose_size()
        self.rows = units = 0
        first, varies = None, False
        for feeds in self._read_batches():
            self.rows += count_rows(feeds)
            units += self._count_units(feeds)
            first = first or {name: x.flat[0] for name, x in feeds.items() if x.size}
            varies = varies or any((feeds[name] != x).any() for name, x in first.items())
        if not varies:
            raise InputError("the calibration data has only one value; use inputs like real ones")
        self.is_split = units >= _FEWEST_TO_SPLIT

    def read_one_request(self) -> Feeds:
        feeds = next(self._read_batches())
        return {name: x[:1] for name, x in feeds.items()} if self.rows_are_apart else feeds

    def read_part(self, *, held_out: bool = False) -> Iterator[Feeds]:
        """If the rows are too few to split, each part has all of them."""
        draws = _draw_fifth() if self.is_split else repeat(held_out)
        # Any few texts show a transformer's outlier channels, so most of the samples are held out.
        wanted = held_out if self.is_real else not held_out
        for feeds in self._read_batches():
            mine = np.fromiter(draws, bool, self._count_units(feeds)) == wanted
            if mine.any():
                yield feeds if mine.all() else {name: x[mine] for name, x in feeds.items()}

    def _count_units(self, feeds: Feeds) -> int:
        return count_rows(feeds) if self.rows_are_apart else 1

    def _choose_size(self) -> int | None:
        source, card = self._source, self._engine.card
        if not source.row_bytes:
            return None
        # If the first batch is bad, reading it again says so with its place.
        with suppress(InputError):
            if size := choose_batch_size(self._engine, source, RunOptions(list(card.outputs))):
                few = max(_BATCH_BYTES // source.row_bytes, 1) if self.rows_are_apart else size
                return min(size, few, card.max_batch_size)
        [fixed] = card.signature.inputs[0].shape[:1] or [FREE]
        return _ROWS_TOGETHER if fixed == FREE else fixed

    def _read_batches(self) -> Iterator[Feeds]:
        for batch in self._source.read_batches(self._size):
            # Where a filter has dropped every row, the inputs hold only a row of zeros.
            if batch.table and len(batch.table.filtered) == batch.table.count:
                continue
            try:
                feeds = self._check(batch)
            except InputError as error:
                raise InputError(f"{batch.place or 'the calibration data'}: {error}") from None
            yield feeds

    def _check(self, batch: Batch) -> Feeds:
        if isinstance(inputs := batch.inputs, Texts):
            inputs.tokenize_all()
            return make_feeds(self._engine.card, inputs.tokens)
        request = make_request(self._engine, inputs)
        if masks := [name for name, _ in request.variant.masks]:
            raise InputError(f"an int8 export takes no mask, and {listed(masks)} has one")
        if request.variant.alternative is not None:
            raise InputError("an int8 export takes only the first shape that `inspect` shows")
        for name, array in request.feeds.items():
            if array.dtype != object and not np.isfinite(array).all():
                raise InputError(f"input {quoted(name)} holds NaN or infinity")
        return request.feeds


def count_rows(feeds: Feeds) -> int:
    return len(np.atleast_1d(next(iter(feeds.values()))))


def _draw_fifth() -> Iterator[bool]:
    """Draw one of every five at random: files are often sorted by class, or cycle through them."""
    random = np.random.default_rng(0)
    while True:
        yield from random.permutation(_ONE_IN) == 0
