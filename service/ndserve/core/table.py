"""The rows that a caller sends by column name, and what the card says of a model's columns."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Context, Decimal
from functools import cached_property
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ndserve.core.errors import InputError, quoted

# This is the dtype of a tensor of texts, which NumPy holds as objects.
STRING = "str"
NO_GAP = "is empty or NaN, and the graph has no imputer for it, nor trees with a branch for gaps"
# pandas writes its index under the first of these headings, and reads it back under the second.
INDEX_HEADINGS = ("", "Unnamed: 0")
# A cell is a text, a number, a bool, or None for a gap. Every cell of a CSV is a text.
Cells = Sequence[Any] | NDArray[Any]

_LONGEST_CATEGORY = 128
_DECIMAL, _EXACT = re.compile(r"-?[0-9]+(\.[0-9]+)?"), Context(_LONGEST_CATEGORY)


@dataclass(frozen=True)
class ColumnUse:
    """What a model does with one column."""

    takes_gaps: bool = False
    # A gap in a column of texts is sent as this, where one of numbers gets NaN.
    gap_text: str = ""
    # The model knows these texts.
    categories: tuple[str, ...] = ()
    # It fails on any other. The categories of a closed column of integers are written as texts.
    is_closed: bool = False
    # The graph takes a category's place in that list, and NaN for a gap or any other.
    is_coded: bool = False

    def find_category(self, text: str) -> str | None:
        """Find the only category that a spreadsheet or a program could have made this text of."""
        found = self._by_loose_name.get(_loosen(text), ())
        return text if text in found else found[0] if len(found) == 1 else None

    @cached_property
    def codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.categories)}

    @cached_property
    def _by_loose_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.codes:
            names.setdefault(_loosen(name), []).append(name)
        return names


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str
    use: ColumnUse = ColumnUse()


class Rows(ABC):
    """Rows as a caller sent them, with no cell converted yet."""

    # A name may repeat in a CSV's header.
    names: Sequence[str]
    count: int
    # Only a CSV has a decimal mark, and only there is an empty text a gap.
    decimal: str | None = None
    # A model that has no names takes such columns by position.
    is_ordered = False

    @abstractmethod
    def get_cells(self, index: int) -> Cells:
        """Give the column that `names[index]` names."""

    def locate(self, row: int) -> str:
        return f"row {row}"

    def refuse(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.locate(row)}, column {quoted(column)} {problem}")


class Records(Rows):
    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        self._records, self.count = records, len(records)
        self.names = list(records[0] if self.count == 1 else dict.fromkeys(chain(*records)))

    def get_cells(self, index: int) -> Cells:
        name = self.names[index]
        try:
            return [record[name] for record in self._records]
        except KeyError:
            row = next(n for n, record in enumerate(self._records) if name not in record)
            raise self.refuse(row, name, "is missing; for a gap, send null") from None

    def pick(self, names: Sequence[str]) -> list[Any]:
        """Give each record's values under these very names, or raise KeyError."""
        return list(map(itemgetter(*names), self._records))


class ColumnLists(Rows):
    """A tensor or a list for each column."""

    def __init__(self, names: Sequence[str], columns: Mapping[int, Cells]) -> None:
        """`columns` has those that the model may read, by their places among `names`."""
        self.names, self._columns = names, columns
        counts = {len(cells): names[index] for index, cells in columns.items()}
        if len(counts) > 1:
            sizes = ", ".join(f"{quoted(name)} has {n}" for n, name in islice(counts.items(), 3))
            raise InputError(f"the columns differ in their numbers of rows: {sizes}")
        self.count = next(iter(counts), 1)

    def get_cells(self, index: int) -> Cells:
        return self._columns[index]


class DataFrameRows(Rows):
    """A DataFrame, or anything else with its `columns` and `iloc`."""

    is_ordered = True

    def __init__(self, frame: Any) -> None:
        self._frame, self.names, self.count = frame, list(map(str, frame.columns)), len(frame)

    def get_cells(self, index: int) -> Cells:
        column = self._frame.iloc[:, index]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return np.asarray(column)
        # Each of pandas' other types has its own value for a gap.
        gaps = column.isna().tolist()
        return [None if is_gap else x for x, is_gap in zip(column.tolist(), gaps, strict=True)]


