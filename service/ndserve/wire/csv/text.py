"""The cells of a CSV, with its delimiter and its decimal mark."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ndserve.core.errors import InputError, quoted
from ndserve.wire.csv.options import Hints, TableOptions

HEAD_ROWS = 20
# The comma is last because it may also be the decimal mark.
DELIMITERS = "\t;|,"

# The csv module's own limit is a few pages. This one still stops a quote that is never closed.
_LONGEST_CELL = 1 << 26
# The delimiter is judged by these many characters of each line.
_LONGEST_SAMPLE = 1 << 16
_MARKED = re.compile(r"[-+\u2212]?\d*([.,])\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


class CsvText:
    def __init__(
        self,
        name: str,
        lines: Iterable[str],
        options: TableOptions,
        hints: Hints,
        count_headings: Callable[[Sequence[str]], int] = lambda cells: 0,
    ) -> None:
        """Each pass over `lines` starts anew. A request's body has no `name`.

        `count_headings` tells how many of a line's cells name a column of the model.
        """
        self.name, self.options, self.hints, self._lines = name, options, hints, lines
        self._skipped = options.skip_lines or 0
        head = [line[:_LONGEST_SAMPLE] for line in islice(self._read_lines(), HEAD_ROWS)]
        # The starts of the first lines, which cost little however long those lines are.
        self.sample = [line for line in head if line.strip()]
        first = next((n for n, line in enumerate(head) if line.strip()), 0)
        # Excel names the delimiter in this way.
        declared = head and re.fullmatch(r'"?sep=([^"])"?', head[first].strip("\r\n"))
        self._skipped += first + 1 if declared else 0
        self.delimiter = options.delimiter or (
            declared[1] if declared else _find_delimiter(head, count_headings)
        )
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))

    def refuse(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.locate(line)}: {problem}")

    def locate(self, line: int) -> str:
        return f"{self.name}, line {line}" if self.name else f"line {line}"

    def read_head(self) -> list[Row]:
        """Give the first few rows that hold anything."""
        rows = (Row(*row) for row in self.read_rows() if row[1])
        if head := list(islice((row for row in rows if not row.is_blank), HEAD_ROWS)):
            return head
        raise InputError(f"{self.name or 'the CSV'} is empty")

    def read_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line and cells. A plain pair is much quicker to make than a `Row`."""
        line = start = self._skipped + 1
        lines, is_spaced = self._read_lines(), self.delimiter == " "
        reader = csv.reader(
            lines if is_spaced else _trim_around_quotes(lines, self.delimiter),
            delimiter=self.delimiter,
            skipinitialspace=is_spaced,
            strict=True,
        )
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num
        except csv.Error as error:
            raise self.refuse(line, f'{error}; check that each " has its pair') from None

    def find_decimal_mark(self, rows: Iterable[tuple[int, Sequence[str]]]) -> str:
        """The mark is settled by the first number that can be read only one way."""
        if self.options.decimal or self.delimiter == " ":
            return self.options.decimal or "."
        # Between commas the mark is a point, unless the first rows show otherwise.
        is_usual, doubt = self.delimiter == ",", None
        for line, cells in islice(rows, HEAD_ROWS if is_usual else None):
            if "." not in (joined := "".join(cells)) and "," not in joined:
                continue
            for marked in filter(None, map(_MARKED.fullmatch, map(str.strip, cells))):
                if not _MAYBE_THOUSANDS.fullmatch(marked[0]):
                    return marked[1]
                doubt = doubt or self.refuse(
                    line,
                    f"{quoted(marked[0])} may have decimals or a thousands separator; "
                    + self.hints.state_decimal.format(mark=marked[1]),
                )
        if doubt and not is_usual:
            raise doubt
        return "."

    def _read_lines(self) -> Iterator[str]:
        return islice(self._lines, self._skipped, None)


def _find_delimiter(head: Sequence[str], count_headings: Callable[[Sequence[str]], int]) -> str:
    # A tab or semicolon inside quotes is part of a name.
    first = re.sub(r'"[^"]*"', "", "".join(head)).strip(" \n").partition("\n")[0]
    likely = next((delimiter for delimiter in DELIMITERS if delimiter in first), ",")

    if count_headings(first.split(likely)) > 1:
        return likely

    # The model's own names show the delimiter even under a title.
    def count_most(delimiter: str) -> int:
        return max((count_headings(line.split(delimiter)) for line in head), default=0)

    return max(dict.fromkeys(likely + DELIMITERS), key=count_most)


def _trim_around_quotes(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """The csv module would read `a, "b, c"` only by dropping the first spaces of every cell."""
    cell = re.compile(rf'(?<![^{re.escape(delimiter)}]) *+("(?:[^"]++|"")*+"?) *')
    is_open = False
    for line in lines:
        if '"' in line and (is_open or ' "' in line or '" ' in line or line.count('"') % 2):
            # A quote in front stands for the one that an earlier line left open.
            start, parts = int(is_open), cell.split('"' * is_open + line)
            is_open = len(parts) > 1 and parts[-2].count('"') % 2 == 1
            yield "".join(parts)[start:]
        else:
            yield line
