"""What a caller asks of `explain`."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndserve.core.errors import InputError, quoted, unknown

SALIENCY, INTEGRATED_GRADIENTS, GRAD_CAM = METHODS = "saliency", "integrated_gradients", "grad_cam"
DEFAULT_STEPS, FEWEST_STEPS, MOST_STEPS = 512, 4, 8192

_TAKEN_BY = {
    "layer": [GRAD_CAM],
    "baseline": [INTEGRATED_GRADIENTS, SALIENCY],
    "steps": [INTEGRATED_GRADIENTS],
}
_BY_LETTERS = {method.replace("_", ""): method for method in METHODS}


@dataclass
class ExplainOptions:
    """An option that the method would ignore is refused."""

    method: str = INTEGRATED_GRADIENTS
    target: Any = None
    output: str | None = None
    layer: str | None = None
    baseline: Any = None
    steps: int | None = None
    threshold: float | None = None
    iou: float | None = None

    def __post_init__(self) -> None:
        # "Grad-CAM" and "gradcam" are as common as our own spelling.
        letters = re.sub("[-_ ]", "", str(self.method).lower())
        if letters not in _BY_LETTERS:
            raise InputError(unknown("method", str(self.method), METHODS))
        self.method = _BY_LETTERS[letters]
        for option, methods in _TAKEN_BY.items():
            if getattr(self, option) is not None and self.method not in methods:
                raise InputError(f"{option} is for {' and '.join(methods)}, not for {self.method}")
        for option in ("output", "layer"):
            if not isinstance(name := getattr(self, option), str | None):
                raise InputError(f"{option} is {quoted(name)}; expected a name")
        is_whole = isinstance(self.steps, int | np.integer)
        if not (self.steps is None or (is_whole and FEWEST_STEPS <= self.steps <= MOST_STEPS)):
            raise InputError(
                f"steps is {quoted(self.steps)}; expected {FEWEST_STEPS} to {MOST_STEPS}"
            )
        self.target = _format_target(self.target)


def _format_target(target: Any) -> str | None:
    """Write it as a query carries it. A number is always an index, while text may be a label."""
    if target is None or isinstance(target, str):
        return target
    numbers = target if isinstance(target, tuple | list) else [target]
    if not (numbers and all(isinstance(number, int | np.integer) for number in numbers)):
        raise InputError(f"target is {quoted(target)}; expected a label, an index or 'box:K'")
    return "index:" + ",".join(str(int(number)) for number in numbers)
