"""The best classes of a classifier's rows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ndserve.core.card import FREE, Card, Shape, TensorSpec
from ndserve.core.errors import InputError, TooLarge, format_toml_key, quoted
from ndserve.core.results import Classification
from ndserve.core.source import Array
from ndserve.core.steps import STEPS, Step
from ndserve.core.table import STRING

# Each becomes text or an object, at a hundred times the size of its score.
_MOST_CLASSES = 500_000
# A quantized or approximate sigmoid can pass its bounds by this much.
_ROUNDING = 0.01


class Ranking(NamedTuple):
    """Each has the shape [rows, best classes]. Arrays spare a long table an object for each."""

    labels: Array
    classes: Array
    scores: Array

    def name_rows(self) -> list[list[Classification]]:
        return [list(map(Classification, *row)) for row in self._split_rows()]

    def describe_rows(self) -> Iterator[list[dict[str, Any]]]:
        """Give the form that they have in a server's answer."""
        for row in self._split_rows():
            yield [{"label": a, "class": b, "score": c} for a, b, c in zip(*row, strict=True)]

    def _split_rows(self) -> Iterator[tuple[list[Any], ...]]:
        return zip(*(part.tolist() for part in self), strict=True)


class Sigmoid(Step, name="sigmoid"):
    independent_rows = True

    def apply(self, value: Array) -> Any:
        with np.errstate(all="ignore"):
            return 1 / (1 + np.exp(-_to_floats(value)))


class Softmax(Step, name="softmax"):
    """It works along axis 1, where the classes are."""

    independent_rows = True

    def apply(self, value: Array) -> Any:
        with np.errstate(all="ignore"):
            axis = min(1, value.ndim - 1)
            odds = np.exp(_to_floats(value) - value.max(axis, keepdims=True))
            return odds / odds.sum(axis, keepdims=True)


def _to_floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def check_class_count(total: int) -> None:
    if total > _MOST_CLASSES:
        raise TooLarge(f"the answer would name {total} classes; the limit is {_MOST_CLASSES}")


def rank_classes(rows: Array, count: int) -> Array:
    """Give for each row the indices of its highest values. Ties keep their order; NaN is last."""
    check_class_count(len(rows) * min(count, rows.shape[1]))
    descending = -rows if rows.dtype.kind == "f" else ~rows
    return np.argsort(descending, axis=1, kind="stable")[:, :count]


def has_classes(name: str, shape: Shape, card: Card) -> bool:
    """Tell whether an output or a layer of this shape has one score for each class in a row."""
    labels, width = len(card.get_labels(name)), math.prod(shape[1:])
    if len(shape) < 2 or not shape[0] or min(shape[1:]) < 1 or width != max(shape[1:]):
        return False
    if (width, labels) == (1, 2) and name not in card.activations:
        return False
    # In a sequence the long axis may be time, so the labels have to vouch for it.
    return len(shape) != 3 or (width == labels and labels > 2)


def is_classifier(spec: TensorSpec, card: Card) -> bool:
    """A regression has the same shape, so labels or an activation have to say that it is one."""
    if spec.dtype == STRING or _get_ranking_refusal(card):
        return False
    width = math.prod(spec.shape[1:])
    # A graph's own last sigmoid may only bound a regression's values.
    is_activated = spec.name in card.activations and spec.made_by != "sigmoid"
    if is_activated and spec.shape[1:] == (FREE,):
        return True
    is_labelled = len(card.labels or ()) == max(width, 2)
    is_vouched_for = is_labelled or (is_activated and (width > 1 or len(card.labels or ()) == 1))
    return is_vouched_for and has_classes(spec.name, spec.shape, card)


def require_ranking(card: Card) -> None:
    if refusal := _get_ranking_refusal(card):
        raise InputError(refusal)


def _get_ranking_refusal(card: Card) -> str | None:
    """An SVM's highest margin, for one, need not be that of its class."""
    return None if card.activations else card.refusals.get("top")


def name_best_classes(
    outputs: Mapping[str, Array], count: int, card: Card
) -> dict[str, list[list[dict[str, Any]]]]:
    """Name the best classes as a server's answer does. A filtered row has none."""
    rankings = rank_outputs(outputs, count, card)
    found = {name: list(ranking.describe_rows()) for name, ranking in rankings.items()}
    for rows in found.values():
        for row in getattr(outputs, "filtered", ()):
            rows[row] = []
    return found


def rank_outputs(outputs: Mapping[str, Array], count: int, card: Card) -> dict[str, Ranking]:
    """Find the best classes in each row of each output that has classes."""
    require_ranking(card)
    found = {
        name: rank_rows(name, array, count, card)
        for name, array in outputs.items()
        if has_classes(name, array.shape, card) and array.dtype != object
    }
    if found:
        return found
    for name, array in outputs.items():
        if array.shape[1:] == (1,) and len(card.get_labels(name)) == 2:
            raise ask_for_activation(name)
    if card.text and (refusal := card.refusals.get("classify")):
        raise InputError(refusal)
    shapes = ", ".join(str(list(array.shape)) for array in outputs.values())
    raise InputError(f"top needs an output of shape [rows, classes]; got {shapes[:200]}")


def compute_scores(name: str, rows: Array, card: Card) -> Array:
    """Give [rows, classes]: probabilities if the activation is known, or else the raw values."""
    activation = card.activations.get(name)
    is_lone = rows.shape[1] == 1
    if activation in ("sigmoid", "softmax"):
        if is_lone and activation == "softmax":
            raise InputError(
                f'the output {quoted(name)} has one value, so its activation cannot be "softmax"'
            )
        rows = STEPS[activation]().apply(rows.astype(np.float64))
    if not (activation and is_lone and len(card.get_labels(name)) == 2):
        return rows
    if (outside := rows[(rows < -_ROUNDING) | (rows > 1 + _ROUNDING)]).size:
        raise InputError(
            f"the output {quoted(name)} is {outside[0]:g}, which is no probability; "
            'if it is a logit, set its activation to "sigmoid" in model.toml'
        )
    # One unit gives the probability of the second class.
    return np.hstack([1.0 - rows, rows])


def ask_for_activation(name: str) -> InputError:
    return InputError(
        f"the output {quoted(name)} has one value for two labels, and nothing says that it is a "
        f"probability. Add to model.toml:\n[outputs.{format_toml_key(name)}]\n"
        'activation = <"sigmoid" for a logit, or "none" for a probability>'
    )


def rank_rows(name: str, output: Array, count: int, card: Card) -> Ranking:
    """Find the best classes in each row of an output that `has_classes`."""
    rows = compute_scores(name, output.reshape(len(output), -1), card)
    classes, labels = rank_classes(rows, count), card.get_labels(name)
    scores = np.take_along_axis(rows, classes, 1).astype(np.float64)
    get_name = labels.__getitem__ if len(labels) == rows.shape[1] else str
    names = np.array(list(map(get_name, classes.ravel().tolist())), object).reshape(classes.shape)
    is_nan = np.isnan(scores)
    names[is_nan], classes[is_nan] = "", -1
    return Ranking(names, classes, scores)
