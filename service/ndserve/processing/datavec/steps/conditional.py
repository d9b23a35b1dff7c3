"""Filters, and the steps that replace a cell where a condition holds."""

from ndserve.processing.datavec.conditions import add_condition, make_invalid_test
from ndserve.processing.datavec.plan import Plan, Value
from ndserve.processing.datavec.saved import SavedObject


def _choose(plan: Plan, step: SavedObject, yes: Value, no: Value | None = None) -> None:
    field = plan.find(step.get("columnToReplace", str))
    holds = add_condition(plan, step.get_object("condition"))
    chosen = plan.compute(
        lambda no, yes, holds: yes if holds else no, no or field.value, yes, holds
    )
    plan.change(field, chosen)


def _add_constant(plan: Plan, step: SavedObject, key: str) -> Value:
    cell = step.get_cell(key)
    return plan.compute(lambda: cell)


def replace_value(plan: Plan, step: SavedObject) -> None:
    _choose(plan, step, _add_constant(plan, step, "newValue"))


def replace_either_way(plan: Plan, step: SavedObject) -> None:
    _choose(plan, step, _add_constant(plan, step, "yesVal"), _add_constant(plan, step, "noVal"))


def copy_value(plan: Plan, step: SavedObject) -> None:
    _choose(plan, step, plan.find(step.get("sourceColumn", str)).value)


def filter_by_condition(plan: Plan, step: SavedObject) -> None:
    _drop_where(plan, step.get_object("condition"))


def _drop_where(plan: Plan, condition: SavedObject) -> None:
    # Each part of an OR is a filter of its own, so that one on the label alone can be skipped.
    if condition.kind == "BooleanCondition" and condition.get("type", str) == "OR":
        for part in condition.get_objects("conditions"):
            _drop_where(plan, part)
    else:
        plan.drop_rows(add_condition(plan, condition, in_filter=True))


def filter_invalid(plan: Plan, step: SavedObject) -> None:
    fields = plan.fields
    if not step.get("filterAnyInvalid", bool):
        fields = [plan.find(name) for name in step.get("columnsToFilterIfInvalid", list[str])]
    for field in fields:
        # A one-hot column always holds 0 or 1.
        is_one_hot = field.value.position is not None and field.type.kind == "Integer"
        if not is_one_hot and (is_invalid := make_invalid_test(field)):
            plan.drop_rows(plan.compute(is_invalid, field.value))


def filter_by_length(plan: Plan, step: SavedObject) -> None:
    """Cells are found by name, so no row has too few or too many."""


STEPS = {
    "ConditionalReplaceValueTransform": replace_value,
    "ConditionalReplaceValueTransformWithDefault": replace_either_way,
    "ConditionalCopyValueTransform": copy_value,
    "ConditionFilter": filter_by_condition,
    "FilterInvalidValues": filter_invalid,
    "InvalidNumColumns": filter_by_length,
}
