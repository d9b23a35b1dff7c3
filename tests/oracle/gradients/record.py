"""What DL4J says of one case's gradients: the contents of gradients.json."""

from __future__ import annotations

import re
import zlib

import msgspec
import numpy as np

from ..case import Case
from ..network import Arrays, saved_configuration

FILE = "gradients.json"
# Rounding then uses a twentieth of the tolerance, and the committed records stay small.
_LEVELS = 10_000
_MASKING_VALUE = re.compile(r'"maskingValue" *: *([-\d.E]+)')


class Gradient(msgspec.Struct):
    shape: list[int]
    #: The largest magnitude, or None if some value is not finite.
    scale: float | None
    levels: list[int]

    @classmethod
    def of(cls, array: np.ndarray) -> Gradient:
        scale = float(f"{np.abs(array).max():.6g}")
        if not np.isfinite(scale):
            return cls(list(array.shape), None, [])
        levels = np.rint(array.ravel().astype(float) / (scale or 1) * _LEVELS)
        return cls(list(array.shape), scale, levels.astype(int).tolist())

    @property
    def array(self) -> np.ndarray:
        if self.scale is None:
            return np.full(self.shape, np.nan)
        return np.reshape(self.levels, self.shape) * (self.scale / _LEVELS)


class Pass(msgspec.Struct):
    """One run, with masks or without. Both tables go by input or `layer/parameter`."""

    masked: bool
    batch_statistics: bool
    #: From DL4J's backward pass.
    gradients: dict[str, Gradient] = {}
    #: From its forward pass: the central difference of sum(epsilon * output) along `direction`.
    slopes: dict[str, float | None] = {}
    #: DL4J's message, under "gradients" or "slopes", where it could not give them.
    rejected: dict[str, str] = {}

    def epsilons(self, case: Case) -> Arrays:
        outputs = case.group("masked_output" if self.masked else "output")
        return {name: _drawn(case, f"epsilon/{name}", y.shape) for name, y in outputs.items()}


def direction(case: Case, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Values that a MaskZeroLayer takes for padding stay, since the output jumps if they move."""
    drawn = _drawn(case, name, shape)
    if name in case.description.inputs and "MaskZeroLayer" in case.description.classes:
        padding = map(float, _MASKING_VALUE.findall(saved_configuration(case.model)))
        drawn[np.isin(case.group("input")[name], list(padding))] = 0
    return drawn


def _drawn(case: Case, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Not stored: NumPy promises never to change what RandomState draws."""
    random = np.random.RandomState([case.description.seed, zlib.crc32(name.encode())])
    return random.standard_normal(shape).astype(np.float32)


def save(case: Case, passes: list[Pass]) -> None:
    (case.folder / FILE).write_bytes(msgspec.json.encode(passes))


def load(case: Case) -> list[Pass]:
    return msgspec.json.decode((case.folder / FILE).read_bytes(), type=list[Pass])
