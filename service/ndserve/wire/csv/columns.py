"""Which columns of a table are for the model, and which are kept."""

import re
from collections.abc import Container, Sequence

from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.table import INDEX_HEADINGS
from ndserve.wire.csv.headers import has_header, has_text_header
from ndserve.wire.csv.text import CsvText, Row


class Columns:
    def __init__(self, text: CsvText, head: Sequence[Row]) -> None:
        """`head` is the first few rows."""
        self.text, self.head, choice = text, head, text.options
        self.names = [cell.strip() for cell in head[0].cells]
        # A spreadsheet pads every row to the furthest cell that was ever used.
        filled = {n for row in head for n, cell in enumerate(row.cells) if cell.strip()}
        self.width = max(filled) + 1
        if len(self.names) < self.width:
            raise self.refuse(
                f"it has {len(self.names)} column(s) and a later line has {self.width}; "
                + self._advise_on_uneven()
            )
        # A flag has given a column by its name.
        self.by_name = False
        kept, self.skipped = self._find(choice.keep), set(self._find(choice.skip))
        self._others = others = {*kept, *self.skipped}
        rest = [n for n in range(min(filled), max(filled) + 1) if n not in others]
        self.features = self._find(choice.columns) or rest
        if self.by_name and choice.header is False:
            raise InputError("with --no-header, give columns by their numbers")
        self.header = self._has_header() if choice.header is None else choice.header
        self.header_line = head[0].line if self.header else 0
        # These are the kept columns' places, by their names in the output.
        self.kept: dict[str, int] = {}
        for index in dict.fromkeys(kept):
            name = (self.header and self.names[index]) or f"column_{index + 1}"
            self.kept[f"{name}_{index + 1}" if name in self.kept else name] = index

    @property
    def starts_with_index(self) -> bool:
        """pandas and R write the rows' numbers first, under no heading."""
        if self.text.options.columns or not self.header or len(self.features) < 2:
            return False
        first, second = self.features[:2]
        return not first and self.names[0] in INDEX_HEADINGS and bool(self.names[second])

    def describe(self, index: int) -> str:
        named = self.header and self.names[index]
        return f"column {index + 1}" + (f" ({quoted(named)})" if named else "")

    def refuse(self, problem: str) -> InputError:
        return self.text.refuse(self.head[0].line, problem)

    def refuse_count(self, needed: int, which: str = "") -> InputError:
        count, hints = len(self.features), self.text.hints
        fix = f"if one is an id or a label, {hints.leave_out}"
        if count < needed:
            fix = f"put each row on one line, or {hints.state_delimiter}, and {hints.skip_title}"
        return self.refuse(
            f"{count} column(s) would go to the model, which takes {needed}{which}; {fix}. "
            f"The line has {listed((name[:40] for name in self.names[:1000]), 8)}"
        )

    def check_width(self, line: int, cells: Sequence[str], advice: str = "") -> None:
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            raise self.text.refuse(
                line,
                f"it has {len(cells)} column(s), and the table has {self.width}; "
                f"it starts {quoted(cells[0][:40])}{advice}",
            )

    def take_empty_edges(self, counts: Container[int]) -> None:
        """Outer columns that start with gaps look like padding, unless the model needs them."""
        if self.text.options.columns or len(self.features) in counts:
            return
        if len(whole := [n for n in range(len(self.names)) if n not in self._others]) in counts:
            self.features, self.width = whole, len(self.names)

    def _advise_on_uneven(self) -> str:
        hints = self.text.hints
        return (
            f"{hints.skip_title}, put a text that holds the delimiter in quotes, and "
            f"{hints.state_delimiter} if decimals have commas"
        )

    def _has_header(self) -> bool:
        return has_header(self.text, self.head, self.features, is_named=self.by_name)

    def _find(self, entries: Sequence[str] | None) -> list[int]:
        found: list[int] = []
        for entry in entries or ():
            for part in map(str.strip, [entry] if entry in self.names else entry.split(",")):
                if span := self._parse_span(part):
                    found += span
                elif self.names.count(part) == 1:
                    self.by_name = True
                    found.append(self.names.index(part))
                else:
                    problem = unknown("column", part, self.names[: self.width])
                    if part in self.names:
                        problem = f"several columns are named {quoted(part)}; give its number"
                    elif not any(self.names[1:]):
                        problem += ". --skip-lines passes over a title"
                    raise self.refuse(problem)
        return found

    def _parse_span(self, part: str) -> range | None:
        """Give None for a name, which under a stated header may be a number too."""
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not found:
            return None
        first, last, count = int(found[1]), int(found[2] or found[1]), len(self.names)
        exists = 1 <= first <= last <= count
        if self.text.options.header and part in self.names:
            named = self.names.index(part) + 1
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


class TextColumns(Columns):
    """The column of texts, or the two that make a pair."""

    def __init__(self, text: CsvText, head: Sequence[Row]) -> None:
        super().__init__(text, head)
        self._check_features()

    def _check_features(self) -> None:
        """Two columns may as well be an id and a text, so a pair has to be asked for."""
        if not 1 <= len(self.features) <= (2 if self.text.options.columns else 1):
            raise self.refuse(
                f"{len(self.features)} columns would go to the model, which takes a text or a "
                "pair; choose one with --columns, or two for a pair. The line has "
                + listed((name[:40] for name in self.names), 8)
            )

    def _advise_on_uneven(self) -> str:
        return (
            "pass --skip-lines for a title. A text that holds the delimiter needs quotes, unless "
            "the file is a .txt with a text on each line"
        )

    def _has_header(self) -> bool:
        self._check_features()
        advice = ", or give its name to --columns"
        return self.by_name or has_text_header(self.text, self.head[0], self.features, advice)
