"""Makes a model's inputs of the rows that a caller sent by column name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ndserve.core.card import Card, TensorSpec
from ndserve.core.errors import InputError, quoted
from ndserve.core.numbers import LARGEST_FLOAT32
from ndserve.core.source import Array
from ndserve.core.table import Records, Rows, TableSpec
from ndserve.processing.tables.cells import convert_cells
from ndserve.processing.tables.names import match_names
from ndserve.processing.tables.spec import list_filled, list_widths, name_columns
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import Inputs

# These many cells are converted in well under a millisecond.
_FEW_CELLS = 256


@dataclass(slots=True)
class Table:
    """Rows that are not yet converted. For a model of sequences, they are the steps of one."""

    engine: Engine
    rows: Rows
    # A stream of batches states this, so that all are read in one way.
    spec: TableSpec | None = None
    # `read` finds the rows that a DataVec filter drops, and leaves them out of the inputs.
    filtered: Sequence[int] = ()

    def __post_init__(self) -> None:
        card, limits, count = self.engine.card, self.engine.limits, self.rows.count
        if not count:
            raise InputError("got no rows; expected at least one")
        if count > getattr(limits, limit := "max_steps" if _has_steps(card) else "max_rows"):
            raise limits.refuse(limit, f"the table has {count} rows")
        if self.nbytes > limits.max_run_bytes:
            raise limits.refuse("max_run_bytes", f"the table needs {self.nbytes} bytes")

    @property
    def count(self) -> int:
        """The number of rows in the answer."""
        return 1 if _has_steps(self.engine.card) else self.rows.count

    @property
    def nbytes(self) -> int:
        """A process may make many features of one cell."""
        table = self.engine.card.table
        made = table.process.features if table and table.process else ()
        return (
            8 * self.rows.count * max(len(made), len(table.columns if table else self.rows.names))
        )

    @property
    def is_small(self) -> bool:
        return max(self.nbytes // 8, len(self.rows.names)) <= _FEW_CELLS

    def read(self) -> Inputs:
        card, rows = self.engine.card, self.rows
        spec = self.spec or choose_table(card, rows)
        if (block := _pick_numbers(spec, rows)) is not None:
            return Inputs(_fill_inputs(card, block), False)
        by_position = card.table is None
        places = range(len(rows.names)) if by_position else match_names(spec.names, rows.names)
        cells = [rows.get_cells(place) for place in places]
        if not spec.process:
            found = zip(places, cells, spec.columns, strict=True)
            columns = [convert_cells(rows, rows.names[n], x, column) for n, x, column in found]
            return Inputs(_fill_inputs(card, columns), False)
        values, dropped = spec.process.apply(rows, cells, as_sequence=_has_steps(card))
        self.filtered = dropped[: self.count]
        if card.main_spec.dtype == "float32" and (large := np.abs(values) > LARGEST_FLOAT32).any():
            row, index = np.argwhere(large)[0]
            row = row if _has_steps(card) else self.list_kept()[row]
            feature = quoted(spec.process.features[index])
            raise InputError(f"{rows.locate(row)} makes {feature} too large for float32")
        if not len(values):
            # Zeros still show the outputs' shapes.
            values = np.zeros((rows.count if _has_steps(card) else 1, values.shape[1]))
        return Inputs(_fill_inputs(card, values), False)

    def list_kept(self) -> list[int]:
        return sorted(set(range(self.count)).difference(self.filtered))

    def spread(self, name: str, output: Array) -> Array:
        """Give an output a row of NaN, or else of zeros or empty texts, for each filtered row."""
        kept = self.list_kept()
        if output.shape[:1] != (len(kept) or 1,):
            raise InputError(f"{self.refuse_filtered()}, as {quoted(name)} has no row for each row")
        blank = {"f": np.nan, "O": ""}.get(output.dtype.kind, 0)
        whole = np.full((self.count, *output.shape[1:]), blank, output.dtype)
        whole[kept] = output[: len(kept)]
        return whole

    def refuse_filtered(self) -> InputError:
        row = (
            "this sequence" if _has_steps(self.engine.card) else self.rows.locate(self.filtered[0])
        )
        return InputError(f"the model's DataVec process filters out {row}; leave it out")


def choose_table(card: Card, rows: Rows) -> TableSpec:
    """Choose the columns to read. Rows that a process has made already go past it."""
    if refusal := card.refusals.get("rows"):
        raise InputError(refusal)
    if (table := card.table) is None:
        if rows.is_ordered:
            return TableSpec(name_columns(card, rows.names))
        raise InputError(
            "nothing says which column goes where in this model's input, so send arrays, or add to "
            "model.toml:\n[table]\ncolumns = [<their names, in quotes, in the order of training>]"
        )
    if table.named_by_graph and rows.is_ordered and len(table.columns) == len(rows.names) == 1:
        return TableSpec(name_columns(card, rows.names))
    if table.process and table.process.is_own_output(rows):
        return TableSpec(name_columns(card, table.process.features))
    return table


def _has_steps(card: Card) -> bool:
    return card.main_spec.time_axis is not None and not card.main_input.steps


def _pick_numbers(spec: TableSpec, rows: Rows) -> Array | None:
    """Records of plain numbers under the model's very names need no work for each column."""
    if not (isinstance(rows, Records) and spec.takes_any_floats):
        return None
    with suppress(KeyError):
        values = rows.pick(spec.names)
        if {type(x) for row in values for x in row} <= {int, float}:
            with suppress(OverflowError):
                block = np.array(values, np.float64)
                return block if np.abs(block).max() <= LARGEST_FLOAT32 else None
    return None


def _fill_inputs(card: Card, columns: Array | list[Array]) -> dict[str, Array]:
    """`columns` is a list of them, or an array of shape [rows, columns]."""
    start, arrays = 0, {}
    total = len(columns) if isinstance(columns, list) else columns.shape[1]
    for spec, width in zip(list_filled(card), list_widths(card, total), strict=True):
        span = slice(start, start := start + width)
        block = np.stack(columns[span], 1) if isinstance(columns, list) else columns[:, span]
        arrays[spec.name] = _shape_block(spec, block)
    return arrays


def _shape_block(spec: TensorSpec, block: Array) -> Array:
    block = block.reshape(len(block), *spec.step_shape)
    return np.moveaxis(block[None], 1, spec.time_axis) if spec.time_axis else block
