"""Finds the element of each row of an output that is to be explained."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndserve.core.card import Card, Shape, YoloSpec
from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.limits import Limits
from ndserve.core.source import Array
from ndserve.processing.boxes import yolo_v2
from ndserve.processing.classes import class_scores, not_a_probability
from ndserve.processing.pictures.preparation import Frame

_INDEX = re.compile(r"(?:index:)?\s*(\d{1,18}(?:\s*,\s*\d{1,18})*)", re.ASCII)
_BOX = re.compile(r"box:\s*(\d{1,18})", re.ASCII)
# Among the fields of a box.
_SIZES, _CONFIDENCE = slice(2, 4), 4


@dataclass(frozen=True)
class Target:
    # In one row of the output.
    index: Shape
    # What the answer tells of it, beside that.
    details: Mapping[str, Any]
    # -1 for the first class of a lone sigmoid unit, whose probability is 1 - p.
    sign: int = 1


def default_output(card: Card, target: str | None) -> str:
    """The detector's, or the one that a label belongs to, or else the first."""
    outputs, labels = card.signature.outputs, card.labels or ()
    if card.yolo:
        return card.yolo.output
    labelled = (x for x in outputs if target in labels and len(labels) in x.shape[1:])
    floats = (x for x in outputs if np.dtype(x.dtype).kind == "f")
    return next(labelled, next(floats, outputs[0])).name


def names_box(target: str | None, labels: Sequence[str]) -> bool:
    """For a detector, anything but an index does."""
    return target is None or target in labels or not _INDEX.fullmatch(target)


def elements(
    rows: Array,
    target: str | None,
    labels: Sequence[str],
    time_axis: int | None,
    last_steps: Sequence[int | None],
) -> list[Target]:
    """Of a sequence, a class is taken at the row's last step."""
    wanted = _wanted(target, labels)
    shape = rows.shape[1:]
    # An axis of a row from here on.
    axes = [axis for axis in range(len(shape)) if axis + 1 != time_axis]
    class_axis = next((axis for axis in axes if shape[axis] == len(labels)), None)
    if target in labels and class_axis is None:
        raise InputError(f"an output of shape {list(rows.shape)} has no axis for the labels")

    def chosen(row: Array, step: int | None) -> Target:
        if wanted is not None and len(wanted) > 1:
            index = _checked(wanted, shape)
        else:
            pinned = {} if time_axis is None or step is None else {time_axis - 1: step}
            if wanted is not None and target in labels and class_axis is not None:
                index = _best(row, pinned | {class_axis: wanted[0]}, None)
            else:
                index = _best(row, pinned, wanted)
        named = {} if class_axis is None else {"label": labels[index[class_axis]]}
        return Target(index, {"value": float(row[index]), **named})

    return [chosen(row, step) for row, step in zip(rows, last_steps, strict=True)]


def two_classes(name: str, rows: Array, target: str | None, card: Card) -> list[Target]:
    """Of an output whose one value decides between two labels."""
    labels = card.labels or ()
    wanted = _wanted(target, labels)
    if name not in card.activations:
        if target in labels:
            raise not_a_probability(name)
        return elements(rows, target, (), None, [None] * len(rows))
    found = []
    for scores in class_scores(name, rows.reshape(-1, 1), card):
        [number] = _checked(wanted or (int(scores.argmax()),), (2,))
        details = {"value": float(scores[number]), "label": labels[number]}
        found.append(Target((0,) * (rows.ndim - 1), details, 1 if number else -1))
    return found


def boxes(
    output: Array,
    spec: YoloSpec,
    frames: Sequence[Frame],
    labels: Sequence[str],
    question: ExplainOptions,
    limits: Limits,
) -> list[Target]:
    """The confidence of a box, counted as `detect` lists them."""
    target = question.target
    numbered = None if target in labels else _BOX.fullmatch(target or "box:0")
    if not numbered and target not in labels:
        raise InputError(f"{unknown('label', target, labels)}; or box:K, or an index")
    found = yolo_v2.decode_placed(
        output, spec, frames, labels, question.threshold, question.iou, limits
    )
    fields = output.shape[-1 if spec.channels_last else 1] // len(spec.priors)
    targets = []
    for image, placed in enumerate(found):
        ranks = [k for k, (box, _) in enumerate(placed) if box.label == target]
        rank = int(numbered[1]) if numbered else next(iter(ranks), len(placed))
        if rank >= len(placed):
            seen = listed(box.label for box, _ in placed)
            raise InputError(
                f"there is no {quoted(target or 'box')} in image {image}: at "
                f"threshold={question.threshold} its boxes are {seen}; lower the threshold for more"
            )
        box, (column, row, prior) = placed[rank]
        channel = prior * fields + _CONFIDENCE
        index = (row, column, channel) if spec.channels_last else (channel, row, column)
        value = float(output[image][index])
        details = {"value": value, "label": box.label, "rank": rank, "box": list(box.box)}
        targets.append(Target(index, details))
    return targets


def holds_box_size(epsilon: Array, spec: YoloSpec) -> bool:
    """Whether a target is a width or a height, the two fields that are not probabilities."""
    cells = epsilon if spec.channels_last else np.moveaxis(epsilon, 1, -1)
    return bool(cells.reshape(*cells.shape[:-1], len(spec.priors), -1)[..., _SIZES].any())


def _wanted(target: str | None, labels: Sequence[str]) -> Shape | None:
    if target is None:
        return None
    if target in labels:
        return (labels.index(target),)
    if numbers := _INDEX.fullmatch(target):
        return tuple(map(int, numbers[1].split(",")))
    if target.startswith("box:"):
        raise InputError(f"target is {quoted(target)}, but this is not a YOLO detector's output")
    if labels and not target.startswith("index:"):
        raise InputError(f"{unknown('label', target, labels)}; or an index")
    raise InputError(f"target is {quoted(target)}; expected an index such as 3, or 3,0,7")


def _best(row: Array, pinned: Mapping[int, int], wanted: Shape | None) -> Shape:
    """Along the axes that are not pinned: the highest element, or the one that `wanted` counts."""
    cuts = {axis: slice(at, at + 1) for axis, at in pinned.items()}
    part = row[tuple(cuts.get(axis, slice(None)) for axis in range(row.ndim))]
    [flat] = [int(part.argmax())] if wanted is None else _checked(wanted, (part.size,))
    return tuple(pinned.get(i, int(n)) for i, n in enumerate(np.unravel_index(flat, part.shape)))


def _checked(index: Shape, shape: Shape) -> Shape:
    if len(index) != len(shape) or any(n >= size for n, size in zip(index, shape, strict=True)):
        highest = ",".join(str(size - 1) for size in shape)
        raise InputError(
            f"the target's index is {quoted(','.join(map(str, index)))}; the last is {highest}"
        )
    return index
