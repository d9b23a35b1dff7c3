"""What a model answers, in process or through the client, which must not load a runtime."""

from dataclasses import dataclass
from typing import Any

from ndserve.source import Array


class Prediction(dict[str, Array]):
    """Outputs by name. Where state was sent, `state` continues the sequence."""

    state: dict[str, Any] | None = None


@dataclass(frozen=True)
class Classification:
    label: str
    class_index: int
    score: float
