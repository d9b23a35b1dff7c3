"""The best classes of a classifier's rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, TooLarge, quoted, toml_key
from ndserve.core.source import Array

# Each becomes text or an object, at a hundred times the size of its score.
_MOST_CLASSES = 500_000
# A quantized or approximate sigmoid can pass its bounds by this much.
_ROUNDING = 0.01


def top_classes(rows: Array, count: int) -> Array:
    """For each row, the indices of its highest values. A tie goes to the first, and NaN is last."""
    if (total := len(rows) * min(count, rows.shape[1])) > _MOST_CLASSES:
        raise TooLarge(f"the answer would name {total} classes; the limit is {_MOST_CLASSES}")
    descending = -rows if rows.dtype.kind == "f" else ~rows
    return np.argsort(descending, axis=1, kind="stable")[:, :count]


def labels_of(name: str, card: Card) -> Sequence[str]:
    """An inner layer has none, however wide it is."""
    return card.labels or () if any(x.name == name for x in card.signature.outputs) else ()


def has_classes(name: str, array: Array, card: Card) -> bool:
    """Whether an output has one score for each class in each of its rows."""
    labels = len(labels_of(name, card))
    if array.ndim < 2 or not array.size or array[0].size != max(array.shape[1:]):
        return False
    if (array[0].size, labels) == (1, 2) and name not in card.activations:
        return False
    # In a sequence the long axis may be time, so the labels have to vouch for it.
    return array.ndim != 3 or (array[0].size == labels and labels > 2)


def labelled_classes(
    outputs: Mapping[str, Array], count: int, card: Card
) -> dict[str, list[list[dict[str, Any]]]]:
    """For each output that has classes, and for each of its rows, the best ones."""
    found = {
        name: _labelled(
            class_scores(name, array.reshape(len(array), -1), card), count, labels_of(name, card)
        )
        for name, array in outputs.items()
        if has_classes(name, array, card)
    }
    if found:
        return found
    for name, array in outputs.items():
        if array.shape[1:] == (1,) and len(labels_of(name, card)) == 2:
            raise not_a_probability(name)
    shapes = ", ".join(str(list(array.shape)) for array in outputs.values())
    raise InputError(f"top needs an output of shape [rows, classes]; got {shapes[:200]}")


def class_scores(name: str, rows: Array, card: Card) -> Array:
    """[rows, classes]: probabilities where the activation is known, and otherwise the values."""
    activation = card.activations.get(name)
    is_lone = rows.shape[1] == 1
    if activation in ("sigmoid", "softmax"):
        if is_lone and activation == "softmax":
            raise InputError(
                f'the output {quoted(name)} has one value, so its activation cannot be "softmax"'
            )
        logits = rows.astype(np.float64)
        with np.errstate(all="ignore"):
            if activation == "sigmoid":
                rows = 1 / (1 + np.exp(-logits))
            else:
                rows = np.exp(logits - logits.max(axis=1, keepdims=True))
                rows /= rows.sum(axis=1, keepdims=True)
    if not (activation and is_lone and len(labels_of(name, card)) == 2):
        return rows
    if (outside := rows[(rows < -_ROUNDING) | (rows > 1 + _ROUNDING)]).size:
        raise InputError(
            f"the output {quoted(name)} is {outside[0]:g}, which is no probability; "
            'if it is a logit, set its activation to "sigmoid" in model.toml'
        )
    # One unit gives the probability of the second class.
    return np.hstack([1.0 - rows, rows])


def not_a_probability(name: str) -> InputError:
    return InputError(
        f"the output {quoted(name)} has one value for two labels, and nothing says that it is a "
        f"probability. Add to model.toml:\n[outputs.{toml_key(name)}]\n"
        'activation = <"sigmoid" for a logit, or "none" for a probability>'
    )


def _labelled(rows: Array, count: int, labels: Sequence[str]) -> list[list[dict[str, Any]]]:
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
