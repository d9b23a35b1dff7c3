"""Trials of single cells, which find a row that a process accepts and the gaps that it fills."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

from ndserve.processing.datavec.plan import Operation, Plan
from ndserve.processing.datavec.schema import DTYPES
from ndserve.processing.datavec.writables import CellError, to_double, to_text

_MAX_CANDIDATES = 50
_ATTEMPTS = 5


class Trials:
    def __init__(self, plan: Plan, operations: Sequence[Operation], features: set[int]) -> None:
        self._plan, self._features = plan, features
        self._readers: dict[int | None, list[Operation]] = defaultdict(list)
        for operation in operations:
            for source in operation.sources or (None,):
                self._readers[source].append(operation)
        self._slots: dict[int, Any] = {}

    def find_row(self, columns: Sequence[int]) -> list[Any] | None:
        """Choose each column's cell in turn, and start again with others if one has none."""
        for attempt in range(_ATTEMPTS):
            self._slots = {}
            with suppress(CellError):
                self._run(None, self._slots)
            cells = [self._choose(column, attempt) for column in columns]
            if None not in cells:
                return cells
        return None

    def takes_gap(self, column: int) -> bool:
        """A gap that makes a filter drop its row is no error, so it counts."""
        try:
            self._run(column, ChainMap({column: ""}, self._slots))
        except CellError:
            return False
        return True

    def _choose(self, column: int, attempt: int) -> Any:
        candidates = self._list_candidates(column)
        for cell in candidates[attempt:] + candidates[:attempt]:
            slots = ChainMap({column: _as_read(cell)}, self._slots)
            with suppress(CellError):
                if self._run(column, slots):
                    self._slots.update(slots.maps[0])
                    return cell
        return None

    def _list_candidates(self, column: int) -> list[Any]:
        kind = self._plan.raw[column][1]
        if kind.kind == "Boolean":
            return [True, False]
        hints = [*kind.states, *self._plan.hints[column]]
        if DTYPES[kind.kind] == "str":
            return list(dict.fromkeys(hints))[:_MAX_CANDIDATES] + ["1", "a"] * (not kind.states)
        numbers = [1, kind.low, kind.high, 0, 2, -1]
        for hint in hints[:_MAX_CANDIDATES]:
            with suppress(CellError):
                numbers.append(to_double(hint))
        cast = int if DTYPES[kind.kind] == "int64" else float
        cells = dict.fromkeys(cast(x) for x in numbers if x is not None and math.isfinite(x))
        is_valid = kind.make_check()
        return sorted(cells, key=lambda cell: is_valid is not None and not is_valid(cell))

    def _run(self, column: int | None, slots: MutableMapping[int, Any]) -> bool:
        """Run what reads a column, as far as its other inputs are known. Tell if the row stays."""
        for function, inputs, output, _ in self._readers[column]:
            if not _has_all(slots, inputs):
                continue
            result = function(*(slots[slot] for slot in inputs))
            if output is None:
                if result:
                    return False
            elif output in self._features and not math.isfinite(result):
                raise CellError("is not finite")
            else:
                slots[output] = result
        return True


def _has_all(slots: Mapping[int, Any], inputs: Sequence[int]) -> bool:
    return all(slot in slots for slot in inputs)


def _as_read(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return cell if isinstance(cell, bool) else to_text(cell)
