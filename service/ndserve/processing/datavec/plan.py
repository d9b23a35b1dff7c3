"""A process as operations on numbered slots, each of which holds one cell for every row.

The steps edit a list of columns, as they edit DataVec's schema, and note the operations that would
fill them. Only those that a feature or a filter needs are run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.processing.datavec.joda import TimeFormat
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.writables import to_text

MAX_COLUMNS = 100_000
MAX_OPERATIONS = 500_000


class Value(NamedTuple):
    # The first slots hold the raw columns.
    slot: int
    # It depends on the raw columns with these indices. Errors name the first.
    sources: tuple[int, ...]
    # A one-hot column has no slot of its own: it is 1 where the slot holds this position.
    position: int | None = None
    # Its cells are what this conversion gives, so they need not pass through it again.
    converted_by: Callable[..., Any] | None = None


# This stands for the label, which no caller sends.
LABEL = Value(-1, (-1,))


class Operation(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[int, ...]
    # A filter has no output. It drops the rows for which its function is true.
    output: int | None
    sources: tuple[int, ...]


@dataclass(frozen=True)
class Field:
    """A column at some point of the process."""

    name: str
    type: ColumnType
    value: Value
    # A column keeps this number through renaming and every change in place.
    origin: int
    # An index stands for one of these states, and a one-hot column for its only one.
    classes: tuple[str, ...] = ()


class Plan:
    def __init__(self, raw: Sequence[tuple[str, ColumnType]], label: Iterable[int] = ()) -> None:
        """The columns whose origin is in `label` get the value `LABEL`."""
        self.raw, self._label = raw, frozenset(label)
        self.operations: list[Operation] = []
        self.slots = self._origins = len(raw)
        self.fields: list[Field] = []
        self.names: list[str] = []
        # These are the columns that were categorical at some point, by origin.
        self.categorical: dict[int, Field] = {}
        # By raw column: texts that the steps may accept, and the formats in which they read it.
        self.hints: dict[int, list[str]] = defaultdict(list)
        self.time_formats: dict[int, list[TimeFormat]] = defaultdict(list)
        self.categories: dict[int, tuple[str, ...]] = {}
        # By origin: a normalizer gives no value outside these bounds for any plausible raw one.
        self.scaled_bounds: dict[int, tuple[float, float]] = {}
        # These slots hold the conditions of filters, and their parts.
        self.filter_slots: set[int] = set()
        self._conversions: dict[tuple[Value, Callable[..., Any]], Value] = {}
        self.set_fields([Field(*column, Value(n, (n,)), n) for n, column in enumerate(raw)])

    def locate(self, name: str) -> int:
        if (count := self.names.count(name)) > 1:
            raise ModelError(f"{count} columns are named {quoted(name)}")
        if not count:
            raise ModelError(unknown("column", name, self.names))
        return self.names.index(name)

    def find(self, name: str, kind: str | None = None) -> Field:
        field = self.fields[self.locate(name)]
        if kind not in (None, field.type.kind):
            raise ModelError(f"the column {quoted(name)} is {field.type.kind}, not {kind}")
        return field

    def set_fields(self, fields: Sequence[Field], where: slice = slice(None)) -> None:
        self.fields[where] = [self._admit(field) for field in fields]
        self.names[where] = [field.name for field in fields]
        if len(self.fields) > MAX_COLUMNS:
            raise ModelError(f"there are more than {MAX_COLUMNS} columns")

    def _admit(self, field: Field) -> Field:
        if field.type.kind == "Categorical":
            self.categorical[field.origin] = field
            if 0 <= field.value.slot < len(self.raw):
                self.categories[field.value.slot] = field.type.states
        return replace(field, value=LABEL) if field.origin in self._label else field

    def expand(self, old: Field, fields: Sequence[Field]) -> None:
        index = self.locate(old.name)
        self.set_fields(fields, slice(index, index + 1))

    def change(self, old: Field, value: Value, kind: ColumnType | None = None) -> None:
        self.expand(old, [Field(old.name, kind or old.type, value, old.origin)])

    def make_field(self, name: str, kind: ColumnType, value: Value) -> Field:
        self._origins += 1
        return Field(name, kind, value, self._origins - 1)

    def append(self, name: str, kind: ColumnType, value: Value) -> None:
        self.set_fields([self.make_field(name, kind, value)], slice(len(self.fields), None))

    def compute(self, function: Callable[..., Any], *inputs: Value) -> Value:
        slots = tuple(self._fill(value).slot for value in inputs)
        sources = tuple(dict.fromkeys(source for value in inputs for source in value.sources))
        self._note(Operation(function, slots, self.slots, sources))
        self.slots += 1
        return Value(self.slots - 1, sources)

    def convert(self, value: Value, conversion: Callable[..., Any]) -> Value:
        is_raw_text = 0 <= value.slot < len(self.raw) and self.raw[value.slot][1].kind != "Boolean"
        if value.converted_by is conversion or (conversion is to_text and is_raw_text):
            return value
        if (value, conversion) not in self._conversions:
            converted = self.compute(conversion, value)._replace(converted_by=conversion)
            self._conversions[value, conversion] = converted
        return self._conversions[value, conversion]

    def drop_rows(self, condition: Value) -> None:
        if LABEL.slot not in condition.sources:
            self.filter_slots.add(condition.slot)
            self._note(Operation(bool, (condition.slot,), None, condition.sources))
        elif condition.sources != LABEL.sources:
            raise ModelError(
                "it reads the label together with other columns, and a caller sends no label"
            )

    def suggest(self, value: Value, cells: Iterable[Any]) -> None:
        if value.sources:
            self.hints[value.sources[0]] += map(to_text, cells)

    def _fill(self, value: Value) -> Value:
        if (position := value.position) is None:
            return value
        return self.compute(lambda found: int(found == position), value._replace(position=None))

    def _note(self, operation: Operation) -> None:
        self.operations.append(operation)
        if len(self.operations) > MAX_OPERATIONS:
            raise ModelError(f"the steps come to more than {MAX_OPERATIONS} operations")

    def prune(self, results: Iterable[Value]) -> tuple[list[Operation], list[int]]:
        """Give the operations and the raw columns that the results and the filters need."""
        needed, kept = {value.slot for value in results}, []
        for operation in reversed(self.operations):
            if operation.output is None or operation.output in needed:
                needed.update(operation.inputs)
                kept.append(operation)
        return kept[::-1], [slot for slot in range(len(self.raw)) if slot in needed]
