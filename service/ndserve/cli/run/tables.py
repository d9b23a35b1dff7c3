"""A CSV file as a source, each row of which is one row of the model's only input."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ndserve.cli.options import warn
from ndserve.cli.run.batches import Batch, gather_keys
from ndserve.cli.run.columns import HEAD_ROWS, Columns
from ndserve.cli.run.csv_text import CsvText, Row, TableOptions, parse_numbers
from ndserve.core.card import FREE, Card, Shape, TensorSpec
from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.source import Array
from ndserve.tasks.inputs import Inputs

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average|mean):?\s*", re.IGNORECASE)


class Table:
    unit = "B"

    def __init__(self, path: Path, options: TableOptions, card: Card) -> None:
        self._text = text = CsvText(path, options)
        if card.transform:
            raise InputError(
                "this model was trained on rows that DataVec had transformed, as "
                f"{quoted(card.transform)} shows, and ndserve does not run DataVec. Give the "
                "transformed rows as arrays; or, if this table holds them already, pass "
                "--set table.transform=false"
            )
        self._spec, *others = specs = card.signature.required_inputs
        if card.main_input.steps:
            # Only the steps know what a row should be, so they get every column as it is.
            self._spec = TensorSpec(self._spec.name, "float64", (FREE, FREE))
        elif others:
            names = listed(spec.name for spec in specs)
            texts = f". As for texts, {card.refusals['texts']}" if "texts" in card.refusals else ""
            raise InputError(f"a CSV fills one input, and the model has {names}; use a .npz{texts}")
        head = list(islice(text.read_rows(), HEAD_ROWS))
        if not head:
            raise InputError(f"{path} is empty")
        self._columns = Columns(text, head)
        self.kept = list(self._columns.kept.values())
        if len(head) == self._columns.header:
            raise text.refuse(head[0].line, "there is a header, and no rows below it")
        flat = (len(self._columns.features),) if card.main_input.steps else None
        self._shape = self._choose_shape(options.shape or flat, head[0])
        features = (Row(row.line, self._get_features(row)) for row in self._read_rows())
        self._mark = text.find_decimal_mark(features)
        self.total = path.stat().st_size
        # A cell is a Python string until its batch is parsed.
        self.row_bytes = 64 * self._columns.width

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        rows = self._read_rows()
        while chunk := list(islice(rows, size)):
            array = np.stack([self._parse_row(row) for row in chunk]).reshape(-1, *self._shape)
            keys = gather_keys([self._columns.pick_kept(row) for row in chunk])
            place = f"{self._text.path}, lines {chunk[0].line} to {chunk[-1].line}"
            inputs = Inputs(array, may_lack_batch_axis=False)
            yield Batch(inputs, self._text.lines.bytes_read, place, keys)
            last = chunk[-1]
        if total := next(filter(_TOTAL.fullmatch, last.cells), None):
            warn(f"line {last.line} says {quoted(total)}, and was run as any other row")

    def _read_rows(self) -> Iterator[Row]:
        width, previous = self._columns.width, None
        for row in islice(self._text.read_rows(), self._columns.header, None):
            self._columns.check_width(row)
            if width == 1 and previous and row.line > previous + 1:
                raise self._text.refuse(
                    previous + 1, "the value is missing; write nan or remove it"
                )
            previous = row.line
            yield row

    def _get_features(self, row: Row) -> list[str]:
        return [row.cells[index] for index in self._columns.features]

    def _parse_row(self, row: Row) -> Array:
        whole = np.dtype(self._spec.dtype).kind != "f"
        numbers = parse_numbers(self._get_features(row), self._mark, whole=whole)
        if numbers is not None:
            return numbers
        cells = ((index, row.cells[index]) for index in self._columns.features)
        index, cell = next(x for x in cells if parse_numbers([x[1]], self._mark) is None)
        problem = _describe_bad_number(cell, self._mark)
        raise self._text.refuse(row.line, f"{self._columns.describe(index)} {problem}")

    def _choose_shape(self, given: Shape | None, first: Row) -> Shape:
        count = len(self._columns.features)
        forms = [given] if given else _list_flat_forms(self._spec, count)
        if not forms:
            raise InputError(
                f"the input has shape {list(self._spec.shape)}, which leaves the shape of a row "
                "open; pass --shape with the sizes after the first, such as 3,96,96"
            )
        if fitting := [form for form in forms if math.prod(form) == count]:
            if not given and all(FREE in form[1:] for form in self._spec.forms):
                if count == 1 and self._spec.time_axis:
                    raise InputError(
                        "the table has one column and the model takes sequences. A sequence lies "
                        "along a row, so write its steps on one line; or, to run each value as a "
                        f"sequence of one step, pass --shape {','.join(map(str, fitting[0]))}"
                    )
                warn(
                    f"each row is run as one input of shape {list(fitting[0])}, from all its "
                    "columns; rows are never steps. --shape confirms this"
                )
            return fitting[0]
        needed = math.prod(forms[0])
        fix = "leave out an id or label with --keep or --skip, or choose with --columns"
        if count < needed:
            fix = "check --delimiter, and --skip-lines if there is a title"
        raise self._text.refuse(
            first.line,
            f"{count} column(s) would go to the model, which takes {needed}; {fix}. "
            f"The line has {listed(first.cells, 8)}",
        )


def _list_flat_forms(spec: TensorSpec, count: int) -> Sequence[Shape]:
    """List the shapes that a flat row can have in only one way."""
    rows = [form[1:] for form in spec.forms]
    return [row for row in rows if FREE not in row] or [
        tuple(count if size == FREE else 1 for size in row)
        for row in rows
        if row.count(FREE) == 1 and math.prod(row) == FREE
    ]


def _describe_bad_number(cell: str, mark: str) -> str:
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
