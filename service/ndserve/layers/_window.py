"""The geometry of a sliding window, solved once for every convolution and pooling layer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ndserve.core.release import Release
from ndserve.layers._layout import per_axis
from ndserve.layers.tracing import Builder, Tensor
from ndserve.layers.tracing.sizes import Dim, Dims, Size, at_least, equal, maximum

Mode = Literal["truncate", "strict", "same", "causal"]
Sizes = int | tuple[int, ...]

_GEOMETRY_FIELDS = ("kernel_size", "stride", "padding", "dilation")


def first_elements(config: Mapping[str, Any]) -> dict[str, Any]:
    """DL4J's 1D layers store two numbers for each size, and the second can be any leftover."""
    stored = {name: config.get(name.replace("_", "")) for name in _GEOMETRY_FIELDS}
    return {name: values[0] for name, values in stored.items() if values}


@dataclass(frozen=True)
class Window:
    """Every method takes tensors with channels first."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    mode: Mode

    @classmethod
    def over(cls, g: Builder, x: Tensor, axes: int, mode: Mode, *geometry: Sizes) -> "Window":
        """Make the window that is to slide over x, and check that it can."""
        kernel, stride, padding, dilation = (
            per_axis(value, axes, name)
            for value, name in zip(geometry, _GEOMETRY_FIELDS, strict=True)
        )
        window = cls(kernel, stride, padding, dilation, mode)
        g.require_rank(x, axes + 2)
        g.require(mode != "causal" or axes == 1, "has causal mode, which is 1D")
        if axes == 1 and (window.spans, stride) != ((1,), (1,)):
            g.spans_time()
        return window

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def fills(self) -> bool:
        """Whether the padding is chosen to give ceil(size / stride) outputs."""
        return self.mode in ("same", "causal")

    def output_sizes(self, g: Builder, sizes: Dims) -> Dims:
        """DL4J's size rules, and its checks."""
        if self.fills:
            return tuple((n + (s - 1)) // s for n, s in zip(sizes, self.stride, strict=True))
        outputs = []
        geometry = zip(sizes, self.spans, self.stride, self.padding, strict=True)
        for size, span, stride, pad in geometry:
            slack = size + (2 * pad - span)
            if span - 2 * pad > 1:
                message = f"has a window of {span} and padding {pad}, too large for sizes {{}}"
                g.require(at_least(size, span - 2 * pad), message, sizes)
            if self.mode == "strict":
                message = (
                    f"is in Strict mode, where (size - {span} + 2 * {pad}) must be a multiple of "
                    f"the stride {stride}, and got sizes {{}}"
                )
                g.require(equal(slack % stride, 0), message, sizes)
            outputs.append(slack // stride + 1)
        return tuple(outputs)

    def same_totals(self, sizes: Dims) -> Dims:
        """How much padding each axis needs in Same mode. It is negative where cells are spare."""
        geometry = zip(sizes, self.spans, self.stride, strict=True)
        return tuple(span - 1 - (size - 1) % stride for size, span, stride in geometry)

    def pads(self, sizes: Dims) -> list[tuple[Dim, Dim]]:
        if self.mode == "causal":
            return [(span - 1, 0) for span in self.spans]
        if self.mode != "same":
            return [(pad, pad) for pad in self.padding]
        pads: list[tuple[Dim, Dim]] = []
        geometry = zip(self.same_totals(sizes), self.spans, self.stride, strict=True)
        for total, span, stride in geometry:
            before = _java_half(total)
            if _java_half(span - stride) == _java_half(span - 1):
                before = _java_half(span - 1)
            # Where the total is not known, its upper bound gives the same number of outputs.
            after = maximum(total - before, 0) if isinstance(total, int) else span - 1 - before
            pads.append((before, after))
        return pads

    def slide(
        self, x: Tensor, op: str, *operands: Tensor | None, fill: float = 0.0, **attributes: Any
    ) -> Tensor:
        """Run Conv or a pooling operator. Padding that it cannot do itself is done with `fill`."""
        shape = (*x.shape[:2], *self.output_sizes(x.graph, x.shape[2:]))
        padding = self.builtin_padding(x, op)
        if padding is None:
            x = x.pad([(0, 0), (0, 0), *self.pads(x.shape[2:])], fill)
        if any(d > 1 for d in self.dilation):
            attributes["dilations"] = self.dilation
        attributes |= {"kernel_shape": self.kernel, "strides": self.stride, **(padding or {})}
        return x.apply(op, *operands, shape=shape, **attributes)

    def builtin_padding(self, x: Tensor, op: str) -> dict[str, Any] | None:
        """The operator's own padding attributes, where onnxruntime accepts them."""
        before, after = zip(*self.pads(x.shape[2:]), strict=True)
        pads, dilated = [*before, *after], self.spans != self.kernel
        if not all(isinstance(pad, int) for pad in pads):
            covers = all(k >= s for k, s in zip(self.kernel, self.stride, strict=True))
            return {"auto_pad": "SAME_UPPER"} if covers and not dilated else None
        too_wide = any(pad >= k for pad, k in zip(pads, self.kernel * 2, strict=True))
        if min(pads) < 0 or (op != "Conv" and any(pads) and (too_wide or dilated)):
            return None
        return {"pads": pads}

    def reduce_mask(self, g: Builder, mask: Tensor | None, channels_last: bool) -> Tensor | None:
        """A cell of the result is unmasked if any cell under its window is."""
        # Before beta2, DL4J passed a mask on as it was.
        if mask is None or (g.dl4j and g.dl4j < Release.BETA2):
            return mask
        rank = {1: 2, 2: 4}.get(len(self.kernel))
        g.require(rank is not None, "is a 3D layer, and those take no mask")
        g.require(mask.rank == rank, f"needs a mask of rank {rank}, got shape {{}}", mask.shape)
        if self.fills and set(self.stride) == {1}:
            return mask
        if rank == 2:
            # DL4J pools a causal layer's mask with Same padding.
            window = replace(self, mode="same") if self.fills and g.dl4j else self
            return window.slide(mask.unsqueeze(1), "MaxPool").squeeze(1)
        if channels_last and g.dl4j:
            # DL4J slides over the last two axes of the mask as it was given: width and channels.
            return self._reduce_image_mask(mask.move_axis(1, -1)).move_axis(-1, 1)
        return self._reduce_image_mask(mask)

    def _reduce_image_mask(self, mask: Tensor) -> Tensor:
        if mask.graph.has_free_masks:
            return self._reduce_free_mask(mask)
        if mask.shape[2:] == (1, 1):
            return mask

        def where_it_varies(values: tuple[int, ...], neutral: int) -> tuple[int, ...]:
            return tuple(
                neutral if n == 1 else v for n, v in zip(mask.shape[2:], values, strict=True)
            )

        kernel, stride, dilation = (
            where_it_varies(values, 1) for values in (self.kernel, self.stride, self.dilation)
        )
        window = Window(kernel, stride, where_it_varies(self.padding, 0), dilation, self.mode)
        return window.slide(mask, "MaxPool")

    def _reduce_free_mask(self, mask: Tensor) -> Tensor:
        """An axis that turns out to have size 1 is widened for the window, and narrowed again."""
        sizes = [Size.axis(mask.value, axis) for axis in (2, 3)]
        # Each of these is 1 for an axis of size 1, and 0 for any other.
        ones = [1 // size for size in sizes]
        geometry = zip(sizes, ones, self.spans, self.stride, strict=True)
        wide = (size + one * (span + stride) for size, one, span, stride in geometry)
        pooled = self.slide(mask.expand(*mask.shape[:2], *wide), "MaxPool")
        for axis, one in enumerate(ones, start=2):
            anywhere = pooled.reduce("ReduceMax", [axis], keep=True)
            pooled = pooled.combine("Max", anywhere * mask.graph.integers([one]).as_floats())
            pooled = pooled.slice(axis, 0, pooled.shape[axis] * (1 - one) + one)
        return pooled


def _java_half(value: Dim) -> Dim:
    """Half, rounded towards zero."""
    return maximum(value, 0) // 2 - maximum(0 - value, 0) // 2
