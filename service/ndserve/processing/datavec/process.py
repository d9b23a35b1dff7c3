"""A planned process, run on a caller's rows one operation at a time."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.table import Cells, Column, ColumnUse, Features, Records, Rows
from ndserve.processing.datavec.cells import RawColumn
from ndserve.processing.datavec.examples import Trials
from ndserve.processing.datavec.headers import RawRowsCheck
from ndserve.processing.datavec.label import Label
from ndserve.processing.datavec.plan import Operation, Plan, Value
from ndserve.processing.datavec.schema import DTYPES
from ndserve.processing.datavec.writables import CellError, to_double


class DataVecProcess:
    def __init__(self, plan: Plan, label: Label) -> None:
        fields = [field for field in plan.fields if field.origin not in label.origins]
        self.features = tuple(field.name for field in fields)
        self.schema = tuple(name for name, _ in plan.raw)
        self.label, self.labels = label.name, label.classes
        self._values = [
            plan.convert(x.value, to_double) if x.value.position is None else x.value
            for x in fields
        ]
        self._operations, self._needed = plan.prune(self._values)
        self._raw = [RawColumn(*x, plan.time_formats.get(n, ())) for n, x in enumerate(plan.raw)]
        self._layout = _Layout(self._values)
        self._last_uses = _find_last_uses(self._operations, {x.slot for x in self._values})
        _check_needed([self._raw[n] for n in self._needed])

        trials = Trials(plan, self._operations, {value.slot for value in self._values})
        self._example = trials.find_row(self._needed)
        self.columns = tuple(
            Column(
                self._raw[n].name,
                DTYPES[self._raw[n].type.kind],
                ColumnUse(trials.takes_gap(n), categories=plan.categories.get(n, ())),
            )
            for n in self._needed
        )
        self._filter_slots = plan.filter_slots
        has_filter = any(operation.output is None for operation in self._operations)
        self._raw_check = RawRowsCheck(plan, label, self._needed, has_filter)

    def is_own_output(self, rows: Rows) -> bool:
        return self._raw_check.is_own_output(rows)

    def make_example(self) -> dict[str, Any] | None:
        if self._example is None:
            return None
        record = {x.name: cell for x, cell in zip(self.columns, self._example, strict=True)}
        try:
            filtered = self.apply(Records([record]), [[cell] for cell in self._example]).filtered
        except InputError:
            return None
        return None if filtered else record

    def apply(self, rows: Rows, cells: Sequence[Cells], *, as_sequence: bool = False) -> Features:
        """With `as_sequence`, a filter drops all rows or none, as in DataVec's removeSequence."""
        slots = {n: self._raw[n].read(rows, x) for n, x in zip(self._needed, cells, strict=True)}
        kept: Sequence[int] = range(rows.count)
        filtered: list[int] = []
        for operation, finished in zip(self._operations, self._last_uses, strict=True):
            function, inputs, output, _ = operation
            if output is not None:
                results: list[Any] = []
                try:
                    if len(inputs) == 1:
                        results.extend(map(function, slots[inputs[0]]))
                    elif inputs:
                        results.extend(map(function, *[slots[slot] for slot in inputs]))
                    else:
                        results.extend(function() for _ in kept)
                except CellError as error:
                    sources = operation.sources if error.source is None else (error.source,)
                    raise self._refuse(rows, kept[len(results)], sources, error.problem) from None
                if as_sequence and output in self._filter_slots:
                    # The JSON has no sequence mode, so a condition holds if it does at any step.
                    results = [next(filter(None, results), False)] * len(results)
                slots[output] = results
            elif any(drops := slots[inputs[0]]):
                filtered += compress(kept, drops)
                stays = [not drop for drop in drops]
                kept = list(compress(kept, stays))
                slots = {slot: list(compress(column, stays)) for slot, column in slots.items()}
            for slot in finished:
                del slots[slot]
        values = self._layout.fill(slots)
        if not (fits := np.isfinite(values)).all():
            row, index = np.argwhere(~fits)[0]
            problem = (
                f"makes the feature {quoted(self.features[index])} {values[row, index]}, "
                "for which the network has no valid answer"
            )
            raise self._refuse(rows, kept[row], self._values[index].sources, problem)
        return Features(values, sorted(filtered))

    def _refuse(self, rows: Rows, row: int, sources: Sequence[int], problem: str) -> InputError:
        if not sources:
            return InputError(f"{rows.locate(row)} fails, as a constant of the process {problem}")
        if len(sources) > 1:
            others = ", ".join(quoted(self._raw[n].name) for n in sources[1:4])
            problem = f"(with {others}) {problem}"
        return rows.refuse(row, self._raw[sources[0]].name, problem)


def _check_needed(columns: list[RawColumn]) -> None:
    if not columns:
        raise ModelError("no feature depends on a raw column")
    names: set[str] = set()
    for column in columns:
        if column.type.kind not in DTYPES:
            kind = column.type.kind
            raise ModelError(f"the column {quoted(column.name)} is {kind}, which no row can hold")
        if column.name in names:
            raise ModelError(f"two raw columns are named {quoted(column.name)}")
        names.add(column.name)


def _find_last_uses(operations: list[Operation], results: set[int]) -> list[set[int]]:
    """Give the slots that can be freed after each operation."""
    later, last_uses = set(results), []
    for operation in reversed(operations):
        last_uses.append(set(operation.inputs) - later)
        later.update(operation.inputs)
    return last_uses[::-1]


class _Layout:
    """Where each slot goes among the features. One-hot columns are filled together."""

    def __init__(self, values: list[Value]) -> None:
        self._slots = list(dict.fromkeys(value.slot for value in values))
        places = {slot: place for place, slot in enumerate(self._slots)}
        self._places = np.array([places[value.slot] for value in values])
        self._is_one_hot = np.array([value.position is not None for value in values])
        self._positions = np.array([value.position or 0 for value in values], np.float64)
        self._has_one_hot = bool(self._is_one_hot.any())

    def fill(self, slots: dict[int, Sequence[Any]]) -> NDArray[Any]:
        columns = np.array([slots[slot] for slot in self._slots], np.float64)
        values: NDArray[Any] = columns.T.take(self._places, axis=1)
        if self._has_one_hot:
            np.copyto(values, values == self._positions, where=self._is_one_hot)
        return values
