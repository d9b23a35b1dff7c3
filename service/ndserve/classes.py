"""The best classes of a classifier's rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ndserve.card import Card
from ndserve.errors import InputError, TooLarge
from ndserve.source import Array

# Each becomes text or an object, at a hundred times the size of its score.
_MOST_CLASSES = 500_000


def top_classes(rows: Array, count: int) -> Array:
    """For each row, the indices of its highest values. A tie goes to the first, and NaN is last."""
    if (total := len(rows) * min(count, rows.shape[1])) > _MOST_CLASSES:
        raise TooLarge(f"the answer would name {total} classes; the limit is {_MOST_CLASSES}")
    descending = -rows if rows.dtype.kind == "f" else ~rows
    return np.argsort(descending, axis=1, kind="stable")[:, :count]


def labels_of(name: str, card: Card) -> Sequence[str]:
    """An inner layer has none, however wide it is."""
    return card.labels or () if any(x.name == name for x in card.signature.outputs) else ()


def labelled_classes(
    outputs: Mapping[str, Array], count: int, card: Card
) -> dict[str, list[list[dict[str, Any]]]]:
    """For each output that has one score a class, and for each of its rows, the best classes."""
    found = {
        name: _labelled(array.reshape(len(array), -1), count, labels_of(name, card))
        for name, array in outputs.items()
        if _holds_classes(array, len(labels_of(name, card)))
    }
    if not found:
        shapes = ", ".join(str(list(array.shape)) for array in outputs.values())
        raise InputError(f"top needs an output of shape [rows, classes]; got {shapes[:200]}")
    return found


def _holds_classes(array: Array, labels: int) -> bool:
    if array.ndim < 2 or not array.size or array[0].size != max(array.shape[1:]):
        return False
    # In a sequence the long axis may be time, so the labels have to vouch for it.
    return array.ndim != 3 or (array[0].size == labels and labels > 2)


def _labelled(rows: Array, count: int, labels: Sequence[str]) -> list[list[dict[str, Any]]]:
    if (rows.shape[1], len(labels)) == (1, 2):
        # One sigmoid unit gives the probability of the second class.
        rows = np.hstack([1 - rows, rows])
    labels = labels if len(labels) == rows.shape[1] else ()
    indices = top_classes(rows, count)
    scores = np.take_along_axis(rows, indices, 1).astype(np.float64)
    return [
        [
            {"label": "", "class": -1, "score": score}
            if math.isnan(score)
            else {"label": labels[index] if labels else str(index), "class": index, "score": score}
            for index, score in zip(*row, strict=True)
        ]
        for row in zip(indices.tolist(), scores.tolist(), strict=True)
    ]