class RowLists(Rows):
    """Rows of cells under a list of names, which is how a client sends a DataFrame."""

    is_ordered = True

    def __init__(self, names: Sequence[str], rows: Sequence[Cells] | NDArray[Any]) -> None:
        self.names, self._rows, self.count = names, rows, len(rows)
        for row, cells in enumerate(rows[:1] if isinstance(rows, np.ndarray) else rows):
            if len(cells) != len(names):
                raise InputError(f"row {row} has {len(cells)} values, for {len(names)} columns")

    def get_cells(self, index: int) -> Cells:
        rows = self._rows
        return rows[:, index] if isinstance(rows, np.ndarray) else [row[index] for row in rows]


def to_plain_cell(cell: Any) -> Any:
    """Give a value of NumPy's, pandas' or a database's as JSON would have it."""
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, Decimal):
        return str(cell)
    if isinstance(cell, date):
        return cell.isoformat()
    return cell.item() if isinstance(cell, np.bool_ | np.number | np.character) else cell


def make_cells(value: Any) -> NDArray[Any]:
    """Make a column of a list of any values, or of one value."""
    value = value.tolist() if getattr(value, "ndim", 0) else value
    return np.fromiter(value if isinstance(value, list | tuple) else [value], object)


def find_rows(value: Any) -> Rows | None:
    """Tell a DataFrame or a list of records in what a Python program passes."""
    if hasattr(value, "iloc") and hasattr(value, "columns"):
        return DataFrameRows(value)
    if not (isinstance(value, list | tuple) and value and isinstance(value[0], Mapping)):
        return value if isinstance(value, Rows) else None
    for row, record in enumerate(value):
        if not (isinstance(record, Mapping) and all(isinstance(key, str) for key in record)):
            raise InputError(f"row {row} is {quoted(record, 40)}; expected values by column name")
    return Records(value)


class Features(NamedTuple):
    # These are float64, with a row for each row that no filter dropped.
    values: NDArray[Any]
    filtered: list[int]


class Process(Protocol):
    """A DataVec process, which turns raw rows into a network's features."""

    # The features or a filter depend on these raw columns, which a caller must therefore send.
    columns: tuple[Column, ...]
    # These name all the raw columns, in order.
    schema: tuple[str, ...]
    # These name the columns that it gives, without the label.
    features: tuple[str, ...]
    label: str | None
    # These are the label's states, if it has any.
    labels: tuple[str, ...] | None

    def is_own_output(self, rows: Rows) -> bool:
        """Tell whether rows have been through it already, or raise InputError if that is open."""

    def apply(self, rows: Rows, cells: Sequence[Cells], *, as_sequence: bool = False) -> Features:
        """`cells` has one entry for each of `columns`. A filter drops a sequence whole."""

    def make_example(self) -> dict[str, Any] | None:
        """Make a raw record that passes every step and filter, if one can be found."""


@dataclass(frozen=True)
class TableSpec:
    # Without a process, these fill the required inputs in order.
    columns: tuple[Column, ...]
    # Each column is an input of the graph, whose converter may have rewritten its name.
    named_by_graph: bool = False
    process: Process | None = field(default=None, compare=False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def example(self) -> dict[str, Any] | None:
        """A record that the model takes."""
        if self.process:
            return self.process.make_example()
        return {column.name: make_example_cell(column.dtype, column.use) for column in self.columns}

    @cached_property
    def takes_any_floats(self) -> bool:
        plain = (x.dtype in ("float32", "float64") and not x.use.is_closed for x in self.columns)
        return len(self.columns) > 1 and not self.process and all(plain)


@dataclass(frozen=True)
class SavedProcess:
    """A DataVec process as its owner saved it. Exports store this class by its fields' names."""

    name: str
    json: str = field(repr=False)


def _loosen(text: str) -> str:
    """Outer spaces, the form of accents, TRUE for True and 7.0 for 007 make no other category."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    # Normalizing takes quadratic time.
    if len(text) > _LONGEST_CATEGORY:
        return text
    if _DECIMAL.fullmatch(text):
        return f"{Decimal(text).normalize(_EXACT):f}"
    return unicodedata.normalize("NFC", text)


def get_use(uses: Sequence[ColumnUse], column: int) -> ColumnUse:
    """An input has a use for each column, or one for all, or none."""
    return uses[column % len(uses)] if uses else ColumnUse()


def make_example_cell(dtype: str, use: ColumnUse) -> Any:
    """An encoder may refuse any value but its own categories."""
    if dtype == STRING:
        return use.categories[0] if use.categories else "a short text"
    return np.array(float(use.categories[0]) if use.categories else 0, dtype).item()


def make_example_array(dtype: str, shape: Sequence[int], uses: Sequence[ColumnUse]) -> NDArray[Any]:
    cells = [make_example_cell(dtype, use) for use in uses or [ColumnUse()]]
    return np.resize(np.array(cells, object if dtype == STRING else dtype), shape)
