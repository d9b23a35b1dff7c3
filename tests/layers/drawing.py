"""Seeded random sizes, weights, inputs and masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np


@dataclass(frozen=True)
class Axis:
    """A size that is drawn for each case. A `free` one is also tried as None, at two sizes."""

    name: str
    choices: Sequence[int]
    free: bool = True

    def among(self, *choices):
        return replace(self, choices=choices)

    @property
    def fixed(self):
        return replace(self, free=False)


ROWS = Axis("N", (4, 5))
C = Axis("C", (2, 3, 6, 7), free=False)
T = Axis("T", range(9, 16))
D = Axis("D", range(5, 9))
H = Axis("H", range(7, 12))
W = Axis("W", range(7, 12))


def draw_sizes(random, axes, earlier=None):
    """A different size for each axis, so that a swap of two shows. Free ones leave `earlier`."""
    sizes = {axis: earlier[axis] for axis in axes if earlier and not axis.free}
    for axis in sorted(axes, key=lambda axis: len(axis.choices)):
        if axis not in sizes:
            before = earlier[axis] if earlier else None
            new = [size for size in axis.choices if size != before] or axis.choices
            distinct = [size for size in new if size not in sizes.values()] or new
            # Same-mode padding depends on the remainder, so the other parity says more.
            unlike = [size for size in distinct if before and (size - before) % 2] or distinct
            sizes[axis] = int(random.choice(unlike))
    return sizes


def draw_weights(random, shapes):
    """No weight is near zero, so none can be left out unnoticed."""
    weights = {}
    for name, shape in shapes.items():
        values = random.uniform(0.2, 1, shape)
        if not name.endswith("/var"):
            values *= random.choice([-1, 1], shape) / math.sqrt(math.prod(shape) / max(shape))
        weights[name] = values.astype(np.float32)
    return weights


def normal(random, shape):
    return random.normal(size=shape)


def negative(random, shape):
    return random.uniform(-3, -1, shape)


def scaled(factor):
    return lambda random, shape: factor * random.normal(size=shape)


def tokens(count):
    return lambda random, shape: random.integers(count, size=shape)


def padded_with(value, *, channels_last=False):
    """Sequences with whole steps of `value`, and single features of it that must not count."""

    def draw(random, shape):
        x = normal(random, shape)
        steps = x if channels_last else x.transpose(0, 2, 1)
        steps[:, ::2, 0] = value
        steps[draw_mask(random, steps.shape[:2]) == 0] = value
        return x

    return draw


def draw_mask(random, shape):
    """Rows take turns at a trailing gap, a leading gap, holes and no gap, along every axis."""
    rows, *sizes = shape
    if math.prod(sizes) == 1:
        return (np.arange(rows) % 3 != 1).reshape(shape).astype(np.float32)
    lines = (
        [_mask_line(random, size, (row + axis) % 4) for axis, size in enumerate(sizes)]
        for row in range(rows)
    )
    return np.stack([reduce(np.multiply.outer, row) for row in lines])


def _mask_line(random, size, kind):
    # Long gaps, since a window's maximum would close short ones. Under half, so that any two
    # masks share a step.
    line, gap = np.ones(size, np.float32), random.integers(size // 3, (size + 1) // 2)
    if kind == 0:
        line[size - gap :] = 0
    elif kind == 1:
        line[:gap] = 0
    elif kind == 2 and size > 2:
        line[1 : 1 + gap] = line[-2] = 0
    return line
