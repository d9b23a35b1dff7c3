"""The rows under a table's header, a chunk at a time, and the rule for the empty ones."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from ndserve.core.errors import quoted
from ndserve.wire.csv.columns import Columns

_TOTAL = re.compile(r"(?:((grand )?totals?|sum)|average|mean):?", re.IGNORECASE)

Warn = Callable[[str], None]


class Chunk(NamedTuple):
    lines: Sequence[int]
    rows: Sequence[list[str]]

    def get_column(self, index: int) -> list[str]:
        return list(map(itemgetter(index), self.rows))


class DataRows:
    def __init__(self, columns: Columns, takes_gaps: Sequence[bool], warn: Warn | None) -> None:
        """`takes_gaps` has an entry for each column of the model. A request has no `warn`."""
        self._columns, self._text, self._warn = columns, columns.text, warn
        self._any_gaps, self._all_gaps = any(takes_gaps), bool(takes_gaps) and all(takes_gaps)

    def read_chunks(self, size: int | None) -> Iterator[Chunk]:
        rows = self.read_rows(self._warn)
        if not (chunk := list(islice(rows, size))):
            raise self._columns.refuse("there is a header, and no rows below it")
        while chunk:
            yield Chunk(*zip(*chunk, strict=True))
            chunk = list(islice(rows, size))

    def find_decimal_mark(self, numeric: Sequence[int]) -> str:
        rows = ((line, [cells[n] for n in numeric]) for line, cells in self.read_rows())
        return self._text.find_decimal_mark(rows) if numeric else "."

    def read_rows(self, warn: Warn | None = None) -> Iterator[tuple[int, list[str]]]:
        """Where a gap is valid, a row of empty cells is a row, so that later ones do not shift."""
        columns, width, start = self._columns, self._columns.width, self._columns.header_line
        # These lines are rows of gaps if another row follows them, and may else be padding.
        waiting, empty = array("q"), [""] * width
        last = first_gaps = first_blank = 0
        for line, cells in self._text.read_rows():
            if line <= start:
                continue
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                if len(cells) != width:
                    columns.check_width(line, cells)
            # pandas writes "" for a gap in a table of one column.
            elif not (self._all_gaps and len(cells) == width == 1):
                if width == 1 or (self._any_gaps and len(cells) >= width):
                    waiting.append(line)
                else:
                    first_blank = first_blank or line
                continue
            if waiting:
                if self._any_gaps:
                    first_gaps = first_gaps or waiting[0]
                    yield from ((blank, empty) for blank in waiting)
                elif last:
                    problem = "the value is missing; write nan or remove it"
                    raise self._text.refuse(waiting[0], problem)
                del waiting[:]
            last = line
            yield line, cells
        if waiting and self._all_gaps and last:
            self._settle_last_blanks(waiting[0], len(waiting), warn)
        elif self._all_gaps:
            yield from ((blank, empty) for blank in waiting)
        if warn and first_gaps:
            warn(f"rows of only empty cells were run as gaps; the first is line {first_gaps}")
        if warn and self._any_gaps and 0 < first_blank < last:
            warn(f"blank lines have no row in the output; the first is line {first_blank}")

    def _settle_last_blanks(self, line: int, count: int, warn: Warn | None) -> None:
        """A spreadsheet leaves empty rows under a table, and a row of gaps looks the same."""
        cure = "for a row of gaps, write NA in a cell"
        if warn:
            warn(f"the empty rows from line {line} on have no row in the output; {cure}")
        # Many a program ends a body with one more line end.
        elif not self._warn and (self._columns.width > 1 or count > 1):
            problem = f"it and the rest of the table are empty; remove them, or {cure}"
            raise self._text.refuse(line, problem)

    def check_for_totals(self, last: Chunk, texts: Mapping[int, Collection[str]]) -> None:
        """`texts` has the known categories of each column that the model reads as text."""
        for index, cell in enumerate(last.rows[-1]):
            if not (total := _TOTAL.fullmatch(cell.strip())):
                continue
            is_value = index in texts and (not texts[index] or cell.strip() in texts[index])
            if is_value or last.get_column(index).count(cell) > 1:
                return
            problem = f"line {last.lines[-1]} says {quoted(cell)}"
            if self._warn:
                self._warn(f"{problem}, and was run as any other row")
            elif total[1]:
                problem = f"it says {quoted(cell)}, as a row of totals would; remove or rename it"
                raise self._text.refuse(last.lines[-1], problem)
            return
