"""What a model answers, in process or through the client, which must not load a runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

import numpy as np

from ndserve.core.source import Array

_T = TypeVar("_T")

# A file of outputs tells under these names which texts were cut, and which rows a filter dropped.
TRUNCATED, FILTERED = "truncated", "filtered"


class Prediction(dict[str, Array]):
    """A dict of output arrays by name, each with the batch axis first.

    Attributes:
        state: If state was sent, what to send with the next part of the sequence.
        truncated: The rows whose texts were cut to the model's length, from 0.
        filtered: The rows that the model's DataVec process dropped, from 0. Their outputs are NaN.
    """

    state: dict[str, Any] | None = None
    truncated: Sequence[int] = ()
    filtered: Sequence[int] = ()


class Embeddings(np.ndarray[Any, Any]):
    """A float32 array of shape `[N, D]`, with a vector for each text.

    Attributes:
        truncated: The rows whose texts were cut to the model's length, from 0.
    """

    truncated: Sequence[int] = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array or a number."""
        return array[()] if return_scalar else array

    def __reduce__(self) -> tuple[Any, ...]:
        """NumPy's own pickle would lose the attribute."""
        return np.ndarray.view, (np.asarray(self), Embeddings), self.truncated

    def __setstate__(self, truncated: Any) -> None:
        self.truncated = truncated


class Results(list[_T]):
    """A list of a task's results.

    Attributes:
        truncated: The rows whose texts were cut to the model's length, from 0.
        filtered: The rows that the model's DataVec process dropped, from 0. They have no classes.
    """

    truncated: Sequence[int] = ()
    filtered: Sequence[int] = ()


class Explanation(dict[str, Array]):
    """A dict of attributions by input name, each in its input's shape.

    Attributes:
        method: The method that made them.
        targets: For each row, a dict of "output", "index" and "value", and where they are known
            "label", "rank" and "box".
        score: Whether the "output" itself was explained, or a probability's "log_odds".
        shares: For each sequence input, `[N, T]`: each step's part of its row's attribution.
        layer: The layer that Grad-CAM used.
        completeness: From integrated gradients, a dict of "change", "sum", "error" and "steps"
            for each row.
        truncated: The rows whose texts were cut to the model's length, from 0.
    """

    method: str
    targets: list[dict[str, Any]]
    score: str = "output"
    shares: dict[str, Array]
    layer: str | None = None
    completeness: list[dict[str, Any]] | None = None
    truncated: Sequence[int] = ()

    def summarize(self) -> dict[str, Any]:
        """All but the arrays."""
        names = "method", "targets", "score", "layer", "completeness"
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Classification:
    """One of a row's best classes.

    Attributes:
        label: The name of the class, or its number as text.
        class_index: The number of the class, from 0.
        score: A probability where the output's activation is known, or else the raw value.
    """

    label: str
    class_index: int
    score: float


@dataclass(frozen=True)
class Relevance:
    """How well one document answers a query.

    Attributes:
        index: The document's place in the request, from 0.
        relevance_score: From 0 to 1, the sigmoid of the model's logit.
    """

    index: int
    relevance_score: float


@dataclass(frozen=True)
class Detection:
    """One box that a detector found.

    Attributes:
        label: The name of its class, or the class's number as text.
        class_index: The number of its class, from 0.
        confidence: The score that its library gives it, which a threshold is compared with.
        probability: The class's own probability, or the confidence if there is only one score.
        box: `(x1, y1, x2, y2)` in the pixels of the picture.
    """

    label: str
    class_index: int
    confidence: float
    probability: float
    box: tuple[float, float, float, float]


def describe_class(found: Classification) -> dict[str, Any]:
    """Give the form that it has in an answer."""
    return {"label": found.label, "class": found.class_index, "score": found.score}


def describe_detection(detection: Detection) -> dict[str, Any]:
    """Give the form that it has in an answer."""
    return {
        "label": detection.label,
        "class": detection.class_index,
        "confidence": detection.confidence,
        "probability": detection.probability,
        "box": detection.box,
    }


class Thumbnail(TypedDict):
    """A picture's own size, and a data URL of it, which is reduced if the picture is large."""

    width: int
    height: int
    url: str
