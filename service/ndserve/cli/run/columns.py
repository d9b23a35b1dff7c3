"""Which row of a table is its header, and which columns are for the model."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ndserve.cli.run.csv_text import CsvText, Row, parse_numbers
from ndserve.core.errors import InputError, listed, quoted, unknown

HEAD_ROWS = 20

_NOT_NAMES = {"na", "n/a", "nan", "null", "none", "inf", "infinity", "true", "false"}
_SAY_WHICH = "pass --header or --no-header"
_TEXT_HEADING = re.compile(r"(text|sentence|query|document|passage)s?_?[12ab]?", re.IGNORECASE)


class Columns:
    # This is the cure for a first line that is narrower than the next.
    _UNEVEN = "pass --skip-lines for a title, or --delimiter ';' for one column with decimal commas"

    def __init__(self, text: CsvText, head: Sequence[Row]) -> None:
        """`head` is the first few rows."""
        self._text, self._line, choice = text, head[0].line, text.options
        self._names = [cell.strip() for cell in head[0].cells]
        # A spreadsheet pads every row to the furthest cell that was ever used.
        filled = {n for row in head for n, cell in enumerate(row.cells) if cell.strip()}
        self.width = max(filled) + 1
        if len(self._names) < self.width:
            raise self._refuse(
                f"it has {len(self._names)} column(s) and a later line has {self.width}; "
                + self._UNEVEN
            )
        self._by_name = False
        kept = self._find(choice.keep)
        others = {*kept, *self._find(choice.skip)}
        rest = [n for n in range(min(filled), max(filled) + 1) if n not in others]
        self.features = self._find(choice.columns) or rest
        if self._by_name and choice.header is False:
            raise InputError("with --no-header, give columns by their numbers")
        self.header = self._has_header(head) if choice.header is None else choice.header
        self.kept = {n: (self.header and self._names[n]) or f"column_{n + 1}" for n in kept}

    def describe(self, index: int) -> str:
        named = self.header and self._names[index]
        return f"column {index + 1}" + (f" ({quoted(named)})" if named else "")

    def check_width(self, row: Row, advice: str = "") -> None:
        if len(row.cells) < self.width or any(map(str.strip, row.cells[self.width :])):
            raise self._text.refuse(
                row.line,
                f"it has {len(row.cells)} column(s), and the table has {self.width}; "
                f"it starts {quoted(row.cells[0], 40)}{advice}",
            )

    def pick_kept(self, row: Row) -> dict[str, str]:
        cells: dict[str, str] = {}
        for index, name in self.kept.items():
            cells[f"{name}_{index + 1}" if name in cells else name] = row.cells[index].strip()
        return cells

    def _refuse(self, problem: str) -> InputError:
        return self._text.refuse(self._line, problem)

    def _find(self, entries: Sequence[str] | None) -> list[int]:
        found: list[int] = []
        for entry in entries or ():
            for part in map(str.strip, [entry] if entry in self._names else entry.split(",")):
                if span := self._parse_span(part):
                    found += span
                elif self._names.count(part) == 1:
                    self._by_name = True
                    found.append(self._names.index(part))
                else:
                    problem = unknown("column", part, self._names[: self.width])
                    if part in self._names:
                        problem = f"several columns are named {quoted(part)}; give its number"
                    elif not any(self._names[1:]):
                        problem += ". --skip-lines passes over a title"
                    raise self._refuse(problem)
        return found

    def _parse_span(self, part: str) -> range | None:
        """Give None for a name, which under a stated header may be a number too."""
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not found:
            return None
        first, last, count = int(found[1]), int(found[2] or found[1]), len(self._names)
        exists = 1 <= first <= last <= count
        if self._text.options.header and part in self._names:
            named = self._names.index(part) + 1
            if exists and (first, last) != (named, named):
                raise InputError(
                    f"{part} is a column's number, and also the name of column {named}; "
                    f"write {part}-{part} for the first, or {named}-{named} for the second"
                )
            return None
        if not exists:
            raise InputError(f"no column {part}; they count from 1 to {count}")
        self.width = max(self.width, last)
        return range(first - 1, last)

    def _has_header(self, head: Sequence[Row]) -> bool:
        cells = [self._names[n] for n in self.features if self._names[n]]
        names = [cell for cell in cells if _is_name(cell)]
        if (self._by_name and (names or not cells)) or (names and names == cells):
            return True
        if self._by_name:
            raise self._refuse("its other cells are numbers; pass --header if it is one")
        if self.features and not cells:
            raise self._refuse("it has no values; pass --skip-lines if it is a title")
        if names:
            number = next(cell for cell in cells if not _is_name(cell))
            raise self._refuse(
                f"it has both text ({quoted(names[0])}) and numbers ({quoted(number)}); leave a "
                "text column out with --keep or --skip and its number, or pass --header"
            )
        if _counts_up(cells, head[1:]):
            raise self._refuse(f"it counts up as a header would; {_SAY_WHICH}")
        # A damaged line says nothing of the header, and is refused for itself.
        marks = "." if self._text.delimiter == "," else ".,"
        whole = (row.cells for row in head[1:] if len(row.cells) >= self.width)
        rows = ([row[n] for n in self.features] for row in whole)
        later = [row for row in rows if any(parse_numbers(row, x) is not None for x in marks)]
        if _rises(cells) and 2 * sum(map(_rises, later)) < len(later):
            problem = "its whole numbers rise as a header's would, and the later lines' do not"
            raise self._refuse(f"{problem}; {_SAY_WHICH}")
        for index, cell in enumerate(self._names):
            below = [below for row in head[1:] for below in row.cells[index : index + 1]]
            if _is_name(cell) and below and parse_numbers(below, ".") is not None:
                raise self._refuse(f"{quoted(cell)} may be a heading; {_SAY_WHICH}")
        return False


class TextColumns(Columns):
    """The column of texts, or the two that make a pair."""

    _UNEVEN = (
        "pass --skip-lines for a title. A text that holds the delimiter needs quotes, unless the "
        "file is a .txt with a text on each line"
    )

    def __init__(self, text: CsvText, head: Sequence[Row]) -> None:
        super().__init__(text, head)
        self._check_features()

    def _check_features(self) -> None:
        """Two columns may as well be an id and a text, so a pair has to be asked for."""
        if not 1 <= len(self.features) <= (2 if self._text.options.columns else 1):
            raise self._refuse(
                f"{len(self.features)} columns would go to the model, which takes a text or a "
                "pair; choose one with --columns, or two for a pair. The line has "
                + listed((name[:40] for name in self._names), 8)
            )

    def _has_header(self, head: Sequence[Row]) -> bool:
        self._check_features()
        cells = [self._names[n] for n in self.features]
        if self._by_name or all(map(_TEXT_HEADING.fullmatch, cells)):
            return True
        raise self._refuse(
            f"{quoted(cells[0], 40)} may be a heading or a text; {_SAY_WHICH}, or give its name to "
            "--columns"
        )


def _counts_up(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Years count up, and so do the names that pandas and spreadsheets give unnamed columns."""
    if not (cells and re.fullmatch(r"[01]|(19|20)\d\d", cells[0])):
        return False
    if len(cells) == 1:
        return cells[0] == "0" and bool(below) and all("." in "".join(x.cells) for x in below)
    counted = [str(int(cells[0]) + n) for n in range(len(cells))]
    return list(cells) == counted and (len(cells) > 2 or cells[0] != "1")


def _rises(cells: Sequence[str]) -> bool:
    """Wavelengths, ages or days rise when they name the columns."""
    if len(cells) < 2 or not all(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", cell) for cell in cells):
        return False
    return all(a < b for a, b in pairwise(map(int, cells)))


def _is_name(cell: str) -> bool:
    """A name is no number, however badly written, nor a spreadsheet's word for a missing one."""
    if re.fullmatch(r"#[A-Z/0]+[!?]", cell):
        return False
    return bool(re.match(r"\W*[^\W\d]", cell)) and cell.lower().strip("+-#") not in _NOT_NAMES
