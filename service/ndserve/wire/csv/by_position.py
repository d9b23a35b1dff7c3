"""A table each row of which is one row of the model's only input."""

import math
from collections.abc import Sequence
from itertools import chain, cycle

import numpy as np

from ndserve.core.card import FREE, Shape, TensorSpec
from ndserve.core.errors import InputError, quoted
from ndserve.core.numbers import GAP_WORDS, parse_numbers
from ndserve.core.source import Array
from ndserve.core.table import STRING, ColumnUse
from ndserve.wire.csv.chunks import Chunk, DataRows, Warn
from ndserve.wire.csv.columns import Columns
from ndserve.wire.csv.headers import has_text_header, is_name

_TRUTHS = {"true": "1", "false": "0"}


class StringColumns(Columns):
    def _has_header(self) -> bool:
        return self.by_name or has_text_header(self.text, self.head[0], self.features)


class TableByPosition:
    def __init__(self, columns: Columns, spec: TensorSpec, warn: Warn | None) -> None:
        self.columns, self._spec, self._warn = columns, spec, warn
        self._hints = columns.text.hints
        if not columns.header and any(use.takes_gaps for use in spec.uses):
            columns.take_empty_edges([math.prod(form[1:]) for form in spec.forms])
        self._drop_index()
        self.shape = self._choose_shape()
        count = len(columns.features)
        self._uses = spec.uses if len(spec.uses) in (1, count) else (ColumnUse(),)
        self.rows = DataRows(columns, [use.takes_gaps for use in self._uses], warn)
        is_text = spec.dtype == STRING
        uses = zip(columns.features, cycle(self._uses)) if is_text else ()
        self.texts = {index: use.categories for index, use in uses}
        self._mark = self.rows.find_decimal_mark(() if is_text else columns.features)

    def convert(self, chunk: Chunk) -> Array:
        features = self.columns.features
        if set(map(len, chunk.rows)) == {len(features)} and features == [*range(len(features))]:
            cells = list(chain.from_iterable(chunk.rows))
        else:
            cells = [row[index] for row in chunk.rows for index in features]
        if self._spec.dtype == STRING:
            filled = [cell or use.gap_text for cell, use in zip(cells, cycle(self._uses))]
            return np.array(filled, object).reshape(-1, *self.shape)
        numbers = self._parse(cells)
        if numbers is None:
            cells = list(map(self._spell_plainly, cells, cycle(self._uses)))
            if (numbers := self._parse(cells)) is None:
                raise self._refuse_first_bad(chunk, cells)
        return numbers.reshape(-1, *self.shape)

    def _parse(self, cells: Sequence[str]) -> Array | None:
        return parse_numbers(cells, self._mark, whole=np.dtype(self._spec.dtype).kind != "f")

    def _spell_plainly(self, cell: str, use: ColumnUse) -> str:
        word = cell.strip().lower()
        return "nan" if use.takes_gaps and word in GAP_WORDS else _TRUTHS.get(word, cell)

    def _refuse_first_bad(self, chunk: Chunk, cells: Sequence[str]) -> InputError:
        start, stop = 0, len(cells)
        while stop - start > 1:
            middle = (start + stop) // 2
            is_good = self._parse(cells[start:middle]) is not None
            start, stop = (middle, stop) if is_good else (start, middle)
        row, place = divmod(start, len(self.columns.features))
        column = self.columns.describe(self.columns.features[place])
        problem, head = self._describe_bad_number(cells[start]), self.columns.head
        is_all_names = all(is_name(chunk.rows[row][index]) for index in self.columns.features)
        if is_all_names and chunk.lines[row] in (x.line for x in head[1:3]):
            problem += f"; or {self._hints.skip_title}"
        return self.columns.text.refuse(chunk.lines[row], f"{column} {problem}")

    def _describe_bad_number(self, cell: str) -> str:
        leave_out = f"If the model does not read the column, {self._hints.leave_out}"
        if not cell.strip():
            return f"is empty; fill it in, or write nan. {leave_out}"
        other = "." if self._mark == "," else ","
        if parse_numbers([cell], other) is not None:
            hint = self._hints.state_decimal.format(mark=other)
            return f"is {quoted(cell)}, but the decimal mark is {self._mark!r}; {hint}"
        expected = "expected a plain number, with no unit or thousands separator"
        return f"is {quoted(cell.strip()[:200])}; {expected}. {leave_out}"

    def _drop_index(self) -> None:
        columns, count = self.columns, len(self.columns.features)
        if not columns.starts_with_index:
            return
        sizes = [math.prod(form) for form in self._list_forms(count)]
        if count not in sizes:
            columns.features = columns.features[count - 1 in sizes :]
            return
        cells = [row.cells[0].strip() for row in columns.head[1:]]
        if len(cells) > 1 and any(cells == [str(n + x) for n in range(len(cells))] for x in (0, 1)):
            problem = "column 1 has no name and counts the rows, as an index does"
            raise columns.refuse(f"{problem}; {self._hints.leave_out}, or give it a name")

    def _list_forms(self, count: int) -> Sequence[Shape]:
        """List the shapes that a flat row can have in only one way."""
        if given := self.columns.text.options.shape:
            return [given]
        rows = [form[1:] for form in self._spec.forms]
        return [row for row in rows if FREE not in row] or [
            tuple(count if size == FREE else 1 for size in row)
            for row in rows
            if row.count(FREE) == 1 and math.prod(row) == FREE
        ]

    def _choose_shape(self) -> Shape:
        spec, count = self._spec, len(self.columns.features)
        if not (forms := self._list_forms(count)):
            raise InputError(
                f"the input has shape {list(spec.shape)}, which leaves the shape of a row open; "
                + self._hints.state_shape
            )
        shape = next((form for form in forms if count and math.prod(form) == count), None)
        if shape is None:
            raise self.columns.refuse_count(math.prod(forms[0]) or 1)
        if not self.columns.text.options.shape and all(FREE in form[1:] for form in spec.forms):
            if count == 1 and spec.time_axis:
                raise InputError(
                    "the table has one column and the model takes sequences. A sequence lies "
                    "along a row, so write its steps on one line; or "
                    + self._hints.confirm_shape.format(sizes=",".join(map(str, shape)))
                )
            if self._warn:
                self._warn(
                    f"each row is run as one input of shape {list(shape)}, from all its "
                    "columns; rows are never steps. --shape confirms this"
                    + ", and --sequence makes each line a step"
                    * (len(shape) == 2)
                )
        return shape
