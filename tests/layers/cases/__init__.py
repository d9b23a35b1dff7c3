"""The tables of cases, one module for each family of layers."""

from . import (
    activations,
    attention,
    dense,
    image_masks,
    recurrent,
    reshaping,
    vertices,
    windows,
)

_FAMILIES = (activations, attention, dense, image_masks, recurrent, reshaping, vertices, windows)

CASES = [case for family in _FAMILIES for case in family.CASES]
