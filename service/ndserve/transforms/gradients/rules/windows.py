"""The geometry that convolutions and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ndserve.transforms.builder import Size, Value, take_larger

Ints = Sequence[int]


@dataclass(frozen=True)
class Window:
    """How a window slides over the spatial axes of a wide tensor to give a narrow one."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    wide: Sequence[Size]
    narrow: Sequence[Size]
    # This padding lies in front of each axis. That behind it follows from the sizes.
    before: Sequence[Size]
    # This is the padding on both sides, where the operator states it.
    pads: Ints = ()

    @classmethod
    def between(
        cls,
        wide: Value,
        narrow: Value,
        kernel: Ints,
        strides: Ints,
        dilations: Ints,
        pads: Ints,
        auto_pad: str,
        extra: Ints | None = None,
    ) -> Self:
        """`extra` is a transposed convolution's output padding."""
        n = len(kernel)
        wides, narrows = ([x.size(axis) for axis in range(2, 2 + n)] for x in (wide, narrow))
        window = cls(kernel, strides or [1] * n, dilations or [1] * n, wides, narrows, [0] * n)
        lower = int(auto_pad == "SAME_LOWER")
        if auto_pad.startswith("SAME") and window.is_dense and extra is None:
            fronts = [(span - 1 + lower) // 2 for span in window.spans]
            backs = [(span - lower) // 2 for span in window.spans]
            return replace(window, before=fronts, pads=fronts + backs)
        if not auto_pad.startswith("SAME"):
            pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * n
            return replace(window, before=pads[:n], pads=pads)
        overhangs = zip(window.after, extra or [0] * n, strict=True)
        return replace(window, before=[(take_larger(a + b, 0) + lower) // 2 for a, b in overhangs])

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_dense(self) -> bool:
        return set(self.strides) == {1}

    @property
    def tiles(self) -> bool:
        """Whether the windows lie side by side, with no gap and no overlap."""
        return list(self.kernel) == list(self.strides) == self.spans

    @property
    def after(self) -> list[Size]:
        """How far the last window reaches past each axis. It is negative where cells are spare."""
        axes = zip(self.narrow, self.strides, self.spans, self.before, self.wide, strict=True)
        return [
            n * stride - wide + (span - stride - before) for n, stride, span, before, wide in axes
        ]

    @property
    def mirrored_pads(self) -> list[int] | None:
        """The pads that slide the window back over the narrow tensor, if that is no smaller."""
        if not (self.is_dense and self.pads):
            return None
        n = len(self.kernel)
        pads = [span - 1 - pad for span, pad in zip(self.spans * 2, self.pads, strict=True)]
        fits = all(pads[i] + pads[n + i] < span for i, span in enumerate(self.spans))
        return pads if fits and min(pads) >= 0 else None

    def pad(self, wide: Value) -> Value:
        """Exactly the cells that the windows cover."""
        return wide.pad([0, 0, *self.before], [0, 0, *self.after])

    def crop(self, covered: Value) -> Value:
        return covered.pad(*([0, 0, *(-n for n in side)] for side in (self.before, self.after)))

    def gather(self, wide: Value, weights: Value, group: int = 1) -> Value:
        return self.pad(wide).apply(
            "Conv", weights, strides=self.strides, dilations=self.dilations, group=group
        )

    def spread(self, narrow: Value, weights: Value, group: int = 1) -> Value:
        # With uneven pads of its own, ConvTranspose would leave the GPU.
        covered = narrow.apply(
            "ConvTranspose", weights, strides=self.strides, dilations=self.dilations, group=group
        )
        return self.crop(covered)
