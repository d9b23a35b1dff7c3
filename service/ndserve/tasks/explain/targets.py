"""Finds the element of each row of an output that is to be explained."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.results import Prediction
from ndserve.core.source import Array
from ndserve.processing.classes import ask_for_activation, compute_scores
from ndserve.tasks.detect import make_decoder
from ndserve.tasks.explain.context import ExplainContext, Runs
from ndserve.tasks.inputs import make_gradient_request

_INDEX = re.compile(r"(?:index:)?\s*(\d{1,18}(?:\s*,\s*\d{1,18})*)", re.ASCII)
_BOX = re.compile(r"box:\s*(\d{1,18})", re.ASCII)


class Selection(NamedTuple):
    # This has the output's shape. It holds each row's sign at its target, and 0 elsewhere.
    epsilon: Array
    prediction: Prediction
    independent_rows: bool


@dataclass(frozen=True)
class _Target:
    # The index counts within one row of the output.
    index: Shape
    # The answer gives these details beside the index.
    details: Mapping[str, Any]
    # The sign is -1 for the first class of a lone sigmoid unit, whose probability is 1 - p.
    sign: int = 1


def select_targets(context: ExplainContext, layers: Sequence[str] = ()) -> Runs[Selection]:
    """Make the first run, which also gives `layers`, and note each row's target in the result."""
    engine, output, request = context.engine, context.output, context.request
    if layers:
        request = make_gradient_request(engine, context.inputs, [*request.outputs, *layers])
    prediction = yield request
    y = prediction[output]
    independent_rows = engine.can_batch(request.variant) and y.shape[:1] == (request.rows,)
    # A graph from one vector to another has no batch axis.
    has_rows = independent_rows or any(x.ndim > 1 for x in request.feeds.values())
    rows = y if y.ndim > 1 or (has_rows and y.shape == (request.rows,)) else y[None]
    targets = _choose_targets(context, rows, prediction)
    context.result.targets = [{"output": output, "index": [*x.index], **x.details} for x in targets]
    epsilon = np.zeros(rows.shape, np.float64 if y.dtype == np.float64 else np.float32)
    for row, target in enumerate(targets):
        epsilon[(row, *target.index)] = target.sign
    return Selection(epsilon.reshape(y.shape), prediction, independent_rows)


def _choose_targets(context: ExplainContext, rows: Array, prediction: Prediction) -> list[_Target]:
    output, target = context.output, context.options.target
    if rows.dtype.kind != "f":
        raise InputError(f"{quoted(output)} does not hold floats, so it has no gradient")
    if not rows.size or np.isnan(rows).any():
        found = "holds NaN" if rows.size else "is empty"
        raise InputError(f"{quoted(output)} {found} for this input, so it has no explanation")
    labels = context.card.get_labels(output)
    if context.decoder:
        # For a detector, any target but an index names a box.
        if target is None or target in labels or not _INDEX.fullmatch(target):
            return _choose_boxes(context, prediction, labels)
        labels = ()
    if rows[0].size == 1 and len(labels) == 2:
        return _choose_binary_classes(context, rows, labels)
    last_steps = context.facts.find_last_steps(output, rows.shape, context.request.feeds)
    return _choose_elements(rows, target, labels, context.facts.time_axes.get(output), last_steps)


def _choose_elements(
    rows: Array,
    target: str | None,
    labels: Sequence[str],
    time_axis: int | None,
    last_steps: Sequence[int | None],
) -> list[_Target]:
    """In a sequence, a class is taken at the row's last step."""
    wanted = _parse_index(target, labels)
    shape = rows.shape[1:]
    # From here on, axes are counted within a row.
    axes = [axis for axis in range(len(shape)) if axis + 1 != time_axis]
    class_axis = next((axis for axis in axes if shape[axis] == len(labels)), None)
    if target in labels and class_axis is None:
        raise InputError(f"an output of shape {list(rows.shape)} has no axis for the labels")

    def choose(row: Array, step: int | None) -> _Target:
        if wanted is not None and len(wanted) > 1:
            index = _check_index(wanted, shape)
        else:
            pinned = {} if time_axis is None or step is None else {time_axis - 1: step}
            if wanted is not None and target in labels and class_axis is not None:
                index = _find_element(row, pinned | {class_axis: wanted[0]}, None)
            else:
                index = _find_element(row, pinned, wanted)
        named = {} if class_axis is None else {"label": labels[index[class_axis]]}
        return _Target(index, {"value": float(row[index]), **named})

    return [choose(row, step) for row, step in zip(rows, last_steps, strict=True)]


