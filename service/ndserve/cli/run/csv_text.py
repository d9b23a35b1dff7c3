"""The cells of a CSV file, and the numbers in them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array

# The comma is last because it may also be the decimal mark.
_DELIMITERS = "\t;|,"
_MARKED = re.compile(r"[-+\u2212]?\d*([.,])\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_TO_UTF8 = "save it as CSV UTF-8, or pass --encoding, such as cp1252 or utf-16"


@dataclass(frozen=True)
class Dialect:
    """What the user said of the file. None is what they left open."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int = 0


class Row(NamedTuple):
    line: int
    cells: list[str]


class CsvText:
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.dialect = path, dialect
        self.bytes_read = 0
        self._skipped = dialect.skip_lines
        first = next((line for line in self._lines() if line.strip()), "")
        # Excel's way of naming the delimiter.
        declared = re.fullmatch(r'"?sep=(.)"?', first.strip("\r\n"))
        self._skipped += bool(declared)
        self.delimiter = dialect.delimiter or (declared[1] if declared else self._delimiter())

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def rows(self) -> Iterator[Row]:
        """Those that hold anything."""
        reader = csv.reader(
            self._lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        line = self._skipped + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Row(line, cells)
                line = self._skipped + reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, f'{error}; check that each " has its pair') from None

    def decimal_mark(self, rows: Iterable[Row]) -> str:
        """Settled by the first number that can be read only one way."""
        if self.dialect.decimal or self.delimiter in ", ":
            return self.dialect.decimal or "."
        doubt = None
        for row in rows:
            for cell in map(str.strip, row.cells):
                if marked := _MARKED.fullmatch(cell):
                    if not _MAYBE_THOUSANDS.fullmatch(cell):
                        return marked[1]
                    doubt = doubt or self.error(
                        row.line,
                        f"{cell!r} may have decimals or a thousands separator; pass "
                        f"--decimal {marked[1]!r} for decimals, or save it without the separator",
                    )
        if doubt:
            raise doubt
        return "."

    def _delimiter(self) -> str:
        head = list(islice(self._lines(), 20))
        for delimiter in _DELIMITERS:
            # A tab or semicolon inside quotes is part of a name.
            if delimiter in re.sub(r'"[^"]*"', "", "".join(head)).strip().partition("\n")[0]:
                return delimiter
        return ","

    def _lines(self) -> Iterator[str]:
        try:
            encoding = self.dialect.encoding or "utf-8-sig"
            with self.path.open("rb") as raw, io.TextIOWrapper(raw, encoding) as file:
                first = file.readline().removeprefix("\ufeff")
                if "\0" in first:
                    raise InputError(f"{self.path} holds zero bytes, as UTF-16 does; {_TO_UTF8}")
                for line in islice(chain([first], file), self._skipped, None):
                    self.bytes_read = raw.tell()
                    yield line
        except UnicodeError as error:
            name = self.dialect.encoding or "UTF-8"
            raise InputError(f"{self.path} is not {name} text ({error}); {_TO_UTF8}") from None


def parse_numbers(cells: list[str], mark: str, *, whole: bool = False) -> Array | None:
    """None if any cell is not a number. `whole` keeps integers that a float would round."""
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


def why_not_a_number(cell: str, mark: str) -> str:
    if not cell.strip():
        return "is empty; fill it in, write nan, or leave the column out with --keep or --skip"
    other = "." if mark == "," else ","
    if parse_numbers([cell], other) is not None:
        return (
            f"is {quoted(cell)}, but the decimal mark is {mark!r}; "
            f"pass --decimal {other!r}, or save numbers without thousands separators"
        )
    return (
        f"is {quoted(cell)}; expected a plain number, with no unit or thousands separator. "
        "--keep or --skip leaves a column out"
    )
