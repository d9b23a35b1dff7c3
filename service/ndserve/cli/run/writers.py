"""Writes the results of `ndserve run` as CSV, JSON lines or a .npz."""

import codecs
import csv
import io
import re
import sys
import tempfile
import zipfile
from argparse import Namespace
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from ndserve.cli import destination
from ndserve.cli.options import warn
from ndserve.cli.run.batches import TRUNCATED, Result, Source
from ndserve.cli.run.tables import Table
from ndserve.cli.run.text_outputs import RELEVANCE
from ndserve.cli.run.texts import TextSource
from ndserve.core.atomic import open_atomic
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import describe_detection
from ndserve.core.signatures import read_head
from ndserve.core.source import Array
from ndserve.formats.array_files import RESULTS_MARK
from ndserve.runtime.engine import Engine

_FORMATS = {".csv": "CSV", ".tsv": "CSV", ".jsonl": "JSON lines", ".ndjson": "JSON lines"}
_BOX_COLUMNS = "label class confidence probability x1 y1 x2 y2".split()
_LONGEST_IN_NPZ = 1 << 14
_FORMULA = re.compile(r"\s*(?![-+][\d.,]+([eE][-+]?\d+)?$)[-+=@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def get_output_format(path: Path | None) -> str:
    """With no output file, CSV is printed."""
    return _FORMATS.get(path.suffix.lower(), ".npz") if path else "CSV"


def protect_output(options: Namespace, engine: Engine, source: Source) -> None:
    """An output that exists has to be an earlier run's, of the same format."""
    kind = get_output_format(options.output)
    outputs = [*engine.card.outputs, *engine.offered]
    keys = source.kept if isinstance(source, Table | TextSource) else ["file"]
    if isinstance(source, TextSource):
        outputs += [*engine.card.added_outputs, RELEVANCE, TRUNCATED]
    is_ours = {
        "CSV": partial(_is_table_of_results, outputs, keys, options.encoding),
        "JSON lines": partial(destination.matches_start, rb'\{[^\n]*?"(outputs|detections)":'),
        ".npz": partial(destination.is_npz_of_results, outputs),
    }[kind]
    expected = f"a {kind} file of this model's results"
    destination.refuse_other_kinds(options.output, expected, is_ours)


@contextmanager
def open_writer(options: Namespace, engine: Engine) -> Iterator[Callable[[Result], None]]:
    """Give the function that writes each batch's result."""
    path = options.output
    with _replace_or_keep_rows(path) if path else nullcontext(sys.stdout.buffer) as file:
        try:
            match get_output_format(path):
                case "CSV":
                    yield _CsvWriter(file, engine.card.labels or (), options).write
                case "JSON lines":
                    yield partial(_write_json_lines, file)
                case _:
                    with closing(_NpzWriter(file)) as writer:
                        yield writer.write
        finally:
            file.flush()


@contextmanager
def _replace_or_keep_rows(path: Path) -> Iterator[IO[bytes]]:
    """After a failure the old file is as it was, and what was written is in PATH.partial."""
    draft, has_begun = destination.get_partial_path(path), False
    try:
        with open_atomic(path, partial=draft) as file:
            has_begun = True
            yield file
    finally:
        if has_begun and draft.is_file():
            warn(f"{path} was not written; the rows that were done are in {draft}")


def _write_json_lines(file: IO[bytes], result: Result) -> None:
    """Each line has the row's keys, and its part of what the server would answer."""
    result.pair_rows()
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    outputs = {name: np.ascontiguousarray(y) for name, y in result.outputs.items()}
    truncated = result.mark_truncated()
    for row in range(result.rows):
        answer: dict[str, Any] = {"outputs": {name: y[row] for name, y in outputs.items()}}
        if result.detections is not None:
            answer = {"detections": [describe_detection(found) for found in result.detections[row]]}
        if result.top:
            answer["top"] = {name: rows[row] for name, rows in result.top.items()}
        if truncated is not None:
            answer[TRUNCATED] = truncated[row]
        keys = {_rename_key(key, answer): cells[row] for key, cells in result.batch.keys.items()}
        file.write(orjson.dumps(keys | answer, option=options))


class _CsvWriter:
    def __init__(self, file: IO[bytes], labels: Sequence[str], options: Namespace) -> None:
        self._file, self._labels = file, labels
        self._decimal = options.decimal or "."
        is_tsv = options.output and options.output.suffix.lower() == ".tsv"
        usual = ";" if self._decimal == "," else ","
        self._delimiter = "\t" if is_tsv else options.delimiter or usual
        self._encoder = codecs.getincrementalencoder(options.encoding or "utf-8")()
        self._shapes: list[tuple[int, ...]] | None = None
        self._rows = 0

    def write(self, result: Result) -> None:
        result.pair_rows()
        keys = result.batch.keys
        if result.detections is not None and not keys:
            keys = {"row": [str(self._rows + row + 1) for row in range(result.rows)]}
        self._rows += result.rows
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._delimiter, lineterminator="\n")
        shapes = [array.shape[1:] for array in result.outputs.values()]
        truncated = result.mark_truncated()
        if self._shapes is None:
            self._shapes, header = shapes, list(self._name_columns(result))
            header += [] if truncated is None else [TRUNCATED]
            named = [_rename_key(key, header) for key in keys]
            writer.writerow(map(self._escape, named + header))
        elif shapes != self._shapes:
            raise InputError("the outputs change shape between batches; write JSON lines")
        for row in range(result.rows):
            named = [self._escape(cells[row]) for cells in keys.values()]
            mark = [] if truncated is None else [str(int(truncated[row]))]
            writer.writerows(named + line + mark for line in self._format_row(result, row))
        try:
            self._file.write(self._encoder.encode(text.getvalue()))
        except UnicodeEncodeError as error:
            letters = quoted(error.object[error.start : error.end])
            raise InputError(f"--encoding cannot write {letters}; use UTF-8") from None

    def _name_columns(self, result: Result) -> Iterator[str]:
        if result.detections is not None:
            yield from _BOX_COLUMNS
            return
        for name, rows in result.top.items():
            prefix = f"{name}_" if len(result.top) > 1 else ""
            for rank in range(1, len(rows[0]) + 1):
                yield from (f"{prefix}top{rank}_{part}" for part in ("label", "class", "score"))
        for name, array in result.outputs.items():
            if name in result.top and array[0].size == len(set(self._labels)) == len(self._labels):
                yield from (f"{name}_{label}" for label in self._labels)
            elif array[0].size == 1:
                yield name
            else:
                yield from ("_".join([name, *map(str, at)]) for at in np.ndindex(array.shape[1:]))

    def _format_row(self, result: Result, row: int) -> list[list[str]]:
        if result.detections is not None:
            boxes = [
                self._format_class(x.label, x.class_index, x.confidence, x.probability, *x.box)
                for x in result.detections[row]
            ]
            # A picture with no boxes has a line too, or it would look like one that was missed.
            return boxes or [[""] * len(_BOX_COLUMNS)]
        cells = []
        for best in (best for rows in result.top.values() for best in rows[row]):
            cells += self._format_class(best["label"], best["class"], best["score"])
        for array in result.outputs.values():
            cells += self._format_numbers(np.ravel(array[row]))
        return [cells]

    def _format_class(self, label: str, index: int, *values: float) -> list[str]:
        return [self._escape(label), str(index), *self._format_numbers(np.array(values, "float32"))]

    def _format_numbers(self, values: Array) -> list[str]:
        return [str(value).replace(".", self._decimal) for value in values]

    def _escape(self, text: str) -> str:
        """Make it safe in a spreadsheet, which would run a formula, and in a terminal."""
        text = f"'{text}" if _FORMULA.match(text) else text
        return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class _NpzWriter:
    """A zip takes one entry at a time, so each array waits in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        # The files lie beside the output, since the system's own folder may be held in memory.
        self._folder = Path(file.name).parent if Path(file.name).is_file() else None
        self._file = file
        self._spools: dict[str, _Spool] = {}

    def write(self, result: Result) -> None:
        arrays, truncated = dict(result.outputs), result.mark_truncated()
        if truncated is not None:
            arrays[TRUNCATED] = truncated
        for key, cells in result.batch.keys.items():
            if (longest := max(map(len, cells))) > _LONGEST_IN_NPZ:
                raise InputError(
                    f"a cell of {quoted(key)} has {longest:,} characters, and a .npz would pad "
                    "every row to that; keep an id instead, or write JSON lines"
                )
            arrays[_rename_key(key, arrays)] = np.array(cells)
        for name, array in arrays.items():
            if name not in self._spools:
                self._spools[name] = _Spool(name, array, self._folder)
            self._spools[name].add(array)

    def close(self) -> None:
        if self._spools:
            with zipfile.ZipFile(self._file, "w") as archive:
                archive.comment = RESULTS_MARK
                for name, spool in self._spools.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        spool.move_to(entry)


class _Spool:
    """The batches of one array."""

    def __init__(self, name: str, first: Array, folder: Path | None) -> None:
        self.name, self._dtype, self._shape = name, first.dtype, first.shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._count = 0

    def add(self, array: Array) -> None:
        if array.shape[1:] != self._shape[1:]:
            raise InputError(f"{self.name!r} changes shape between batches; write JSON lines")
        np.save(self._file, array, allow_pickle=False)
        if self._count:
            self._shape = (self._shape[0] + len(array), *self._shape[1:])
        # Text is as wide as its longest value.
        self._dtype = np.promote_types(self._dtype, array.dtype)
        self._count += 1

    def move_to(self, entry: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": self._shape}
        np.lib.format.write_array_header_1_0(entry, header)
        with self._file:
            self._file.seek(0)
            for _ in range(self._count):
                entry.write(np.lib.format.read_array(self._file).astype(self._dtype).tobytes())


def _rename_key(key: str, taken: Container[str]) -> str:
    """A kept column gives way to a result of the same name."""
    return f"input_{key}" if key in taken else key


def _is_table_of_results(
    outputs: Collection[str], keys: Collection[str], encoding: str | None, path: Path
) -> bool:
    """Its header has columns that only results have, or else nothing but results and `keys`.

    A table for training may well have a column `y`, and a model an output of that name.
    """
    head = read_head(path, destination.HEAD_BYTES).decode(encoding or "utf-8", "replace")
    header = head.lstrip("\ufeff").partition("\n")[0]
    if re.search(r"top1_label\W|probability\Wx1\Wy1\Wx2\Wy2\s*$", header):
        return True
    result = rf"(?<!\w)({_join_names(outputs)})(_\d+)*(?!\w)"
    rest, count = re.subn(result, "", header)
    rest = re.sub(rf"(input_)?({_join_names(keys)})", "", rest)
    return bool(count) and not re.search(r"\w", rest)


def _join_names(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