def _choose_binary_classes(
    context: ExplainContext, rows: Array, labels: Sequence[str]
) -> list[_Target]:
    """The output has one value, which decides between two labels."""
    card, output, target = context.card, context.output, context.options.target
    wanted = _parse_index(target, labels)
    if output not in card.activations:
        if target in labels:
            raise ask_for_activation(output)
        return _choose_elements(rows, target, (), None, [None] * len(rows))
    found = []
    for scores in compute_scores(output, rows.reshape(-1, 1), card):
        [number] = _check_index(wanted or (int(scores.argmax()),), (2,))
        details = {"value": float(scores[number]), "label": labels[number]}
        found.append(_Target((0,) * (rows.ndim - 1), details, 1 if number else -1))
    return found


def _choose_boxes(
    context: ExplainContext, prediction: Prediction, labels: Sequence[str]
) -> list[_Target]:
    """The target is the score of a box, and boxes are counted as `detect` lists them."""
    options, target = context.options, context.options.target
    decoder, frames = make_decoder(context.engine, options.threshold, options.iou), context.frames
    numbered = None if target in labels else _BOX.fullmatch(target or "box:0")
    if not numbered and target not in labels:
        raise InputError(f"{unknown('label', target, labels)}; or box:K, or an index")
    targets = []
    for image, boxes in enumerate(decoder.decode(prediction, frames)):
        seen = [box.label for box in boxes.values()]
        rank = int(numbered[1]) if numbered else seen.index(target) if target in seen else len(seen)
        if rank >= len(seen):
            raise InputError(
                f"there is no {quoted(target or 'box')} in image {image}: at threshold="
                f"{decoder.threshold} its boxes are {listed(seen)}; lower the threshold for more"
            )
        index, box = list(boxes.items())[rank]
        value = float(prediction[context.output][image][index])
        details = {"value": value, "label": box.label, "rank": rank, "box": list(box.box)}
        targets.append(_Target(index, details))
    return targets


def _parse_index(target: str | None, labels: Sequence[str]) -> Shape | None:
    if target is None:
        return None
    if target in labels:
        return (labels.index(target),)
    if numbers := _INDEX.fullmatch(target):
        return tuple(map(int, numbers[1].split(",")))
    if target.startswith("box:"):
        raise InputError(f"target is {quoted(target)}, but this is not a detector's output")
    if labels and not target.startswith("index:"):
        raise InputError(f"{unknown('label', target, labels)}; or an index")
    raise InputError(f"target is {quoted(target)}; expected an index such as 3, or 3,0,7")


def _find_element(row: Array, pinned: Mapping[int, int], wanted: Shape | None) -> Shape:
    """Along the axes that are not pinned, find the highest element, or the `wanted` one."""
    cuts = {axis: slice(at, at + 1) for axis, at in pinned.items()}
    part = row[tuple(cuts.get(axis, slice(None)) for axis in range(row.ndim))]
    [flat] = [int(part.argmax())] if wanted is None else _check_index(wanted, (part.size,))
    return tuple(pinned.get(i, int(n)) for i, n in enumerate(np.unravel_index(flat, part.shape)))


def _check_index(index: Shape, shape: Shape) -> Shape:
    if len(index) != len(shape) or any(n >= size for n, size in zip(index, shape, strict=True)):
        highest = ",".join(str(size - 1) for size in shape)
        raise InputError(
            f"the target's index is {quoted(','.join(map(str, index)))}; the last is {highest}"
        )
    return index
