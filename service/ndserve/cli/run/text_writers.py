"""Results as CSV and as JSON lines."""

import codecs
import csv
import io
import re
from collections.abc import Container, Iterator, Sequence
from typing import IO, Any

import numpy as np
import orjson

from ndserve.cli.run.csv_text import Dialect
from ndserve.cli.run.running import Result
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import describe_detection
from ndserve.core.source import Array

_BOX_COLUMNS = "label class confidence probability x1 y1 x2 y2".split()
_FORMULA = re.compile(r"\s*(?![-+][\d.,]+([eE][-+]?\d+)?$)[-+=@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class JsonLinesWriter:
    """Each line has the row's keys, and its part of what the server would answer."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, result: Result) -> None:
        result.pair_rows()
        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        outputs = {name: np.ascontiguousarray(y) for name, y in result.outputs.items()}
        for row in range(result.rows):
            answer: dict[str, Any] = {"outputs": {name: y[row] for name, y in outputs.items()}}
            if result.detections is not None:
                answer = {
                    "detections": [describe_detection(found) for found in result.detections[row]]
                }
            if result.top:
                answer["top"] = {name: rows[row] for name, rows in result.top.items()}
            keys = {
                find_free_name(key, answer): cells[row] for key, cells in result.batch.keys.items()
            }
            self._file.write(orjson.dumps(keys | answer, option=options))

    def close(self) -> None:
        self._file.flush()


class CsvWriter:
    def __init__(self, file: IO[bytes], labels: Sequence[str], dialect: Dialect) -> None:
        self._file, self._labels = file, labels
        self._decimal = dialect.decimal or "."
        self._delimiter = dialect.delimiter or (";" if self._decimal == "," else ",")
        self._encoder = codecs.getincrementalencoder(dialect.encoding or "utf-8")()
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
        if self._shapes is None:
            self._shapes, header = shapes, list(self._header(result))
            writer.writerow(
                map(self._text, [*(find_free_name(key, header) for key in keys), *header])
            )
        elif shapes != self._shapes:
            raise InputError("the outputs change shape between batches; write JSON lines")
        for row in range(result.rows):
            named = [self._text(cells[row]) for cells in keys.values()]
            writer.writerows(named + line for line in self._lines(result, row))
        try:
            self._file.write(self._encoder.encode(text.getvalue()))
        except UnicodeEncodeError as error:
            letters = quoted(error.object[error.start : error.end])
            raise InputError(f"--encoding cannot write {letters}; use UTF-8") from None

    def close(self) -> None:
        self._file.flush()

    def _header(self, result: Result) -> Iterator[str]:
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

    def _lines(self, result: Result, row: int) -> list[list[str]]:
        if result.detections is not None:
            boxes = [
                self._found(box.label, box.class_index, box.confidence, box.probability, *box.box)
                for box in result.detections[row]
            ]
            # A picture with no boxes has a line too, or it would look like one that was missed.
            return boxes or [[""] * len(_BOX_COLUMNS)]
        cells = []
        for best in (best for rows in result.top.values() for best in rows[row]):
            cells += self._found(best["label"], best["class"], best["score"])
        for array in result.outputs.values():
            cells += self._numbers(np.ravel(array[row]))
        return [cells]

    def _found(self, label: str, index: int, *values: float) -> list[str]:
        return [self._text(label), str(index), *self._numbers(np.array(values, np.float32))]

    def _numbers(self, values: Array) -> list[str]:
        return [str(value).replace(".", self._decimal) for value in values]

    def _text(self, text: str) -> str:
        """Safe in a spreadsheet, which would run a formula, and in a terminal."""
        text = f"'{text}" if _FORMULA.match(text) else text
        return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def find_free_name(key: str, taken: Container[str]) -> str:
    """A kept column gives way to a result of the same name."""
    return f"input_{key}" if key in taken else key
