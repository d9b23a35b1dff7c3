"""Steps between states, their positions and one-hot columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from ndserve.core.errors import ModelError, listed
from ndserve.processing.datavec.plan import MAX_COLUMNS, Field, Plan, Value
from ndserve.processing.datavec.saved import SavedObject
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.writables import refuse_cell, to_int, to_text

_ZERO_OR_ONE = ColumnType("Integer", 0, 1)


def _look_up(plan: Plan, value: Value, table: Mapping[Any, Any], expected: str = "") -> Value:
    expected = expected or f"one of {listed(table)}"

    def find(cell: Any) -> Any:
        try:
            return table[cell]
        except KeyError:
            raise refuse_cell(cell, expected) from None

    plan.suggest(value, table)
    return plan.compute(find, value)


def _find_position(plan: Plan, field: Field) -> Value:
    positions = {state: position for position, state in enumerate(field.type.states)}
    return _look_up(plan, plan.convert(field.value, to_text), positions)


def _expand_one_hot(
    plan: Plan, field: Field, found: Value, states: Sequence[str], classes: Sequence[str] = ()
) -> None:
    name, origin, classes = field.name, field.origin, classes or states
    fields = [
        Field(f"{name}[{state}]", _ZERO_OR_ONE, found._replace(position=n), origin, (classes[n],))
        for n, state in enumerate(states)
    ]
    plan.expand(field, fields)


def index_states(plan: Plan, step: SavedObject) -> None:
    field = plan.find(step.get("columnName", str), "Categorical")
    states, found = field.type.states, _find_position(plan, field)
    kind = ColumnType("Integer", 0, len(states) - 1)
    plan.expand(field, [Field(field.name, kind, found, field.origin, states)])


def encode_states(plan: Plan, step: SavedObject) -> None:
    field = plan.find(step.get("columnName", str), "Categorical")
    _expand_one_hot(plan, field, _find_position(plan, field), field.type.states)


def encode_integers(plan: Plan, step: SavedObject) -> None:
    field = plan.find(step.get("columnName", str), "Integer")
    low, high = (step.get_number(key, "Integer") for key in ("minValue", "maxValue"))
    if high - low >= MAX_COLUMNS:
        raise ModelError(f"there are more than {MAX_COLUMNS} columns")
    positions = {number: number - low for number in range(low, high + 1)}
    found = _look_up(plan, plan.convert(field.value, to_int), positions, f"from {low} to {high}")
    # An index of states that is made one-hot still stands for them.
    states = field.classes if len(field.classes) == high + 1 and low == 0 else ()
    _expand_one_hot(plan, field, found, [str(number) for number in positions], states)


def name_integers(plan: Plan, step: SavedObject) -> None:
    field = plan.find(step.get("columnName", str))
    states = {to_int(key): state for key, state in step.get("map", dict[str, str]).items()}
    found = _look_up(plan, plan.convert(field.value, to_int), states)
    plan.change(field, found, ColumnType("Categorical", states=tuple(states.values())))


def declare_states(plan: Plan, step: SavedObject) -> None:
    field, states = plan.find(step.get("columnName", str)), step.get("stateNames", list[str])
    plan.suggest(field.value, states)
    plan.change(field, field.value, ColumnType("Categorical", states=tuple(states)))


STEPS = {
    "CategoricalToIntegerTransform": index_states,
    "CategoricalToOneHotTransform": encode_states,
    "IntegerToOneHotTransform": encode_integers,
    "IntegerToCategoricalTransform": name_integers,
    "StringToCategoricalTransform": declare_states,
}
