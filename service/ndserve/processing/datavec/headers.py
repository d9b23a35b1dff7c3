"""Whether rows are raw, or have been through the process already."""

from collections.abc import Sequence

from ndserve.core.errors import InputError, listed
from ndserve.core.table import Rows
from ndserve.processing.datavec.label import Label
from ndserve.processing.datavec.plan import Plan
from ndserve.processing.datavec.schema import DTYPES, ColumnType
from ndserve.processing.datavec.writables import is_number, to_double
from ndserve.processing.tables.names import find_places

_SAMPLE_ROWS = 100


class Headers:
    def __init__(self, plan: Plan, label: Label, needed: Sequence[int], has_filter: bool) -> None:
        features = [field for field in plan.fields if field.origin not in label.origins]
        self._types = dict(plan.raw)
        self._raw = {name: None for n, (name, _) in enumerate(plan.raw) if n not in label.origins}
        self._needed = {plan.raw[n][0] for n in needed}
        self._features = {field.name for field in features}
        self._outputs = [[field.name for field in features], list(plan.names)]
        self._known = dict.fromkeys([*self._types, *plan.names])
        self._has_filter = has_filter
        self._keeps_values = all(
            x.value.slot < len(plan.raw) and plan.raw[x.value.slot][0] == x.name for x in features
        )

    def is_own_output(self, rows: Rows) -> bool:
        if rows.decimal is None and self._needed.issubset(rows.names):
            return False
        # Columns that the process does not know, such as pandas' index, say nothing.
        places = find_places(self._known, rows.names)
        header = dict(sorted((index, name) for name, found in places.items() for index in found))
        names = places.keys()
        if names >= self._raw.keys():
            return False
        if not names >= self._needed:
            return names >= self._features
        if rows.decimal is None or list(header.values()) not in self._outputs:
            return False
        if self._keeps_values:
            # Rows that have passed the filters once pass them again.
            return not self._has_filter
        return self._judge_cells(rows, header, rows.decimal)

    def _judge_cells(self, rows: Rows, header: dict[int, str], decimal: str) -> bool:
        fits_raw = True
        for index, name in header.items():
            for cell in rows.get_cells(index)[:_SAMPLE_ROWS]:
                if not cell and name not in self._features:
                    continue
                if not is_number(number := cell.replace(decimal, ".")):
                    return False
                fits_raw &= name not in self._types or _fits(self._types[name], cell, number)
        if not fits_raw:
            return True
        lacking = listed(name for name in self._raw if name not in header.values())
        raise InputError(
            "these rows could be raw or already transformed: the header is the DataVec process's "
            f"output, and the values fit its input too. If they are raw, add {lacking} to the "
            "columns, with any values. If they are transformed, set table.transform=false, or "
            "send them as an array"
        )


def _fits(kind: ColumnType, cell: str, number: str) -> bool:
    """Raw rows may break a column's limits, so only its type counts."""
    if kind.kind == "Categorical":
        return cell in kind.states
    return DTYPES.get(kind.kind) != "int64" or not to_double(number) % 1 > 0
