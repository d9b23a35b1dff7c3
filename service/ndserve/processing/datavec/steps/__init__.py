"""DataVec's transforms and filters by class name. Each is a function that edits a `Plan`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.plan import Plan
from ndserve.processing.datavec.saved import SavedObject, read_object
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.steps import categories, columns, conditional, numbers, texts, times
from ndserve.processing.datavec.writables import CellError

STEPS: dict[str, Callable[[Plan, SavedObject], None]] = {
    **columns.STEPS,
    **categories.STEPS,
    **numbers.STEPS,
    **texts.STEPS,
    **times.STEPS,
    **conditional.STEPS,
}
# Every step looks through the columns, so this bounds the time that loading takes.
_MAX_STEPS_BY_COLUMNS = 50_000_000
_ROW_JOINS = (
    "convertToSequence convertFromSequence sequenceSplit reducer calculateSortedRank".split()
)


def plan_steps(
    raw: Sequence[tuple[str, ColumnType]], actions: list[dict[str, Any]], label: Iterable[int] = ()
) -> Plan:
    plan = Plan(raw, label)
    for number, action in enumerate(actions, 1):
        step = _read_step(action, number)
        if len(actions) * len(plan.fields) > _MAX_STEPS_BY_COLUMNS:
            raise ModelError(f"{len(actions)} steps on {len(plan.fields)} columns are too many")
        try:
            STEPS[step.kind](plan, step)
        except KeyError as error:
            raise ModelError(f"step {number}, {step.kind}: {error} is not supported") from None
        except (ModelError, CellError, ValueError, RecursionError) as error:
            raise ModelError(f"step {number}, {step.kind}: {error}") from None
    return plan


def _read_step(action: dict[str, Any], number: int) -> SavedObject:
    for key in _ROW_JOINS:
        if action.get(key) is not None:
            raise ModelError(f"step {number}, {key}, joins rows, so it cannot run on one row")
    tree = action.get("transform") or action.get("filter")
    if not isinstance(tree, dict):
        raise ModelError(f"step {number} is neither a transform nor a filter: {quoted(action)}")
    step = read_object(tree)
    if step.kind.startswith("Sequence") or step.kind.startswith("ReduceSequence"):
        raise ModelError(f"step {number}, {quoted(step.kind)}, joins rows, so it cannot run on one")
    if step.kind not in STEPS:
        raise ModelError(f"step {number}, {quoted(step.kind)}, is not supported")
    return step
