"""Writes results as CSV, a column at a time."""

import codecs
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import orjson

from ndserve.cli.run.results import Result, rename_key
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import FILTERED
from ndserve.core.source import Array

_BOX_COLUMNS = "label class confidence probability x1 y1 x2 y2".split()
_FORMULA = re.compile(r"\s*(?![-+][\d.,]+([eE][-+]?\d+)?$)[-+=@]|[\t\r]")
_MAYBE_FORMULA = re.compile(r"^[^\S\n]*[-+=@]", re.MULTILINE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# This has a string for each row: one cell, or several with the delimiter between them.
_Column = list[str]


class CsvWriter:
    def __init__(self, file: IO[bytes], labels: Sequence[str], options: Namespace) -> None:
        self._file, self._labels = file, labels
        self._decimal = options.decimal or "."
        is_tsv = options.output and options.output.suffix.lower() == ".tsv"
        usual = ";" if self._decimal == "," else ","
        self._delimiter: str = "\t" if is_tsv else options.delimiter or usual
        self._special = re.compile(rf'[\x00-\x1f\x7f-\x9f"{re.escape(self._delimiter)}]')
        self._encoder = codecs.getincrementalencoder(options.encoding or "utf-8")()
        self._shapes: list[tuple[int, ...]] | None = None
        self._rows = 0

    def write(self, result: Result) -> None:
        result.pair_rows()
        keys, lines = result.keys, []
        if result.detections is not None and not keys:
            keys = {"row": [str(self._rows + row + 1) for row in range(result.rows)]}
        self._rows += result.rows
        shapes = [array.shape[1:] for array in result.outputs.values()]
        if self._shapes is None:
            self._shapes, header = shapes, [*self._name_columns(result), *result.marks]
            header = [rename_key(key, header) for key in keys] + header
            lines.append(self._delimiter.join(self._format_texts(header)))
        elif shapes != self._shapes:
            raise InputError("the outputs change shape between batches; write JSON lines")
        named = list(map(self._format_texts, keys.values()))
        marks = [self._format_numbers(mark.astype(np.int8)) for mark in result.marks.values()]
        if result.detections is None:
            rows = zip(*named, *self._format_outputs(result), *marks, strict=True)
            lines += map(self._delimiter.join, rows)
        else:
            lines += self._format_boxes(result, named)
        # A line of one empty cell would be read as no line.
        text = "\n".join([line or '""' for line in lines] if "" in lines else lines) + "\n"
        try:
            self._file.write(self._encoder.encode(text))
        except UnicodeEncodeError as error:
            letters = quoted(error.object[error.start : error.end])
            raise InputError(f"--encoding cannot write {letters}; use UTF-8") from None

    def _name_columns(self, result: Result) -> Iterator[str]:
        if result.detections is not None:
            yield from _BOX_COLUMNS
            return
        for name, ranking in result.top.items():
            prefix = f"{name}_" if len(result.top) > 1 else ""
            for rank in range(1, ranking.classes.shape[1] + 1):
                yield from (f"{prefix}top{rank}_{part}" for part in ("label", "class", "score"))
        for name, array in result.outputs.items():
            if name in result.top and array[0:1].size == len({*self._labels}) == len(self._labels):
                yield from (f"{name}_{label}" for label in self._labels)
            elif array[0:1].size == 1:
                yield name
            else:
                yield from ("_".join([name, *map(str, at)]) for at in np.ndindex(array.shape[1:]))

    def _format_outputs(self, result: Result) -> Iterator[_Column]:
        arrays = []
        for labels, classes, scores in result.top.values():
            for rank in range(classes.shape[1]):
                arrays += [labels[:, rank], classes[:, rank], scores[:, rank].astype(np.float32)]
        filtered = np.flatnonzero(result.marks.get(FILTERED, ())).tolist()
        for array in (*arrays, *result.outputs.values()):
            if not array.size:
                continue
            array = array.reshape(len(array), -1)
            if array.dtype.kind in "OU":
                column = self._join_cells(self._format_texts(array.ravel().tolist()), len(array))
            else:
                column = self._format_numbers(array)
            for row in filtered:
                column[row] = self._delimiter * (array.shape[1] - 1)
            yield column

    def _format_boxes(self, result: Result, named: Sequence[_Column]) -> Iterator[str]:
        join = self._delimiter.join
        for row, boxes in enumerate(result.detections or ()):
            keys = [column[row] for column in named]
            # A picture with no boxes has a line too, or it would look like one that was missed.
            if not boxes:
                yield join(keys + [""] * len(_BOX_COLUMNS))
            for box in boxes:
                values = np.array([[box.confidence, box.probability, *box.box]], np.float32)
                found = self._format_texts([box.label, str(box.class_index)])
                yield join(keys + found + self._format_numbers(values))

    def _format_numbers(self, array: Array) -> _Column:
        array = np.ascontiguousarray(array.reshape(len(array), -1))
        is_usual = array.dtype.kind in "iu" or array.dtype in (np.float32, np.float64)
        if not is_usual or self._delimiter not in ",;|\t " or self._delimiter == self._decimal:
            return self._format_each_number(array)
        if np.isinf(array).any():
            return self._format_each_number(array)
        # orjson also writes the fewest digits that give the number back, and is ten times as quick.
        text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2]
        text = text.replace("],[", "\n").replace("null", "nan").replace(",", self._delimiter)
        return text.replace(".", self._decimal).split("\n")

    def _format_each_number(self, array: Array) -> _Column:
        cells = [self._quote(str(value).replace(".", self._decimal)) for value in array.flat]
        return self._join_cells(cells, len(array))

    def _join_cells(self, cells: list[str], rows: int) -> _Column:
        if (width := len(cells) // rows) == 1:
            return cells
        return [self._delimiter.join(cells[n : n + width]) for n in range(0, len(cells), width)]

    def _format_texts(self, cells: list[str]) -> _Column:
        if not (self._special.search("".join(cells)) or _MAYBE_FORMULA.search("\n".join(cells))):
            return cells
        formatted = {cell: self._quote(_escape(cell)) for cell in set(cells)}
        return [formatted[cell] for cell in cells]

    def _quote(self, cell: str) -> str:
        if self._delimiter in cell or '"' in cell or "\n" in cell:
            return '"' + cell.replace('"', '""') + '"'
        return cell


def _escape(text: str) -> str:
    """Make it safe in a spreadsheet, which would run a formula, and in a terminal."""
    text = f"'{text}" if _FORMULA.match(text) else text
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
