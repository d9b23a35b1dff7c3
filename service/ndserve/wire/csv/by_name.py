"""A table for a model whose columns have names. `processing` matches them, and converts cells."""

import re
import unicodedata
from collections.abc import Sequence

from ndserve.core.errors import listed, quoted
from ndserve.core.table import STRING, Column, Rows, TableSpec
from ndserve.wire.csv.chunks import Chunk, DataRows, Warn
from ndserve.wire.csv.columns import Columns
from ndserve.wire.csv.headers import has_header, has_text_header, is_name
from ndserve.wire.csv.text import CsvText, Row

# Normalizing takes quadratic time.
_LONGEST_NAME = 256
_NOT_LETTERS = re.compile(r"[\W_]+")


class Headings:
    """Recognises a model's columns however they are spelt, which is enough to find a header."""

    def __init__(self, table: TableSpec) -> None:
        self.table = table
        features = table.process.features if table.process else ()
        columns = [*(Column(name, "float64") for name in features), *table.columns]
        self._columns = {_simplify(column.name): column for column in columns}
        self._exact = {column.name: column for column in columns}
        # A line without a header has one of these lists of columns, by its length.
        self.orders = {len(order): order for order in list_orders(table)}

    def find(self, heading: str) -> Column | None:
        return self._exact.get(heading) or self._columns.get(_simplify(heading[:_LONGEST_NAME]))

    def count(self, cells: Sequence[str]) -> int:
        return len({column.name for cell in set(cells) if (column := self.find(cell))})

    def drop_titles(self, head: Sequence[Row]) -> Sequence[Row]:
        """Lines above a row of the model's names are titles, if they have fewer cells."""
        # One name alone may as well be a value.
        least = max(2, len(self.table.columns) // 2 + 1)
        start = next((n for n, row in enumerate(head) if self.count(row.cells) >= least), 0)
        filled = [sum(bool(cell.strip()) for cell in row.cells) for row in head[: start + 1]]
        return head[start:] if max(filled[:-1], default=0) < filled[-1] else head


class NamedColumns(Columns):
    def __init__(self, text: CsvText, headings: Headings) -> None:
        self.headings, head = headings, text.read_head()
        super().__init__(text, head if text.options.header is False else headings.drop_titles(head))
        if self.starts_with_index:
            self.features = self.features[1:]

    @property
    def is_renamed(self) -> bool:
        """A graph's only input seldom has the name of the column that fills it."""
        table = self.headings.table
        is_lone = table.named_by_graph and len(table.columns) == len(self.features) == 1
        names = (name for n, name in enumerate(self.names) if n not in self.skipped)
        return is_lone and table.columns[0].name not in names

    def find_order(self) -> Sequence[Column] | None:
        """Give the model's column for each of `features`, where they go by position."""
        orders = self.headings.orders
        if not self.text.options.columns:
            # The model may read a column that is also kept.
            every = [n for n in range(self.width) if n not in self.skipped]
            self.features = every if len(every) in orders else self.features
        self.take_empty_edges(orders)
        order = orders.get(len(self.features))
        if order and self.skipped and not self.text.options.columns:
            self._check_skipped(order)
        return order

    def _check_skipped(self, order: Sequence[Column]) -> None:
        """A process has several orders, so a line may fit one whole and another without some."""
        needed, whole = self.headings.table.columns, self.headings.orders.get(self.width)
        if whole and any(self.features[order.index(x)] != whole.index(x) for x in needed):
            raise self.refuse(
                "it fits the DataVec schema both with and without the skipped columns; drop "
                f"--skip, or give --columns the numbers of {listed(x.name for x in needed)}"
            )

    def _has_header(self) -> bool:
        cells, wanted = list(filter(None, self.names)), len(self.headings.table.columns)
        names = list(filter(is_name, cells))
        # One value of a row may happen to be a column's name, and a name may be a number.
        least = 1 if names == cells else wanted // 2 + 1
        if (
            self.by_name
            or self.headings.count(names) >= least
            or self.headings.count(cells) == wanted
        ):
            return True
        features = self.features
        order = self.find_order()
        pairs = list(zip(self.features, order or (), strict=False))
        if order is None:
            is_header = names == cells
        elif numeric := [index for index, column in pairs if column.dtype != STRING]:
            is_header = has_header(self.text, self.head, numeric)
        else:
            is_known = all(self.names[index] in column.use.categories for index, column in pairs)
            is_header = not is_known and has_text_header(self.text, self.head[0], self.features)
        self.features = features if is_header else self.features
        return is_header


class CsvRows(Rows):
    def __init__(self, table: "TableByName", chunk: Chunk) -> None:
        self.names, self.decimal, self.count = table.names, table.decimal, len(chunk.rows)
        self._table, self._chunk = table, chunk

    def get_cells(self, index: int) -> list[str]:
        return self._chunk.get_column(self._table.places[index])

    def locate(self, row: int) -> str:
        return self._table.columns.text.locate(self._chunk.lines[row])


class TableByName:
    def __init__(self, columns: NamedColumns, warn: Warn | None) -> None:
        self.columns, table = columns, columns.headings.table
        if columns.header and not (columns.text.options.columns or columns.is_renamed):
            self.places = [n for n in range(columns.width) if n not in columns.skipped]
            self.names = [columns.names[n] for n in self.places]
        else:
            self.names = [column.name for column in self._follow_order(warn)]
            self.places = columns.features
        found = zip(self.places, map(columns.headings.find, self.names), strict=True)
        read = {index: column for index, column in found if column}
        self.texts = {n: x.use.categories for n, x in read.items() if x.dtype == STRING}
        # An empty text is a text, where no list of categories rules it out.
        gaps = [x.use.takes_gaps or _is_free_text(x, table) for x in table.columns]
        self.rows = DataRows(columns, gaps, warn)
        self.decimal = self.rows.find_decimal_mark([n for n in read if n not in self.texts])

    def convert(self, chunk: Chunk) -> Rows:
        return CsvRows(self, chunk)

    def _follow_order(self, warn: Warn | None) -> Sequence[Column]:
        columns = self.columns
        if (order := columns.find_order()) is None:
            whole = columns.headings.orders[max(columns.headings.orders)]
            which = f" in this order, or by name under a header: {listed(x.name for x in whole)}"
            raise columns.refuse_count(len(whole), which)
        for index, column in zip(columns.features, order, strict=True):
            own = columns.header and columns.headings.find(columns.names[index])
            if warn and own and own.name != column.name:
                warn(
                    f"--columns gives {columns.describe(index)} to the model as "
                    f"{quoted(column.name)}; without it, columns are matched by name"
                )
                break
        return order


def list_orders(table: TableSpec) -> list[Sequence[Column]]:
    """DataVec reads its whole schema by position. A caller may not have the label."""
    schema = table.process.schema if table.process else ()
    needed = {column.name: column for column in table.columns}
    whole = [needed.get(name, Column(name, STRING)) for name in schema]
    unlabelled = [x for x in whole if table.process and x.name != table.process.label]
    return [order for order in (table.columns, unlabelled, whole) if order]


def _is_free_text(column: Column, table: TableSpec) -> bool:
    return column.dtype == STRING and not (column.use.categories or table.process)


def _simplify(name: str) -> str:
    return _NOT_LETTERS.sub("", unicodedata.normalize("NFC", name)).casefold() or name.strip()
