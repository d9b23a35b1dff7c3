"""What a model answers, in process or through the client, which must not load a runtime."""

from dataclasses import dataclass
from typing import Any

from ndserve.core.source import Array


class Prediction(dict[str, Array]):
    """Outputs by name. Where state was sent, `state` continues the sequence."""

    state: dict[str, Any] | None = None


class Explanation(dict[str, Array]):
    """Attributions by input, each in its input's shape, and what they are attributions of."""

    method: str
    # For each row: "output", "index" and "value", and where known "label", "rank" and "box".
    targets: list[dict[str, Any]]
    # Whether they are of the "output" itself, or of a probability's "log_odds".
    score: str = "output"
    # For each sequence, [N, T]: each step's part of its row's absolute attribution.
    shares: dict[str, Array]
    # Of Grad-CAM.
    layer: str | None = None
    # Of integrated gradients, for each row: "change", "sum", "error" and "steps".
    completeness: list[dict[str, Any]] | None = None

    def summary(self) -> dict[str, Any]:
        """All but the arrays."""
        names = "method", "targets", "score", "layer", "completeness"
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Classification:
    label: str
    class_index: int
    score: float
