"""Spreads the heat of a layer's cells over the positions of an input."""

import math
from collections.abc import Sequence

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.source import Array

# Centres that agree to this many decimals are one place.
_DECIMALS = 6


def spread_heat(
    heat: Array, centres: Sequence[Array | None], sizes: Shape, *, has_place: bool
) -> Array:
    """Turn [N, cells...] into [N, *sizes]. `centres` has the cells' places on each of those axes.

    Where the centres do not put the cells on a grid, the cells divide the input evenly.
    """
    if found := _sort_into_grid(heat, centres, sizes):
        heat, lines = found
    else:
        counts = zip(heat.shape[1:], sizes, strict=True)
        lines = [(np.arange(count) + 0.5) * size / count - 0.5 for count, size in counts]
    for axis, (line, size) in enumerate(zip(lines, sizes, strict=True), 1):
        heat = _interpolate(heat, axis, line, size, has_place)
    return heat


def _sort_into_grid(
    heat: Array, centres: Sequence[Array | None], sizes: Shape
) -> tuple[Array, list[Array]] | None:
    """Put the cells in the input's order, and give the places of the grid's lines on each axis.

    A cell that is centred in the padding goes to the edge. The hottest in one place is kept.
    """
    cells = heat.shape[1:]
    arrays = np.broadcast_arrays(*(np.zeros(1) if x is None else x for x in centres))
    if arrays[0].size != math.prod(cells):
        return None
    places = np.stack([x.ravel().clip(0, size - 1) for x, size in zip(arrays, sizes, strict=True)])
    known = ~np.isnan(places).any(axis=0)
    found = (np.unique(x[known].round(_DECIMALS), return_inverse=True) for x in places)
    lines, indices = zip(*found, strict=True)
    if not 0 < math.prod(map(len, lines)) <= math.prod(cells):
        return None
    grid = np.zeros((len(heat), *map(len, lines)), heat.dtype)
    for row, values in zip(grid, heat.reshape(len(heat), -1), strict=True):
        np.maximum.at(row, indices, values[known])
    return grid, list(lines)


def _interpolate(heat: Array, axis: int, centres: Array, size: int, has_place: bool) -> Array:
    """Go linearly between the centres of the cells, and then down to zero over one more cell.

    The heat first stays level to the edge of the last cell, unless the target `has_place`: then a
    lone hot cell at the border has to peak at its centre.
    """
    if len(centres) == 1:
        return heat.repeat(size, axis)
    pixels, last = np.arange(size), len(centres) - 1
    before = (centres[0] - pixels) / (centres[1] - centres[0])
    after = (pixels - centres[-1]) / (centres[-1] - centres[-2])
    kept = ((1 if has_place else 1.5) - np.maximum(before, after)).clip(0, 1)
    places = np.interp(pixels, centres, range(last + 1))
    below = places.astype(int)
    above, share = np.minimum(below + 1, last), places - below
    lower, upper = (
        (weights * kept).astype(np.float32).reshape(-1, *[1] * (heat.ndim - 1 - axis))
        for weights in (1 - share, share)
    )
    result: Array = heat.take(below, axis) * lower + heat.take(above, axis) * upper
    return result
