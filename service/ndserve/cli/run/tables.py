"""A CSV file as a source, each row of which is one row of the model's only input."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from ndserve.cli.run.columns import Columns, ColumnSelection
from ndserve.cli.run.csv_text import CsvText, Row, parse_numbers, why_not_a_number
from ndserve.cli.run.sources import Batch
from ndserve.core.card import FREE, Card, Shape, TensorSpec
from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.source import Array
from ndserve.tasks.inputs import Inputs

_HEAD_ROWS = 20
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average|mean):?\s*", re.IGNORECASE)


class Table:
    unit = "B"

    def __init__(
        self,
        text: CsvText,
        choice: ColumnSelection,
        card: Card,
        shape: Shape | None,
        warn: Callable[[str], None],
    ) -> None:
        if card.transform:
            raise InputError(
                "this model was trained on rows that DataVec had transformed, as "
                f"{quoted(card.transform)} shows, and ndserve does not run DataVec. Give the "
                "transformed rows as arrays; or, if this table holds them already, pass "
                "--set table.transform=false"
            )
        self._text, self._warn = text, warn
        self._spec, *others = specs = card.signature.required_inputs
        if card.first_input.steps:
            # Only the steps know what a row should be, so they get every column as it is.
            self._spec = TensorSpec(self._spec.name, "float64", (FREE, FREE))
        elif others:
            names = listed(spec.name for spec in specs)
            raise InputError(f"a CSV fills one input, and the model has {names}; use a .npz")
        head = list(islice(text.rows(), _HEAD_ROWS))
        if not head:
            raise InputError(f"{text.path} is empty")
        self._columns = Columns(text, choice, head)
        self.kept = list(self._columns.kept.values())
        if len(head) == self._columns.header:
            raise text.error(head[0].line, "there is a header, and no rows below it")
        if card.first_input.steps:
            shape = shape or (len(self._columns.features),)
        self._shape = self._row_shape(shape, head[0])
        self._mark = text.decimal_mark(Row(row.line, self._features(row)) for row in self._rows())
        self.total = text.path.stat().st_size
        # A cell is a Python string until its batch is parsed.
        self.row_bytes = 64 * self._columns.width

    def batches(self, size: int | None) -> Iterator[Batch]:
        rows = self._rows()
        while chunk := list(islice(rows, size)):
            array = np.stack([self._numbers(row) for row in chunk]).reshape(-1, *self._shape)
            keys: dict[str, list[str]] = {}
            for index, name in self._columns.kept.items():
                unique = f"{name}_{index + 1}" if name in keys else name
                keys[unique] = [row.cells[index].strip() for row in chunk]
            place = f"{self._text.path}, lines {chunk[0].line} to {chunk[-1].line}"
            yield Batch(
                Inputs(array, may_lack_batch_axis=False), self._text.bytes_read, place, keys
            )
            last = chunk[-1]
        if total := next(filter(_TOTAL.fullmatch, last.cells), None):
            self._warn(f"line {last.line} says {quoted(total)}, and was run as any other row")

    def _rows(self) -> Iterator[Row]:
        width, previous = self._columns.width, None
        for row in islice(self._text.rows(), self._columns.header, None):
            if len(row.cells) < width or any(map(str.strip, row.cells[width:])):
                raise self._text.error(
                    row.line,
                    f"it has {len(row.cells)} column(s), and the table has {width}; "
                    f"it starts {quoted(row.cells[0], 40)}",
                )
            if width == 1 and previous and row.line > previous + 1:
                raise self._text.error(previous + 1, "the value is missing; write nan or remove it")
            previous = row.line
            yield row

    def _features(self, row: Row) -> list[str]:
        return [row.cells[index] for index in self._columns.features]

    def _numbers(self, row: Row) -> Array:
        whole = np.dtype(self._spec.dtype).kind != "f"
        numbers = parse_numbers(self._features(row), self._mark, whole=whole)
        if numbers is not None:
            return numbers
        cells = ((index, row.cells[index]) for index in self._columns.features)
        index, cell = next(x for x in cells if parse_numbers([x[1]], self._mark) is None)
        problem = why_not_a_number(cell, self._mark)
        raise self._text.error(row.line, f"{self._columns.describe(index)} {problem}")

    def _row_shape(self, given: Shape | None, first: Row) -> Shape:
        count = len(self._columns.features)
        forms = [given] if given else _flat_forms(self._spec, count)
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
                self._warn(
                    f"each row is run as one input of shape {list(fitting[0])}, from all its "
                    "columns; rows are never steps. --shape confirms this"
                )
            return fitting[0]
        needed = math.prod(forms[0])
        fix = "leave out an id or label with --keep or --skip, or choose with --columns"
        if count < needed:
            fix = "check --delimiter, and --skip-lines if there is a title"
        raise self._text.error(
            first.line,
            f"{count} column(s) would go to the model, which takes {needed}; {fix}. "
            f"The line has {listed(first.cells, 8)}",
        )


def _flat_forms(spec: TensorSpec, count: int) -> Sequence[Shape]:
    """The shapes that a flat row can have in only one way."""
    rows = [form[1:] for form in spec.forms]
    return [row for row in rows if FREE not in row] or [
        tuple(count if size == FREE else 1 for size in row)
        for row in rows
        if row.count(FREE) == 1 and math.prod(row) == FREE
    ]
