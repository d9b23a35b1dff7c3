"""Whether rows are raw, or have been through the process already."""

from collections.abc import Sequence

from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.table import INDEX_HEADINGS, Rows
from ndserve.processing.datavec.label import Label
from ndserve.processing.datavec.plan import Plan
from ndserve.processing.datavec.schema import DTYPES, ColumnType
from ndserve.processing.datavec.writables import is_number, to_double
from ndserve.processing.tables.names import find_places

_SAMPLE_ROWS = 100


class RawRowsCheck:
    def __init__(self, plan: Plan, label: Label, needed: Sequence[int], has_filter: bool) -> None:
        features = [field for field in plan.fields if field.origin not in label.origins]
        self._types = dict(plan.raw)
        self._raw = {name: None for n, (name, _) in enumerate(plan.raw) if n not in label.origins}
        self._needed = {plan.raw[n][0] for n in needed}
        self._features = {field.name for field in features}
        self._outputs = [[field.name for field in features], list(plan.names)]
        self._known = dict.fromkeys([*self._types, *plan.names])
        self._has_filter = has_filter
        self._has_new_names = not self._features <= self._types.keys()
        bounds = plan.scaled_bounds
        self._bounds = {x.name: bounds[x.origin] for x in features if x.origin in bounds}
        self._keeps_values = all(
            x.value.slot < len(plan.raw) and plan.raw[x.value.slot][0] == x.name for x in features
        )

    def is_own_output(self, rows: Rows) -> bool:
        if rows.decimal is None and self._needed.issubset(rows.names):
            return False
        places = find_places(self._known, rows.names)
        header = dict(sorted((index, name) for name, found in places.items() for index in found))
        names = places.keys()
        if names >= self._raw.keys():
            return False
        can_be_raw = names >= self._needed
        if not can_be_raw and self._has_new_names:
            return names >= self._features
        if rows.decimal is None or list(header.values()) not in self._outputs:
            return False
        if not can_be_raw and _has_unknown_column(rows, header):
            # It may be the column that is lacking, misspelt.
            return False
        if can_be_raw and self._keeps_values:
            # Rows that have passed the filters once pass them again.
            return not self._has_filter
        return self._judge_cells(rows, header, rows.decimal, can_be_raw=can_be_raw)

    def _judge_cells(
        self, rows: Rows, header: dict[int, str], decimal: str, *, can_be_raw: bool
    ) -> bool:
        doubt = "the values fit its input too" if can_be_raw else None
        numbers: dict[str, list[str]] = {}
        for index, name in header.items():
            cells = [x for x in rows.get_cells(index)[:_SAMPLE_ROWS] if x or name in self._features]
            numbers[name] = [cell.replace(decimal, ".") for cell in cells]
            if not all(map(is_number, numbers[name])):
                return False
            # A few such cells may be slips in raw rows.
            kind, pairs = self._types.get(name), zip(cells, numbers[name], strict=True)
            if kind and 2 * sum(not _fits(kind, *pair) for pair in pairs) > len(cells):
                doubt = None
        if not (doubt or self._has_new_names):
            doubt = self._find_unscaled(numbers)
        if not doubt:
            return True
        lacking = listed(name for name in self._raw if name not in numbers)
        raise InputError(
            "these rows could be raw or already transformed: the header is the DataVec process's "
            f"output, but {doubt}. If they are raw, add {lacking} to the columns"
            f"{', with any values' if can_be_raw else ''}. If they are transformed, set "
            "table.transform=false, or send them as an array"
        )

    def _find_unscaled(self, numbers: dict[str, list[str]]) -> str | None:
        for name, (low, high) in self._bounds.items():
            for cell in numbers[name]:
                if (value := to_double(cell)) < low or value > high:
                    return f"{quoted(name)} has {value:g}, far outside what its normalizer gives"
        return None


def _has_unknown_column(rows: Rows, header: dict[int, str]) -> bool:
    start = int(rows.names[0] in INDEX_HEADINGS)
    return any(index not in header for index in range(start, len(rows.names)))


def _fits(kind: ColumnType, cell: str, number: str) -> bool:
    """Raw rows may break a column's limits, so only its type counts."""
    if kind.kind == "Categorical":
        return cell in kind.states
    return DTYPES.get(kind.kind) != "int64" or not to_double(number) % 1 > 0
