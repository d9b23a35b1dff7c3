"""Finds the ways in which a sentence's vectors can lie in a network's input."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ndserve.core.card import FREE, Shape, Signature, TensorSpec, fits
from ndserve.core.errors import InputError
from ndserve.core.source import GraphSource, Variant
from ndserve.core.words import AXES, make_shape

# No kernel or stack of poolings needs a longer sentence.
_LONGEST_TRIAL = 1024


class Fit(NamedTuple):
    fixed_length: int | None
    least_tokens: int


def find_fits(source: GraphSource, size: int) -> dict[str, Fit]:
    """Give each layout in which the network runs on vectors of this size."""
    [spec] = source.signature.required_inputs
    check, found = source.graph(Variant()).check, {}
    for layout, axes in AXES.items():
        if len(axes) + 1 != len(spec.shape) or spec.vocabulary or "float" not in spec.dtype:
            continue
        stated = spec.shape[axes.index("T") + 1] if "T" in axes else FREE
        fixed = None if stated == FREE else stated
        lengths = [fixed] if fixed else range(1, _LONGEST_TRIAL)
        shapes = ((n, make_shape(layout, max(spec.shape[0], 1), n, size)) for n in lengths)
        if least := next((n for n, shape in shapes if _can_run(spec, shape, check)), None):
            found[layout] = Fit(fixed, 1 if fixed else least)
    return found


def choose_layout(source: GraphSource, found: Mapping[str, Fit], size: int) -> str | None:
    """Of two that fit, take the one that the network's first layers were made for."""
    [spec] = source.signature.required_inputs
    # Where one axis is free and the other has the vectors' size, the free one has the words.
    layouts = [layout for layout, fit in found.items() if not fit.fixed_length] or list(found)
    if len(layouts) > 1 and len(spec.shape) == 3 and source.signature.layers:
        layouts = [x for x in layouts if AXES[x].index("T") + 1 == spec.time_axis]
    elif len(layouts) > 1 and (kernels := _list_kernels(source, spec.name)):
        # A sentence CNN's kernels span whole vectors.
        layouts = [x for x in layouts if all(k[AXES[x].index("D") - 1] == size for k in kernels)]
    return layouts[0] if len(layouts) == 1 else None


def find_step_axes(signature: Signature, layout: str, fixed_length: int | None) -> dict[str, int]:
    """Find the outputs that have a value for each step, and the axis of those steps."""
    usual, found = 1 if layout == "nwc" else 2, {}
    for spec in signature.outputs if "T" in AXES[layout] else ():
        steps = fixed_length or FREE
        if len(spec.shape) == 3 and (axes := [n for n in (1, 2) if spec.shape[n] == steps]):
            found[spec.name] = usual if usual in axes else axes[0]
    return found


def _can_run(
    spec: TensorSpec, shape: Shape, check: Callable[[Mapping[str, Shape]], object]
) -> bool:
    with suppress(InputError):
        return fits(shape, spec.shape) and check({spec.name: shape}) is not None
    return False


def _list_kernels(source: GraphSource, name: str) -> list[tuple[int, ...]]:
    """Only a network of layers has a topology."""
    readers = topology.readers(name) if (topology := getattr(source, "topology", None)) else ()
    sizes = (getattr(part, "kernel_size", 0) for x in readers for part in x.layer.parts())
    return [(size, size) if isinstance(size, int) else tuple(size) for size in sizes if size]
