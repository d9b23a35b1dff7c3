"""A file of rows as a source: a CSV, JSON records, or a text on each line."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from ndserve.cli.options import warn
from ndserve.cli.run.batches import Batch
from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError, listed, unknown
from ndserve.core.source import Array
from ndserve.core.table import Rows, TableSpec
from ndserve.formats.record_files import FileRecords, RecordFile, find_text_column
from ndserve.formats.text_files import JSON_SUFFIXES, Lines, format_kept
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.tables import Table, choose_table
from ndserve.wire.csv.options import Hints, TableOptions
from ndserve.wire.csv.table import open_table, open_text, read_chunks

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
HINTS = Hints(
    state_header="pass --header or --no-header",
    confirm_header="pass --header if it is a header",
    skip_title="pass --skip-lines if there is a title",
    state_decimal="pass --decimal {mark!r} for decimals, or save it without thousands separators",
    state_delimiter="check --delimiter",
    leave_out="leave it out with --keep or --skip, or choose the others with --columns",
    state_shape=(
        "pass --shape with the sizes after the first, such as 3,96,96, or --sequence if each line "
        "is a step"
    ),
    confirm_shape=(
        "pass --sequence if each line is a step, or --shape {sizes} to run each value as a "
        "sequence of one step"
    ),
    send_arrays="use a .npz",
)

_TO_UTF8 = "save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"

_Keys = dict[str, list[str]]


def open_lines(path: Path, options: TableOptions) -> Lines:
    return Lines(path, options.encoding, advice=_TO_UTF8)


def list_keys(options: TableOptions) -> Iterator[list[str]]:
    """Give the keys of JSON objects that are chosen, those that are kept, and those left out."""
    if options.header is not None:
        raise InputError("JSON has no header; --columns chooses among an object's keys")
    for entries in options.columns, options.keep, options.skip:
        yield [key.strip() for entry in entries or () for key in entry.split(",")]


class RowSource(ABC):
    unit = "B"
    kept: Sequence[str]
    row_bytes: int

    def __init__(self, path: Path, options: TableOptions, engine: Engine) -> None:
        self._engine, self._lines = engine, open_lines(path, options)
        self.total = path.stat().st_size
        self._spec: TableSpec | None = None

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        for rows, span, keys in self._read_chunks(size):
            place, table = f"{self._lines.path}, {span}", None
            if isinstance(rows, Rows):
                table, inputs = self._read_table(rows)
            else:
                inputs = Inputs(rows, may_lack_batch_axis=False)
            yield Batch(inputs, self._lines.bytes_read, place, keys, table)

    @abstractmethod
    def _read_chunks(self, size: int | None) -> Iterator[tuple[Rows | Array, str, _Keys]]:
        """Yield some rows, where they lie in the file, and their kept cells."""

    def _read_table(self, rows: Rows) -> tuple[Table, Inputs]:
        try:
            self._spec = self._spec or choose_table(self._engine.card, rows)
            table = Table(self._engine, rows, self._spec)
            return table, table.read()
        except InputError as error:
            # A fault in one cell names the file already.
            if (path := str(self._lines.path)) in str(error):
                raise
            raise InputError(f"{path}: {error}") from None


class CsvSource(RowSource):
    def __init__(
        self, path: Path, options: TableOptions, engine: Engine, step: TensorSpec | None = None
    ) -> None:
        super().__init__(path, options, engine)
        text = open_text(str(path), self._lines, options, HINTS, engine.card)
        # The file may be read more than once, and each warning is given only the first time.
        warn_once = cache(lambda message: warn(f"{path}: {message}"))
        self._table = open_table(text, engine.card, warn_once, step)
        self.kept = list(self._table.columns.kept)
        # A cell is a Python string until its batch is parsed.
        self.row_bytes = 64 * self._table.columns.width

    def _read_chunks(self, size: int | None) -> Iterator[tuple[Rows | Array, str, _Keys]]:
        kept = self._table.columns.kept
        for chunk in read_chunks(self._table, size):
            keys = {name: list(map(str.strip, chunk.get_column(n))) for name, n in kept.items()}
            yield self._table.convert(chunk), f"lines {chunk.lines[0]} to {chunk.lines[-1]}", keys


class RecordSource(RowSource):
    def __init__(self, path: Path, options: TableOptions, engine: Engine) -> None:
        super().__init__(path, options, engine)
        if options.shape:
            raise InputError("--shape is for a CSV whose columns go by position")
        table, self._lines.skipped = engine.card.table, options.skip_lines or 0
        self._chosen, self.kept, self._left_out = list[str](), list[str](), list[str]()
        if path.suffix.lower() in JSON_SUFFIXES:
            self._chosen, self.kept, self._left_out = list_keys(options)
        else:
            self._lines.skipped += bool(options.header)
        self._names = table.names if table else self._chosen
        if self._chosen and len(self._chosen) != len(self._names):
            raise InputError(
                f"--columns gives {len(self._chosen)} key(s), and the model takes "
                f"{len(self._names)}: {listed(self._names)}"
            )
        self._file = RecordFile(self._lines, find_text_column(table))
        self.row_bytes = 128 * max(len(self._names), 1)

    def _read_chunks(self, size: int | None) -> Iterator[tuple[Rows | Array, str, _Keys]]:
        entries = iter(self._file)
        while chunk := list(islice(entries, size)):
            numbers, records = zip(*chunk, strict=True)
            keys = {key: list(map(format_kept, self._pick(key, chunk))) for key in self.kept}
            if self._chosen:
                cells = zip(*(self._pick(key, chunk) for key in self._chosen), strict=True)
                records = tuple(dict(zip(self._names, row, strict=True)) for row in cells)
            rows = FileRecords(self._file, numbers, records)
            rows.is_ordered = bool(self._chosen)
            if not self._chosen:
                rows.names = [name for name in rows.names if name not in self._left_out]
            yield rows, f"{self._file.unit}s {numbers[0]} to {numbers[-1]}", keys

    def _pick(self, key: str, chunk: Sequence[tuple[int, dict[str, Any]]]) -> list[Any]:
        try:
            return [record[key] for _, record in chunk]
        except KeyError:
            number, record = next(entry for entry in chunk if key not in entry[1])
            raise self._file.refuse(number, unknown("key", key, record)) from None


def open_rows(
    path: Path, options: TableOptions, engine: Engine, step: TensorSpec | None = None
) -> RowSource:
    """`step` stands for the model's input where each line is a step of one sequence."""
    suffix, choices = path.suffix.lower(), (options.columns, options.keep, options.skip)
    has_lines = suffix == ".txt" and find_text_column(engine.card.table) and not any(choices)
    if has_lines or suffix in JSON_SUFFIXES:
        return RecordSource(path, options, engine)
    return CsvSource(path, options, engine, step)
