"""Sliding windows, as plain lists of the cells that each one covers."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from .layout import per_axis


@dataclass(frozen=True)
class Slide:
    """A window's movement along one axis."""

    kernel: int
    stride: int
    padding: int
    dilation: int
    mode: str

    @property
    def span(self):
        return (self.kernel - 1) * self.dilation + 1

    def starts(self, size):
        """Where each window begins. A negative position lies in the padding."""
        if self.mode in ("same", "causal"):
            count = math.ceil(size / self.stride)
            total = (count - 1) * self.stride + self.span - size
            # Java and C++ divide towards zero, which matters for a stride wider than the span.
            before = self.span - 1 if self.mode == "causal" else math.trunc(total / 2)
        else:
            room = size + 2 * self.padding - self.span
            if room < 0 or (self.mode == "strict" and room % self.stride):
                raise ValueError(f"{self} does not fit {size} cells")
            count, before = room // self.stride + 1, self.padding
        return [index * self.stride - before for index in range(count)]


def slides_of(layer, rank):
    stride = layer.kernel_size if layer.stride is None else layer.stride
    fields = (layer.kernel_size, stride, layer.padding, layer.dilation)
    columns = (per_axis(field, rank) for field in fields)
    return [Slide(*numbers, layer.mode) for numbers in zip(*columns, strict=True)]


def output_sizes(slides, sizes):
    return tuple(len(slide.starts(size)) for slide, size in zip(slides, sizes, strict=True))


def windows(slides, sizes, *, spread=True):
    """Yield each output position with its (kernel offset, input cell) pairs, less the padding."""
    starts = [slide.starts(size) for slide, size in zip(slides, sizes, strict=True)]
    for position in np.ndindex(*map(len, starts)):
        along_axes = []
        for axis, slide in enumerate(slides):
            start, step = starts[axis][position[axis]], slide.dilation if spread else 1
            cells = [(offset, start + offset * step) for offset in range(slide.kernel)]
            along_axes.append([pair for pair in cells if 0 <= pair[1] < sizes[axis]])
        pairs = [tuple(zip(*choice, strict=True)) for choice in itertools.product(*along_axes)]
        yield position, pairs


def reduce_windows(x, slides, reduce):
    """Apply `reduce` to the real cells of each window of [N, C, ...], stacked on the last axis."""
    y = np.zeros(x.shape[:2] + output_sizes(slides, x.shape[2:]))
    for position, pairs in windows(slides, x.shape[2:]):
        y[..., *position] = reduce(np.stack([x[..., *cell] for _, cell in pairs], axis=-1))
    return y


def reduce_mask(mask, slides):
    """ConvolutionUtils.cnn1dMaskReduction and cnn2dMaskReduction, with channels first."""
    if mask is None or all(s.mode in ("same", "causal") and s.stride == 1 for s in slides):
        return mask
    if len(slides) == 1:
        return reduce_windows(mask[:, None], slides, _largest)[:, 0]
    slides = [
        replace(slide, kernel=1, stride=1, padding=0) if size == 1 else slide
        for slide, size in zip(slides, mask.shape[2:], strict=True)
    ]
    return reduce_windows(mask, slides, _largest)


def _largest(cells):
    return cells.max(-1)
