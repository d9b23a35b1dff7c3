"""Which column of a process is the label, since DataVec does not mark it."""

from collections.abc import Sequence
from typing import NamedTuple

from ndserve.core.errors import ModelError, listed, quoted, unknown
from ndserve.processing.datavec.plan import Field, Plan


class Label(NamedTuple):
    name: str | None = None
    # These are the origins of its columns, and of raw ones that serve only to compute it.
    origins: frozenset[int] = frozenset()
    classes: tuple[str, ...] | None = None


def find_label(
    plan: Plan, width: int | None, name: str | None, classes: Sequence[str] | None
) -> Label:
    if name is not None:
        return _follow(plan, name, _find_origin(plan, name))
    if len(plan.fields) == width:
        return Label()
    found = [x for x in plan.categorical.values() if classes and x.type.states == tuple(classes)]
    # A copy of the label that the process removes again is no second candidate.
    kept = [x for x in found if any(field.origin == x.origin for field in plan.fields)]
    if len(found := kept or found) == 1:
        origin = found[0].origin
        return _follow(
            plan, plan.raw[origin][0] if origin < len(plan.raw) else found[0].name, origin
        )
    given = f"it gives {len(plan.fields)} columns ({listed(plan.names, 50)})"
    if width is not None and len(plan.fields) < width:
        raise ModelError(f"{given}, but the network takes {width}")
    taken = "" if width is None else f" and the network takes {width}"
    raise ModelError(
        f"{given}{taken}, and DataVec does not record which is the label. Add to model.toml:\n"
        "[table]\nlabel = <its name, in quotes>"
    )


def _find_origin(plan: Plan, name: str) -> int:
    raw = [column for column, _ in plan.raw]
    if name in raw:
        return raw.index(name)
    for field in (*plan.fields, *plan.categorical.values()):
        if field.name == name:
            return field.origin
    raise ModelError(f"[table] label: {unknown('column', name, dict.fromkeys(raw + plan.names))}")


def _follow(plan: Plan, name: str, origin: int) -> Label:
    fields = [field for field in plan.fields if field.origin == origin]
    if not fields:
        # The process may have made its label from this column, and then removed it.
        fields = [field for field in plan.fields if field.value.sources == (origin,)]
        if len({field.origin for field in fields}) > 1:
            names = listed(field.name for field in fields)
            raise ModelError(f"the columns {names} all depend on the label {quoted(name)}")
    origins = {origin, *(field.origin for field in fields)}
    if origin >= len(plan.raw):
        read = {x for field in plan.fields if field.origin != origin for x in field.value.sources}
        origins |= {x for field in fields for x in field.value.sources} - read
    if not fields and origin in plan.categorical:
        fields = [plan.categorical[origin]]
    return Label(name, frozenset(origins), _list_classes(fields))


def _list_classes(fields: list[Field]) -> tuple[str, ...] | None:
    if len(fields) == 1 and (states := fields[0].type.states):
        if not all(state.isdecimal() for state in states):
            return states
        # The iterator reads a label that is still text as the number of its class.
        numbers = tuple(map(str, range(len(states))))
        return numbers if set(states) == set(numbers) else None
    classes = tuple(name for field in fields for name in field.classes)
    return classes if len(classes) > 1 and all(field.classes for field in fields) else None
