"""Steps that remove, move, name and add whole columns."""

from dataclasses import replace

from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.processing.datavec.plan import Field, Plan
from ndserve.processing.datavec.saved import SavedObject
from ndserve.processing.datavec.schema import DTYPES, ColumnType


def _get_names(plan: Plan, step: SavedObject, key: str) -> list[str]:
    names, known = step.get(key, list[str]), set(plan.names)
    for name in names:
        if name not in known:
            raise ModelError(unknown("column", name, plan.names))
    return names


def remove(plan: Plan, step: SavedObject) -> None:
    names = set(_get_names(plan, step, "columnsToRemove"))
    plan.set_fields([field for field in plan.fields if field.name not in names])


def keep(plan: Plan, step: SavedObject) -> None:
    names = set(_get_names(plan, step, "columnsToKeep"))
    plan.set_fields([field for field in plan.fields if field.name in names])


def reorder(plan: Plan, step: SavedObject) -> None:
    order = _get_names(plan, step, "newOrder")
    ranks = {name: rank for rank, name in enumerate(order)}
    if sum(name in ranks for name in plan.names) != len(order):
        raise ModelError("a column's name is repeated")
    plan.set_fields(sorted(plan.fields, key=lambda field: ranks.get(field.name, len(order))))


def _pair_names(plan: Plan, step: SavedObject, old_key: str, new_key: str) -> list[tuple[str, str]]:
    old, new = _get_names(plan, step, old_key), step.get(new_key, list[str])
    if len(old) != len(new):
        raise ModelError(f"{old_key} and {new_key} differ in length")
    return list(zip(old, new, strict=True))


def rename(plan: Plan, step: SavedObject) -> None:
    names = dict(reversed(_pair_names(plan, step, "oldNames", "newNames")))
    plan.set_fields([replace(x, name=names[x.name]) if x.name in names else x for x in plan.fields])


def duplicate(plan: Plan, step: SavedObject) -> None:
    pairs = _pair_names(plan, step, "columnsToDuplicate", "newColumnNames")
    # DataVec hands out the new names in the schema's order, whichever source each is listed with.
    sources, new_names = dict(pairs), [new for _, new in reversed(pairs)]
    fields: list[Field] = []
    for field in plan.fields:
        fields.append(field)
        if field.name in sources:
            if not new_names:
                raise ModelError("a column's name is repeated")
            copy = plan.make_field(new_names.pop(), field.type, field.value)
            fields.append(replace(copy, classes=field.classes))
    plan.set_fields(fields)


def add_constant(plan: Plan, step: SavedObject) -> None:
    cell, kind = step.get_cell("fixedValue"), step.get("newColumnType", str)
    if kind not in DTYPES:
        raise ModelError(f"a column of the type {quoted(kind)} is not supported")
    plan.append(step.get("newColumnName", str), ColumnType(kind), plan.compute(lambda: cell))


STEPS = {
    "RemoveColumnsTransform": remove,
    "RemoveAllColumnsExceptForTransform": keep,
    "ReorderColumnsTransform": reorder,
    "RenameColumnsTransform": rename,
    "DuplicateColumnsTransform": duplicate,
    "AddConstantColumnTransform": add_constant,
}
