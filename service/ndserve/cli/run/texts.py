"""A file of texts as a source: one to a line, a table's column, or JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from ndserve.cli.options import warn
from ndserve.cli.run.batches import Batch, gather_keys
from ndserve.cli.run.tables import HINTS, TABLE_SUFFIXES, list_keys, open_lines
from ndserve.core.card import Card
from ndserve.core.errors import InputError
from ndserve.core.numbers import parse_numbers
from ndserve.core.source import make_rows
from ndserve.formats.text_files import JSON_SUFFIXES, Entry, TextFile, drop_last_blanks
from ndserve.runtime.engine import Engine
from ndserve.tasks.texts import Texts, pair_with_query, read_texts
from ndserve.wire.csv.columns import Columns, TextColumns
from ndserve.wire.csv.options import TableOptions
from ndserve.wire.csv.text import CsvText, Row

# A batch ends early at this size, so that long texts take no more memory than short ones.
_BATCH_CHARACTERS = 1 << 22
_LINES_SHOWN = 5
_CHOOSE_KEY = "choose one with --columns, or two for a pair"
_QUOTE = ". A text that holds the delimiter needs quotes; --delimiter names another one"


@dataclass
class _Tally:
    """Counts rows of one kind, and keeps the places of only the first few."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, number: int) -> None:
        self.count += 1
        self.first += [number] * (self.count <= _LINES_SHOWN)


class TextSource:
    unit, row_bytes = "B", 0

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        engine: Engine,
        prompt: str | None,
        query: str | None,
    ) -> None:
        self._path, self._engine, self._prompt, self._query = path, engine, prompt, query
        self._file = _open_file(path, options)
        first = next((entry for entry in self._file if entry.texts), None)
        if first is None:
            raise InputError(f"{path} holds no texts")
        if query is not None and len(first.texts) > 1:
            raise InputError(f"{path} holds pairs already, so drop --query")
        self.has_pairs = query is not None or len(first.texts) > 1
        self.kept, self.total = list(first.kept), path.stat().st_size
        self._blank, self._empty, self._cut = _Tally(), _Tally(), _Tally()
        # A wrong prompt or query is no fault of any line.
        self._read_texts([first])

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        for entries in self._read_chunks(size):
            texts, numbers = self._read_texts(entries), (entries[0].number, entries[-1].number)
            place = f"{self._path}, {self._file.unit}s {numbers[0]} to {numbers[1]}"
            keys = gather_keys([entry.kept for entry in entries])
            yield Batch(texts, self._file.lines.bytes_read, place, keys)
            # The batch has run by now, and so is tokenized.
            for row in texts.truncated:
                self._cut.add(entries[row].number)

    def warn_of_rows(self) -> None:
        assert self._engine.card.text
        most = self._engine.card.text.max_tokens
        for tally, what in (
            (self._blank, "blank line(s) have no row in the output"),
            (self._empty, "empty text(s) were run as any other"),
            (self._cut, f"row(s) were cut to the model's {most} tokens"),
        ):
            if tally.count:
                places = ", ".join(map(str, tally.first)) + ", ..." * (tally.count > _LINES_SHOWN)
                warn(f"{tally.count:,} {what}: {self._file.unit} {places}")

    def _read_chunks(self, size: int | None) -> Iterator[list[Entry]]:
        self._blank, self._empty, self._cut = _Tally(), _Tally(), _Tally()
        chunk, characters = list[Entry](), 0
        for entry in self._file:
            if not entry.texts:
                self._blank.add(entry.number)
                continue
            if not all(map(str.strip, entry.texts)):
                self._empty.add(entry.number)
            chunk.append(entry)
            characters += sum(map(len, [*entry.texts, *entry.kept.values()]))
            if size and (len(chunk) == size or characters >= _BATCH_CHARACTERS):
                yield chunk
                chunk, characters = [], 0
        if chunk:
            yield chunk

    def _read_texts(self, entries: Sequence[Entry]) -> Texts:
        items = list(chain.from_iterable(entry.texts for entry in entries))
        if self._query is not None:
            return pair_with_query(self._engine, self._query, items, self._prompt)
        shape = len(entries), len(entries[0].texts)
        return read_texts(self._engine, make_rows(items, shape), self._prompt)


class _TextTable:
    unit = "line"

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.lines = open_lines(path, options)
        self._text = CsvText(str(path), self.lines, options, HINTS)
        self._columns = TextColumns(self._text, self._text.read_head())

    def __iter__(self) -> Iterator[Entry]:
        columns = self._columns
        rows = (Row(*row) for row in self._text.read_rows() if row[0] > columns.header_line)
        for row in drop_last_blanks(rows, lambda row: row.is_blank):
            if row.is_blank and columns.width > 1:
                yield Entry(row.line, (), {})
                continue
            # Where there is one column, an empty cell is saved as a blank line.
            cells = row.cells or [""]
            columns.check_width(row.line, cells, _QUOTE)
            kept = {name: cells[index].strip() for name, index in columns.kept.items()}
            yield Entry(row.line, tuple(cells[index] for index in columns.features), kept)


def holds_tokens(path: Path, options: TableOptions, card: Card) -> bool:
    """A graph whose only input is `input_ids` also takes a table of its own tokens."""
    if path.suffix.lower() not in TABLE_SUFFIXES or len(card.signature.required_inputs) > 1:
        return False
    if options.shape:
        return True
    try:
        # Only the later rows count, so it does not matter whether the first is a header.
        options = replace(options, header=options.header is not False)
        text = CsvText(str(path), open_lines(path, options), options, HINTS)
        features = Columns(text, head := text.read_head()).features
    except InputError:
        return False
    cells = [cell for row in head[1:] or head for n, cell in enumerate(row.cells) if n in features]
    return bool(cells) and parse_numbers(cells, ".") is not None


def _open_file(path: Path, options: TableOptions) -> TextFile | _TextTable:
    suffix, choices = path.suffix.lower(), (options.columns, options.keep, options.skip)
    if options.shape:
        raise InputError("--shape is for a table of numbers, and this model's rows are texts")
    lines = replace(open_lines(path, options), skipped=options.skip_lines or 0)
    if suffix in JSON_SUFFIXES:
        chosen, kept, left_out = list_keys(options)
        return TextFile(lines, chosen, kept, left_out, _CHOOSE_KEY)
    if suffix == ".txt" and not any(choices):
        lines.skipped += bool(options.header)
        return TextFile(lines)
    return _TextTable(path, options)
