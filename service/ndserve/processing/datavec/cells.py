"""A caller's cells as the texts that a CSV would hold, which is what DataVec's reader gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np

from ndserve.core.errors import quoted
from ndserve.core.table import Cells, Rows, to_plain_cell
from ndserve.processing.datavec.arithmetic import NUMBER_TYPES
from ndserve.processing.datavec.joda import EPOCH, MILLISECOND, TimeFormat
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.writables import CellError, to_text

_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class RawColumn:
    name: str
    type: ColumnType
    # The steps read its texts as times in these formats.
    time_formats: Sequence[TimeFormat] = ()

    def read(self, rows: Rows, cells: Cells) -> Sequence[Any]:
        texts = _to_list(cells)
        if rows.decimal is None:
            texts = [x if type(x) is str else self._write(rows, n, x) for n, x in enumerate(texts)]
        elif rows.decimal == "," and self.type.kind in NUMBER_TYPES:
            texts = [self._replace_mark(rows, n, x) for n, x in enumerate(texts)]
        return [_BOOLEANS.get(x, x) for x in texts] if self.type.kind == "Boolean" else texts

    def _replace_mark(self, rows: Rows, row: int, text: str) -> str:
        if "." in text:
            problem = f"has {quoted(text, 60)}, with a point, but the decimal mark is a comma"
            raise rows.refuse(row, self.name, problem)
        return text.replace(",", ".")

    def _write(self, rows: Rows, row: int, cell: Any) -> str:
        try:
            return self._format(cell)
        except CellError as error:
            raise rows.refuse(row, self.name, error.problem) from None
        except (ValueError, OverflowError):
            raise rows.refuse(row, self.name, "has a value that is too large") from None

    def _format(self, cell: Any) -> str:
        if type(cell) is int:
            return str(cell)
        if isinstance(cell, float | np.floating):
            if not math.isfinite(cell):
                return "" if math.isnan(cell) else to_text(float(cell))
            # Beyond this, a float no longer holds every whole number.
            return f"{cell:.0f}" if cell.is_integer() and abs(float(cell)) <= 2**53 else str(cell)
        if isinstance(cell, bool | np.bool_):
            return "true" if cell else "false"
        if isinstance(cell, np.datetime64):
            cell = cell.astype("datetime64[ms]").item()
            if isinstance(cell, int):
                raise OverflowError
        if isinstance(cell, date):
            # Only pandas' NaT differs from itself.
            return self._format_time(cell) if cell == cell else ""
        if not isinstance(cell, np.timedelta64):
            cell = to_plain_cell(cell)
            if isinstance(cell, str | int | None):
                return "" if cell is None else str(cell)
        raise CellError(f"has a {type(cell).__name__}, but a cell is a text, a number or null")

    def _format_time(self, day: date) -> str:
        time = day if isinstance(day, datetime) else datetime(day.year, day.month, day.day)
        has_zone = time.utcoffset() is not None
        if self.type.kind == "Time":
            if has_zone:
                return str((time - EPOCH) // MILLISECOND)
            raise CellError("has a time with no zone; give it one, or send milliseconds since 1970")
        if len({(x.pattern, x.zone) for x in self.time_formats}) != 1:
            raise CellError("has a time, but the process has no one format for it; send a text")
        time_format = self.time_formats[0]
        if has_zone:
            return time_format.format((time - EPOCH) // MILLISECOND)
        if time_format.has_offset:
            raise CellError(f"has a time with no zone, which {quoted(time_format.pattern)} needs")
        return time_format.format_local(time)


def _to_list(cells: Cells) -> Sequence[Any]:
    if not isinstance(cells, np.ndarray):
        return cells
    # As Python's values, times could become integers, and short floats would gain digits.
    keeps_type = cells.dtype.kind in "mM" or cells.dtype in (np.float16, np.float32)
    return list(cells) if keeps_type else cells.tolist()
