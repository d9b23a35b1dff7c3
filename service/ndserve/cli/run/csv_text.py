"""The cells of a CSV file, and the numbers in them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.errors import InputError
from ndserve.core.source import Array
from ndserve.formats.text_files import Lines

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

# The comma is last because it may also be the decimal mark.
_DELIMITERS = "\t;|,"
_MARKED = re.compile(r"[-+\u2212]?\d*([.,])\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_TO_UTF8 = "save it as CSV UTF-8, or pass --encoding, such as cp1252 or utf-16"


@dataclass(frozen=True)
class TableOptions:
    """What the user's flags say of a table. None is what they left open."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    header: bool | None = None
    # Each entry is a name, a number from 1, a range of numbers, or several with commas.
    columns: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    shape: Shape | None = None


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


class CsvText:
    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self.options = path, options
        self.lines = Lines(path, options.encoding, options.skip_lines or 0, _TO_UTF8)
        first = next((line for line in self.lines if line.strip()), "")
        # Excel names the delimiter in this way.
        declared = re.fullmatch(r'"?sep=(.)"?', first.strip("\r\n"))
        self.lines.skipped += bool(declared)
        self.delimiter = options.delimiter or (declared[1] if declared else self._find_delimiter())

    def refuse(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def read_rows(self) -> Iterator[Row]:
        """Yield the rows that hold anything."""
        return (row for row in self.read_all_rows() if not row.is_blank)

    def read_all_rows(self) -> Iterator[Row]:
        line = self.lines.skipped + 1
        reader = csv.reader(
            self.lines, delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                yield Row(line, cells)
                line = self.lines.skipped + reader.line_num + 1
        except csv.Error as error:
            raise self.refuse(line, f'{error}; check that each " has its pair') from None

    def find_decimal_mark(self, rows: Iterable[Row]) -> str:
        """The mark is settled by the first number that can be read only one way."""
        if self.options.decimal or self.delimiter in ", ":
            return self.options.decimal or "."
        doubt = None
        for row in rows:
            for cell in map(str.strip, row.cells):
                if marked := _MARKED.fullmatch(cell):
                    if not _MAYBE_THOUSANDS.fullmatch(cell):
                        return marked[1]
                    doubt = doubt or self.refuse(
                        row.line,
                        f"{cell!r} may have decimals or a thousands separator; pass "
                        f"--decimal {marked[1]!r} for decimals, or save it without the separator",
                    )
        if doubt:
            raise doubt
        return "."

    def _find_delimiter(self) -> str:
        # A tab or semicolon inside quotes is part of a name.
        unquoted = re.sub(r'"[^"]*"', "", "".join(islice(self.lines, 20)))
        first = unquoted.strip().partition("\n")[0]
        return next((delimiter for delimiter in _DELIMITERS if delimiter in first), ",")


def parse_numbers(cells: list[str], mark: str, *, whole: bool = False) -> Array | None:
    """Give None if any cell is not a number. `whole` keeps integers that a float would round."""
    text = "\0".join(cells)
    # Python would read 1_000 as a number.
    if "_" in text or ("." if mark == "," else ",") in text:
        return None
    plain = text.replace(mark, ".").replace("\u2212", "-").split("\0")
    if len(plain) == len(cells):
        for dtype in (np.int64, np.float64) if whole else (np.float64,):
            with suppress(ValueError, OverflowError):
                return np.array(plain, dtype)
    return None
