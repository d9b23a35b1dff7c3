"""Converts the cells of one column to the type that the model takes."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.numbers import GAP_WORDS, parse_numbers
from ndserve.core.source import Array
from ndserve.core.table import NO_GAP, STRING, Cells, Column, ColumnUse, Rows, to_plain_cell
from ndserve.core.text import check_text

_BOOLS = {"true": 1, "false": 0}
_PLAIN_NUMBERS = frozenset([int, float, bool, type(None)])


def convert_cells(rows: Rows, name: str, cells: Cells, column: Column) -> Array:
    """`name` is the column's as it was sent. The result shares no memory with `cells`."""
    if column.dtype != STRING and (array := _convert_at_once(cells, column, rows)) is not None:
        return array
    read = _read_text if column.dtype == STRING else _read_number
    values, known = [], dict[str, Any]()
    for row, cell in enumerate(cells.tolist() if isinstance(cells, np.ndarray) else cells):
        try:
            if type(cell) is not str:
                values.append(read(_to_plain(cell), column, rows.decimal))
            elif cell in known:
                values.append(known[cell])
            else:
                values.append(known.setdefault(cell, read(_to_plain(cell), column, rows.decimal)))
        except InputError as error:
            raise rows.refuse(row, name, str(error).lstrip()) from None
    if column.dtype == STRING:
        return np.array(values, np.float64 if column.use.is_coded else object)
    return np.array(values, column.dtype)


def _convert_at_once(cells: Cells, column: Column, rows: Rows) -> Array | None:
    """Give None unless every cell is plainly a number that the column takes."""
    array, is_whole = None, np.dtype(column.dtype).kind != "f"
    if rows.decimal:
        texts = [x or "nan" for x in cells] if column.use.takes_gaps else list(cells)
        array = parse_numbers(texts, rows.decimal, whole=is_whole)
    elif isinstance(cells, np.ndarray):
        array = cells
    elif _PLAIN_NUMBERS.issuperset(map(type, cells)):
        with suppress(OverflowError):
            array = np.array(cells, None if is_whole else np.float64)
    if array is None or array.dtype.kind not in "biuf" or column.use.is_closed:
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(column.dtype)
    if is_whole:
        is_exact = array.dtype.kind != "f" or (np.abs(array) < 2**53).all()
        return cast if is_exact and (cast == array).all() else None
    return None if (np.isinf(cast) if column.use.takes_gaps else ~np.isfinite(cast)).any() else cast


def _to_plain(cell: Any) -> Any:
    """Give a str, an int, a float, a bool, or None for a gap."""
    if isinstance(cell := to_plain_cell(cell), str | bytes):
        return check_text("", cell)
    if not isinstance(cell, int | float | None):
        raise InputError(f"is {quoted(cell, 40)}; expected one text or number")
    return None if cell != cell else cell


def _read_number(cell: Any, column: Column, decimal: str | None) -> Any:
    dtype = np.dtype(column.dtype)
    value = _parse_number(cell, decimal or ".", dtype.kind != "f") if type(cell) is str else cell
    if value is None or value != value:
        if not column.use.takes_gaps or dtype.kind != "f":
            whole = f"is empty or NaN, which the model's {dtype} column cannot hold"
            raise InputError(NO_GAP if dtype.kind == "f" else whole)
        return math.nan
    least, most = _find_range(column.dtype)
    if not least <= value <= most or (dtype.kind != "f" and not _is_whole(value)):
        kind = "finite" if dtype.kind == "f" else "whole"
        raise InputError(f"is {quoted(cell, 40)}; expected a {kind} number that fits {dtype}")
    if column.use.is_closed and column.use.find_category(str(value + 0)) is None:
        raise _refuse_category(cell, column.use)
    return value


@cache
def _find_range(dtype: str) -> tuple[float, float]:
    if dtype.startswith("float"):
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _is_whole(value: float) -> bool:
    """A large float may have been rounded to a whole number."""
    return isinstance(value, int) or (value.is_integer() and abs(value) < 2**53)


def _parse_number(text: str, decimal: str, is_whole: bool) -> float | None:
    if (word := text.strip().lower()) in GAP_WORDS or word in _BOOLS:
        return _BOOLS.get(word)
    if (numbers := parse_numbers([text], decimal, whole=is_whole)) is None:
        raise InputError(
            f"is {quoted(text, 40)}; expected a plain number such as 1234{decimal}5, with no unit "
            "or thousands separator"
        )
    return float(numbers[0]) if numbers.dtype.kind == "f" else int(numbers[0])


def _read_text(cell: Any, column: Column, decimal: str | None) -> str | float:
    use = column.use
    text = _find_text(cell, use, decimal)
    if text is None and not use.takes_gaps:
        raise InputError(NO_GAP)
    if (
        use.is_closed
        and text not in use.codes
        and not (use.takes_gaps and text in (None, use.gap_text))
    ):
        raise _refuse_category(cell, use)
    if use.is_coded:
        return math.nan if text is None else use.codes.get(text, math.nan)
    return use.gap_text if text is None else text


def _find_text(cell: Any, use: ColumnUse, decimal: str | None) -> str | None:
    """Give None for a gap. Only a text that was not in a CSV is known to be as it was meant."""
    if cell is None or (type(cell) is str and not decimal):
        return cell
    if type(cell) is not str:
        if (found := use.find_category(str(cell))) is not None:
            return found
        if isinstance(cell, bool) or not (isinstance(cell, int) or cell.is_integer()):
            raise InputError(f"is {quoted(cell, 40)}; expected a text")
        return str(int(cell))
    if not use.categories:
        return None if use.takes_gaps and not cell else cell
    if found := use.find_category(cell) or use.find_category(cell.replace(decimal or ".", ".")):
        return found
    return None if cell.strip().lower() in GAP_WORDS else cell


def _refuse_category(cell: Any, use: ColumnUse) -> InputError:
    return InputError(f"is {quoted(cell, 40)}; the model knows only {listed(use.categories)}")
