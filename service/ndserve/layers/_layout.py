"""Moving between a layer's own layout and the one that its ONNX operators need."""

import sys

from ndserve.core.errors import ModelError
from ndserve.layers.tracing import Activation, Builder, Tensor, activate
from ndserve.layers.tracing.component import as_activation
from ndserve.layers.tracing.sizes import at_least


def per_axis(value: int | tuple[int, ...], count: int, name: str) -> tuple[int, ...]:
    if isinstance(value, int):
        return (value,) * count
    if len(value) != count:
        raise ModelError(f"{name}={list(value)}: expected one number or {count}")
    return value


def to_channels_first(x: Tensor, channels_last: bool) -> Tensor:
    return _move_with_mask(x, -1, 1) if channels_last else x


def from_channels_first(x: Tensor, channels_last: bool) -> Tensor:
    return _move_with_mask(x, 1, -1) if channels_last else x


def _move_with_mask(x: Tensor, source: int, destination: int) -> Tensor:
    """An image's mask has the image's layout, so it moves too."""
    moved = x.move_axis(source, destination)
    if x.mask is not None and x.mask.rank == x.rank:
        return moved.with_mask(x.mask.move_axis(source, destination))
    return moved


def activate_and_restore(activation: Activation | str, x: Tensor, channels_last: bool) -> Tensor:
    """Activating before the transpose lets it cancel against the next layer's."""
    if as_activation(activation).elementwise:
        return from_channels_first(activate(activation, x), channels_last)
    return activate(activation, from_channels_first(x, channels_last))


def to_time_major(g: Builder, x: Tensor, channels_last: bool) -> Tensor:
    """[N,C,T] or [N,T,C] to [T,N,C]."""
    g.require_rank(x, 3)
    return x.transpose(1, 0, 2) if channels_last else x.transpose(2, 0, 1)


def from_time_major(x: Tensor, channels_last: bool) -> Tensor:
    return x.transpose(1, 0, 2) if channels_last else x.transpose(1, 2, 0)


def crop(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """The end is counted backwards, so a free size needs no arithmetic at run time."""
    if before == after == 0:
        return x
    bounds = (x.graph.integers([bound]) for bound in (before, -after or sys.maxsize, axis))
    return x.apply("Slice", *bounds, shape=x.resized(axis, x.shape[axis] - after - before))


def time_axis(channels_last: bool) -> int:
    return 1 if channels_last else 2


def step_mask(g: Builder, x: Tensor, axis: int) -> Tensor | None:
    """The [N,T] mask of a sequence whose steps lie along `axis`."""
    if x.mask is not None:
        g.require_shape(x.mask, (x.shape[0], x.shape[axis]), "a mask of shape")
    return x.mask


def leading_step_mask(g: Builder, x: Tensor, axis: int) -> Tensor | None:
    """As `step_mask`, but a longer mask is cut: DL4J's cropping does not shorten masks."""
    if x.mask is None:
        return None
    g.require_rank(x.mask, 2)
    message = "needs a mask of {} steps, got {}"
    g.require(at_least(x.mask.shape[1], x.shape[axis]), message, x.shape[axis], x.mask.shape[1])
    return step_mask(g, x.with_mask(x.mask.slice(1, 0, x.shape[axis])), axis)


def mask_rows(g: Builder, x: Tensor) -> Tensor:
    if x.mask is None or x.rank != 2:
        return x
    g.require_shape(x.mask, (x.shape[0], 1), "a mask of shape")
    return x * x.mask


def mask_steps(g: Builder, x: Tensor, channels_last: bool) -> Tensor:
    mask = step_mask(g, x, time_axis(channels_last))
    return x if mask is None else x * mask.unsqueeze(2 if channels_last else 1)


def image_mask(g: Builder, x: Tensor) -> Tensor | None:
    """The mask of an image, which has size 1 on each axis that it does not vary along."""
    if x.mask is not None:
        g.require(x.mask.rank == x.rank, "needs a mask of rank 4, got shape {}", x.mask.shape)
        sizes = zip(x.mask.shape, x.shape, strict=True)
        g.require_shape(x.mask, tuple(1 if m == 1 else s for m, s in sizes), "a mask of shape")
    return x.mask


def named_input(g: Builder, name: str) -> Tensor:
    if name not in g.inputs:
        g.fail(f"refers to {name!r}, which is not an input of the network")
    return g.inputs[name]
