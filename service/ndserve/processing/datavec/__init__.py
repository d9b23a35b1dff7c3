"""DataVec's TransformProcess, which turns a DL4J owner's raw rows into a network's features."""

from collections.abc import Sequence
from typing import Any

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.table import Process, SavedProcess
from ndserve.processing.datavec.label import Label, find_label
from ndserve.processing.datavec.plan import LABEL, Field, Plan
from ndserve.processing.datavec.process import DataVecProcess
from ndserve.processing.datavec.saved import parse_process
from ndserve.processing.datavec.schema import read_column
from ndserve.processing.datavec.steps import plan_steps
from ndserve.processing.datavec.writables import CellError, is_number

__all__ = ["read_process"]


def read_process(
    saved: SavedProcess, width: int | None, label: str | None, labels: Sequence[str] | None
) -> Process:
    """`width` is the number of the network's features, and `labels` are the model's classes."""
    try:
        process = parse_process(saved.json)
        raw = list(map(read_column, process.get_object("initialSchema").get_objects("columns")))
        actions = process.get("actionList", list[dict[str, Any]])
        # The label can be found only at the end, so the steps are planned again without it.
        plan = plan_steps(raw, actions)
        found = find_label(plan, width, label, labels)
        if found.origins:
            plan = plan_steps(raw, actions, found.origins)
        _check_features(plan, found, width)
        return DataVecProcess(plan, found)
    except (ModelError, CellError) as error:
        raise ModelError(f"the DataVec process {quoted(saved.name)} cannot run: {error}") from None


def _check_features(plan: Plan, label: Label, width: int | None) -> None:
    features = [field for field in plan.fields if field.origin not in label.origins]
    for field in features:
        if LABEL.slot in field.value.sources:
            raise ModelError(
                f"the feature {quoted(field.name)} depends on the label {quoted(label.name)}, "
                "which a caller does not send"
            )
        if not _is_numeric(plan, field):
            raise ModelError(
                f"its final column {quoted(field.name)} is {field.type.kind}, not a number. The "
                "process has to remove it or convert it, unless it is the label"
            )
    if width not in (None, len(features)):
        beside = "" if label.name is None else f" beside the label {quoted(label.name)}"
        raise ModelError(
            f"it gives {len(features)} columns{beside} ({listed(x.name for x in features)}), "
            f"but the network takes {width}"
        )


def _is_numeric(plan: Plan, field: Field) -> bool:
    """DL4J's iterator parses a text, so steps that edit one may well have left a number."""
    if field.type.kind == "Categorical":
        return all(map(is_number, field.type.states))
    return field.type.kind != "String" or field.value.slot >= len(plan.raw)
