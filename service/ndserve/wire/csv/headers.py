"""Tells whether a table's first row is its header, where no known name shows it."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ndserve.core.errors import quoted
from ndserve.core.numbers import GAP_WORDS, parse_numbers
from ndserve.wire.csv.text import CsvText, Row

_NOT_NAMES = GAP_WORDS | {"inf", "infinity", "true", "false"}
_STARTS_WITH_LETTER = re.compile(r"\W*[^\W\d]")
_TEXT_HEADING = re.compile(r"(text|sentence|query|document|passage)s?_?[12ab]?", re.IGNORECASE)


def has_header(
    text: CsvText, head: Sequence[Row], numeric: Sequence[int], *, is_named: bool = False
) -> bool:
    """Judge by the columns that hold numbers. `is_named` tells that a flag named one of any."""
    (line, first), below, hints = head[0], head[1:], text.hints
    cells = [cell for n in numeric if (cell := first[n].strip())]
    names = list(filter(is_name, cells))
    if (is_named and (names or not cells)) or (names and names == cells):
        return True
    if is_named:
        raise text.refuse(line, f"its other cells are numbers; {hints.confirm_header}")
    if numeric and not cells:
        raise text.refuse(line, f"it has no values; {hints.skip_title}, or {hints.state_header}")
    if names:
        number = next(cell for cell in cells if not is_name(cell))
        raise text.refuse(
            line,
            f"it has both text ({quoted(names[0])}) and numbers ({quoted(number)}); if the model "
            f"does not read that column, {hints.leave_out}; or {hints.confirm_header}",
        )
    if _counts_up(cells, below):
        raise text.refuse(line, f"it counts up as a header would; {hints.state_header}")
    if _rises(cells) and not _rise_mostly(text, below, numeric):
        problem = "its whole numbers rise as a header's would, and the later lines' do not"
        raise text.refuse(line, f"{problem}; {hints.state_header}")
    for index in sorted(set(range(len(first))).difference(numeric)):
        if is_name(cell := first[index].strip()):
            column = [x for row in below for x in row.cells[index : index + 1]]
            if column and parse_numbers(column, ".") is not None:
                raise text.refuse(line, f"{quoted(cell)} may be a heading; {hints.state_header}")
    return False


def has_text_header(text: CsvText, first: Row, columns: Sequence[int], advice: str = "") -> bool:
    """Above texts, only the usual headings can be told from one more text."""
    cells = [first.cells[n].strip() for n in columns]
    if all(map(_TEXT_HEADING.fullmatch, cells)):
        return True
    problem = f"{quoted(cells[0][:40])} may be a heading or a text"
    raise text.refuse(first.line, f"{problem}; {text.hints.state_header}{advice}")


def is_name(cell: str) -> bool:
    """A name is no number, however badly written, nor a spreadsheet's word for a missing one."""
    if not _STARTS_WITH_LETTER.match(cell) or re.fullmatch(r"#[A-Z/0]+[!?]", cell):
        return False
    return cell.lower().strip("+-#") not in _NOT_NAMES


def _counts_up(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Years count up, and so do the names that pandas and spreadsheets give unnamed columns."""
    if not (cells and re.fullmatch(r"[01]|(19|20)\d\d", cells[0])):
        return False
    if len(cells) == 1:
        return cells[0] == "0" and bool(below) and all("." in "".join(x.cells) for x in below)
    counts = all(cell == str(n) for n, cell in enumerate(cells, int(cells[0])))
    # A lone line of 1, 2, 3 is what people type to try a model.
    return counts and (cells[0] != "1" or (len(cells) > 2 and bool(below)))


def _rises(cells: Sequence[str]) -> bool:
    """Wavelengths, ages or days rise when they name the columns."""
    if len(cells) < 2 or not all(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", cell) for cell in cells):
        return False
    return all(a < b for a, b in pairwise(map(int, cells)))


def _rise_mostly(text: CsvText, rows: Sequence[Row], numeric: Sequence[int]) -> bool:
    # A damaged line says nothing of the header, and is refused for itself.
    marks, last = "." if text.delimiter == "," else ".,", max(numeric)
    whole = ([row.cells[n] for n in numeric] for row in rows if len(row.cells) > last)
    later = [row for row in whole if any(parse_numbers(row, x) is not None for x in marks)]
    return 2 * sum(map(_rises, later)) >= len(later)
