"""The rows that a caller sends by column name, and what the card says of a model's columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ndserve.core.errors import InputError, quoted

# This is the dtype of a tensor of texts, which NumPy holds as objects.
STRING = "str"
# A cell is a text, a number, a bool, or None for a gap. Every cell of a CSV is a text.
Cells = Sequence[Any] | NDArray[Any]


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

    @abstractmethod
    def get_cells(self, index: int) -> Cells:
        """Give the column that `names[index]` names."""

    def locate(self, row: int) -> str:
        return f"row {row}"

    def refuse(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.locate(row)}, column {quoted(column)} {problem}")


class Records(Rows):
    def __init__(self, records: Sequence[Mapping[str, Any]]) -> None:
        self._records, self.count = records, len(records)
        first, *others = records
        self.names = list({key: None for x in records for key in x} if others else first)

    def get_cells(self, index: int) -> Cells:
        name = self.names[index]
        try:
            return [record[name] for record in self._records]
        except KeyError:
            row = next(n for n, record in enumerate(self._records) if name not in record)
            raise self.refuse(row, name, "is missing; for a gap, send null") from None


class NamedColumns(Rows):
    """A DataFrame, or a tensor for each column."""

    def __init__(self, names: Sequence[str], get_cells: Callable[[int], Cells], count: int) -> None:
        self.names, self._get_cells, self.count = names, get_cells, count

    def get_cells(self, index: int) -> Cells:
        return self._get_cells(index)


class Features(NamedTuple):
    # These are float64, with a row for each row that no filter dropped.
    values: NDArray[Any]
    filtered: list[int]


class Process(Protocol):
    """A DataVec process, which turns raw rows into a network's features."""

    # The features or a filter depend on these raw columns, which a caller must therefore send.
    columns: tuple[Column, ...]
    # These name the columns that it gives, without the label.
    features: tuple[str, ...]
    label: str | None
    # These are the label's states, if it has any.
    labels: tuple[str, ...] | None

    def is_own_output(self, rows: Rows) -> bool:
        """Tell whether rows have been through it already, or raise InputError if that is open."""

    def apply(self, rows: Rows, cells: Sequence[Cells]) -> Features:
        """`cells` has one entry for each of `columns`. An error comes from `rows.refuse`."""

    def make_example(self) -> dict[str, Any] | None:
        """Make a raw record that passes every step and filter, if one can be found."""


@dataclass(frozen=True)
class TableSpec:
    # Without a process, these fill the required inputs in order.
    columns: tuple[Column, ...]
    # Each column is an input of the graph, whose converter may have rewritten its name.
    named_by_graph: bool = False
    process: Process | None = field(default=None, compare=False)


@dataclass(frozen=True)
class SavedProcess:
    """A DataVec process as its owner saved it. Exports store this class by its fields' names."""

    name: str
    json: str = field(repr=False)
