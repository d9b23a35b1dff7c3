"""DataVec's cells, and Java's conversions between them.

A Text is a str, an IntWritable or a LongWritable an int, a DoubleWritable a float, a FloatWritable
a `Single`, a BooleanWritable a bool, and a NullWritable None.
"""

import math
import re
import struct
from decimal import Decimal

import numpy as np

from ndserve.core.errors import quoted

Cell = str | int | float | None

# No step parses or searches a longer text.
MAX_LENGTH = 1000
# Java's trim() removes these.
SPACES = "".join(map(chr, range(33)))

_FLOAT32 = struct.Struct("<f")
_INTEGER = re.compile(r"[+-]?\d++")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]++")
_REAL = re.compile(
    r"([+-]?(?:NaN|Infinity))"
    r"|([+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)[fFdD]?"
    r"|([+-]?(?i:0x(?:[\da-f]++\.?[\da-f]*+|\.[\da-f]++)p[+-]?\d++))[fFdD]?",
    re.ASCII,
)


class CellError(Exception):
    """A step fails on a cell. `problem` continues a sentence that names the row and the column."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        # This is the raw column's index, where the step itself reads several.
        self.source: int | None = None


class Single(float):
    """Java's float, which prints with fewer digits than its double."""

    __slots__ = ()


def refuse_cell(cell: Cell, expected: str) -> CellError:
    if cell == "" or cell is None:
        return CellError(f"is empty, but must be {expected}")
    return CellError(f"has {quoted(cell, 60)}, which is not {expected}")


def check_length(text: str, limit: int = MAX_LENGTH) -> str:
    if len(text) > limit:
        raise CellError(f"has {len(text)} characters, but its step reads at most {limit}")
    return text


def wrap(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def round_to_single(number: float) -> Single:
    try:
        return Single(_FLOAT32.unpack(_FLOAT32.pack(number))[0])
    except OverflowError:
        return Single(math.copysign(math.inf, number))


def parse_integer(text: str, bits: int) -> int:
    """Integer.parseInt and Long.parseLong, which know the digits of every script in one char."""
    if len(text) < 10 and text.isascii() and text.isdigit():
        return int(text)
    if not _INTEGER.fullmatch(check_length(text)) or max(text) > "\uffff":
        raise refuse_cell(text, "a whole number")
    return _check_range(int(text), text, bits)


def _check_range(number: int, text: str, bits: int) -> int:
    if wrap(number, bits) != number:
        raise refuse_cell(text, f"a whole number that fits {bits} bits")
    return number


def to_int(cell: Cell, bits: int = 32) -> int:
    if isinstance(cell, str):
        if "x" in cell and _HEXADECIMAL.fullmatch(check_length(cell)):
            return _check_range(int(cell, 16), cell, bits)
        return parse_integer(cell, bits)
    if cell is None:
        raise refuse_cell(cell, "a whole number")
    if isinstance(cell, int):
        return wrap(cell, bits)
    half = 1 << bits - 1
    return 0 if math.isnan(cell) else int(max(-half, min(half - 1, cell)))


def to_long(cell: Cell) -> int:
    return to_int(cell, 64)


def to_double(cell: Cell) -> float:
    if not isinstance(cell, str):
        if cell is None:
            raise refuse_cell(cell, "a number")
        return float(cell)
    if len(cell) < 40 and not cell.strip("0123456789.-"):
        try:
            return float(cell)
        except ValueError:
            raise refuse_cell(cell, "a number") from None
    if cell.startswith("0x"):
        return float(to_long(cell))
    if not (match := _REAL.fullmatch(check_length(cell).strip(SPACES))):
        raise refuse_cell(cell, "a number")
    try:
        return float.fromhex(match[3]) if match[3] else float(match[1] or match[2])
    except OverflowError:
        return -math.inf if match[3].startswith("-") else math.inf


def to_float(cell: Cell) -> Single:
    if isinstance(cell, str) and cell.startswith("0x"):
        return round_to_single(to_int(cell))
    double = to_double(cell)
    single = round_to_single(double)
    if single == double or isinstance(cell, float) or not math.isfinite(double):
        return single
    # Java rounds once. Rounding twice differs only if the double lies midway between two floats.
    below, above = (round_to_single(math.nextafter(double, end)) for end in (-math.inf, math.inf))
    if below == above or "x" in str(cell).lower():
        return single
    exact, midway = Decimal(str(cell).strip(SPACES + "fFdD")), Decimal(double)
    return single if exact == midway else below if exact < midway else above


def to_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return _format_real(cell)
    return "NullWritable" if cell is None else str(cell).lower()


def _format_real(number: float) -> str:
    """Double.toString and Float.toString, as in Java 8 to 18 but for a rare extra digit."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    exact = np.float32(number) if isinstance(number, Single) else np.float64(number)
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return np.format_float_positional(exact, trim="0")
    if number.is_integer() and abs(number) < 2**63:
        # Java keeps more digits of a whole number than it takes to tell it from its neighbours.
        unit = 10 ** (len(str(int(abs(np.spacing(exact))) // 4)) - 1)
        digits = str((int(abs(number)) + unit // 2) // unit * unit)
        return f"{'-' * (number < 0)}{digits[0]}.{digits[1:].rstrip('0') or 0}E{len(digits) - 1}"
    digits, exponent = np.format_float_scientific(exact, min_digits=1).split("e")
    return f"{digits}E{int(exponent)}"


def is_number(text: str) -> bool:
    try:
        to_double(text)
    except CellError:
        return False
    return True
