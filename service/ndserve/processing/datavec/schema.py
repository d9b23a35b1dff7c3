"""A column's type and limits, and which cells they allow."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.arithmetic import NUMBER_TYPES
from ndserve.processing.datavec.regexes import Regex
from ndserve.processing.datavec.saved import SavedObject
from ndserve.processing.datavec.writables import Cell, CellError, parse_integer, to_text

DTYPES = {
    "Integer": "int64",
    "Long": "int64",
    "Time": "int64",
    "Float": "float64",
    "Double": "float64",
    "Boolean": "bool",
    "String": "str",
    "Categorical": "str",
}


@dataclass(frozen=True)
class ColumnType:
    kind: str
    # These limit a number's value, or a text's length.
    low: float | None = None
    high: float | None = None
    allows_infinity: bool = False
    states: tuple[str, ...] = ()
    regex: str | None = None
    zone: str = "UTC"

    def make_check(self) -> Callable[[Cell], bool] | None:
        """Make DataVec's isValid, or give None if every cell is valid."""
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        if self.kind == "Categorical":
            states = frozenset(self.states)
            return lambda cell: to_text(cell) in states
        if self.kind in NUMBER_TYPES:
            return self._make_number_check(low, high)
        if self.kind != "String" or self == ColumnType("String"):
            return None
        regex = None if self.regex is None else Regex(self.regex, whole=True)

        def check(cell: Cell) -> bool:
            text = to_text(cell)
            length = len(text.encode("utf-16-le", "surrogatepass")) // 2
            return low <= length <= high and (regex is None or regex.matches(text))

        return check

    def _make_number_check(self, low: float, high: float) -> Callable[[Cell], bool]:
        convert, _, is_whole = NUMBER_TYPES[self.kind]
        bits = 32 if self.kind == "Integer" else 64

        def check(cell: Cell) -> bool:
            try:
                number = parse_integer(to_text(cell), bits) if is_whole else convert(cell)
            except CellError:
                return False
            # NaN is beyond no limit, so DataVec finds it valid whatever allowNaN says.
            is_beyond = number < low or number > high
            return not is_beyond or (self.allows_infinity and math.isinf(number))

        return check


def read_column(saved: SavedObject) -> tuple[str, ColumnType]:
    kind = saved.kind.removesuffix("MetaData")
    name = saved.get("name", str)
    if kind not in (*DTYPES, "NDArray", "Binary"):
        raise ModelError(f"the column {quoted(name)} has the unknown class {quoted(saved.kind)}")
    suffix = {"String": "Length", "Time": "ValidTime"}.get(kind, "AllowedValue")
    limit_kind = kind if kind in NUMBER_TYPES else "Integer"
    keys = (f"min{suffix}", f"max{suffix}")
    low, high = (saved.get_number(key, limit_kind) if saved.has(key) else None for key in keys)
    return name, ColumnType(
        kind,
        low,
        high,
        allows_infinity=saved.fields.get("allowInfinite") is True,
        states=tuple(saved.get("stateNames", list[str])) if kind == "Categorical" else (),
        regex=saved.get("regex", str) if saved.has("regex") else None,
        zone=saved.get("timeZone", str) if saved.has("timeZone") else "UTC",
    )
