"""How much memory each layer needs at the least, from its symbolic shapes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.sizes import Dims, Size, axes_of, evaluate

_FLOAT_BYTES = 4


class Footprint:
    """The largest tensor of a run. Scratch space is not known here; the session's cap covers it."""

    def __init__(self, g: Builder, computed: Iterable[str]) -> None:
        self._makers: dict[Dims, str] = {}
        for value in computed:
            # What has a fixed size is a weight or made of weights, and no request's doing.
            if value in g.shapes and axes_of(g.shapes[value]):
                self._makers.setdefault(g.shapes[value], g.makers[value])

    def largest(self, known: Mapping[Size, Any]) -> tuple[int, str]:
        """Its bytes, and the same in words."""
        sizes, most, words = dict(known), 0, ""
        for dims, maker in self._makers.items():
            shape = [int(evaluate(size, sizes)) for size in dims]
            if (count := _FLOAT_BYTES * math.prod(shape)) > most:
                most, words = count, f"{maker} would make a tensor of shape {shape}"
        return most, words
