"""Convolution, pooling, padding and resampling, over one to three axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..recipe import built, new
from .activations import activation, activation_constant
from .draft import IMAGE, SEQUENCE, VOLUME, Draft, Tensor, feature, require

SPATIAL = (SEQUENCE, IMAGE, VOLUME)


@dataclass(frozen=True)
class Window:
    mode: str
    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    extent: tuple[int, ...]

    def options(self) -> dict[str, Any]:
        """Builder options; those of the 1D layers are bare numbers, dilation aside."""
        sizes = {"kernelSize": self.kernel, "stride": self.stride, "padding": self.padding}
        return {
            **{name: size if len(size) > 1 else size[0] for name, size in sizes.items()},
            "dilation": self.dilation if max(self.dilation) > 1 else None,
            "convolutionMode": self.mode,
        }


def window(
    d: Draft, x: Tensor, *, transposed: bool = False, dilates: bool = True, causal: bool = True
) -> Window:
    modes = ["Truncate", "Same", "Strict"] + ["Causal"] * (causal and x.rank == SEQUENCE)
    mode, dilated = d.pick(modes), dilates and d.chance(0.3)
    axes = [_axis(d, size, mode, dilated, transposed) for size in x.extent]
    kernel, stride, padding, dilation, extent = map(list, zip(*axes, strict=True))
    return Window(mode, kernel, stride, padding, dilation, tuple(extent))


def _axis(d: Draft, size: int, mode: str, dilated: bool, transposed: bool) -> tuple[int, ...]:
    """Kernel, stride, padding, dilation and output size of one axis."""
    for _ in range(30):
        kernel, stride = d.pick([1, 2, 2, 3, 3, 4]), d.pick([1, 1, 2, 2, 3])
        dilation = d.integer(1, 3) if dilated else 1
        span = (kernel - 1) * dilation + 1
        padding = 0
        if mode in ("Same", "Causal"):
            out = size * stride if transposed else -(-size // stride)
            fits = span <= size or transposed
        else:
            padding = d.integer(0, kernel // 2)
            travel = size + 2 * padding - span
            out = stride * (size - 1) + span - 2 * padding if transposed else travel // stride + 1
            fits = transposed or (span <= size and (mode != "Strict" or travel % stride == 0))
        if fits and min(size, 2) <= out <= 12:
            return kernel, stride, padding, dilation, out
    return 1, 1, 0, 1, size


def _layout(x: Tensor) -> dict[str, str | None]:
    if x.rank == SEQUENCE:
        return {"rnnDataFormat": x.layout_option}
    return {"dataFormat": x.layout if x.rank == VOLUME else x.layout_option}


def _convolve(d: Draft, x: Tensor, name: str, shape: Window, width: int, **options: Any) -> Tensor:
    layer = built(
        name,
        nIn=x.channels,
        nOut=width,
        activation=activation(d),
        hasBias=d.maybe(False, 0.2),
        **shape.options(),
        **_layout(x),
        **options,
    )
    return d.layer(layer, x, channels=width, extent=shape.extent)


_CONVOLUTIONS = {SEQUENCE: "Convolution1DLayer", IMAGE: "ConvolutionLayer", VOLUME: "Convolution3D"}


def pointwise(d: Draft, x: Tensor, width: int) -> Tensor:
    """A convolution that changes the channels only."""
    ones = [1] * x.rank
    shape = Window("Same", [min(2, n) for n in x.extent], ones, [0] * x.rank, ones, x.extent)
    return _convolve(d, x, _CONVOLUTIONS[x.rank], shape, width)


@feature(*SPATIAL, SEQUENCE, IMAGE)
def convolution(d: Draft, x: Tensor) -> Tensor:
    return _convolve(d, x, _CONVOLUTIONS[x.rank], window(d, x), d.width(x))


@feature(IMAGE, VOLUME)
def deconvolution(d: Draft, x: Tensor) -> Tensor:
    require(x.rank == IMAGE or not d.typed or d.chance(0.1))  # Its 3D output type mixes up axes.
    shape = window(d, x, transposed=True)
    return _convolve(d, x, f"Deconvolution{x.rank}D", shape, d.width(x))


@feature(IMAGE)
def depthwise(d: Draft, x: Tensor) -> Tensor:
    factor = d.integer(1, 3)
    width = x.channels * factor
    return _convolve(d, x, "DepthwiseConvolution2D", window(d, x), width, depthMultiplier=factor)


@feature(IMAGE)
def separable(d: Draft, x: Tensor) -> Tensor:
    name, factor = "SeparableConvolution2D", d.integer(1, 3)
    return _convolve(d, x, name, window(d, x), d.width(x), depthMultiplier=factor)


@feature(SEQUENCE, IMAGE, filler=False)
def locally_connected(d: Draft, x: Tensor) -> Tensor:
    shape, width = window(d, x, dilates=False, causal=False), d.width(x)
    require(len(set(shape.extent)) == 1 or d.chance(0.03))  # DL4J fails on most oblong outputs.
    require(d.typed and (x.rank == IMAGE or not x.channels_last))
    layer = built(
        f"LocallyConnected{x.rank}D",
        nIn=x.channels,
        nOut=width,
        activation=activation_constant(d),
        hasBias=d.maybe(False),
        dataFormat=x.layout_option,
        **shape.options(),
    )
    return d.layer(layer, x, channels=width, extent=shape.extent)


@feature(SEQUENCE, IMAGE, SEQUENCE, IMAGE)
def pooling(d: Draft, x: Tensor) -> Tensor:
    require(x.rank == IMAGE or not x.channels_last or (d.typed and d.chance(0.3)))
    kind, shape = d.pick(["MAX", "AVG", "AVG", "PNORM"]), window(d, x, dilates=x.rank == IMAGE)
    require(x.rank == IMAGE or not any(shape.padding) or d.chance(0.3))  # M2.1 pads both axes.
    layer = built(
        "SubsamplingLayer" if x.rank == IMAGE else "Subsampling1DLayer",
        kind,
        pnorm=d.integer(1, 3) if kind == "PNORM" else None,
        avgPoolIncludePadInDivisor=d.maybe(True, 0.5 * (kind == "AVG")),
        dataFormat=x.layout_option if x.rank == IMAGE else None,
        **shape.options(),
    )
    return d.layer(layer, x, extent=shape.extent)


@feature(VOLUME)
def volume_pooling(d: Draft, x: Tensor) -> Tensor:
    shape = window(d, x)
    options = shape.options() | {"dilation": None, "poolingType": d.pick(["MAX", "AVG"])}
    layer = new("Subsampling3DLayer$Builder").having(**options, dataFormat=x.layout)
    return d.layer(layer.then("dilation", *shape.dilation).then("build"), x, extent=shape.extent)


@feature(*SPATIAL, SEQUENCE, IMAGE)
def global_pooling(d: Draft, x: Tensor) -> Tensor:
    # DL4J pools over the trailing axes unless it is told, or can see, that channels come last.
    told = x.channels_last and not (d.typed and x.rank == IMAGE) and d.chance(0.8)
    require(told or not x.channels_last or d.typed)
    kind, keeps_axes = d.pick(["MAX", "AVG", "SUM", "PNORM"]), d.chance(0.2)
    require(not (keeps_axes and x.channels_last))  # DL4J then reshapes as if channels came first.
    layer = built(
        "GlobalPoolingLayer",
        poolingType=kind,
        pnorm=d.integer(1, 3) if kind == "PNORM" else None,
        collapseDimensions=False if keeps_axes else None,
        poolingDimensions=list(range(1, x.rank + 1)) if told else None,
    )
    if keeps_axes:
        return d.layer(layer, x, extent=(1,) * x.rank)
    return d.layer(layer, x, extent=(), channels_last=False)


def _resize_edges(d: Draft, x: Tensor, name: str, sign: int) -> Tensor:
    require(x.rank == IMAGE or not x.channels_last)
    edges = d.integers(0, 2, 2 * x.rank)
    extent = tuple(n + sign * sum(edges[2 * i : 2 * i + 2]) for i, n in enumerate(x.extent))
    return d.layer(built(name, edges, dataFormat=x.layout_option), x, extent=extent)


@feature(*SPATIAL)
def zero_padding(d: Draft, x: Tensor) -> Tensor:
    name = "ZeroPaddingLayer" if x.rank == IMAGE else f"ZeroPadding{x.rank}DLayer"
    return _resize_edges(d, x, name, 1)


@feature(*SPATIAL)
def cropping(d: Draft, x: Tensor) -> Tensor:
    return _resize_edges(d, x, f"Cropping{x.rank}D", -1)


@feature(*SPATIAL)
def upsampling(d: Draft, x: Tensor) -> Tensor:
    require(x.rank > SEQUENCE or not x.channels_last)
    factors = d.integers(1 + (x.rank == SEQUENCE), 3, x.rank)
    options = {"size": factors, **_layout(x)} if x.rank > SEQUENCE else {"size": factors[0]}
    extent = tuple(n * factor for n, factor in zip(x.extent, factors, strict=True))
    return d.layer(built(f"Upsampling{x.rank}D", **options), x, extent=extent)


@feature(IMAGE)
def local_response_norm(d: Draft, x: Tensor) -> Tensor:
    require(x.channels > 1)
    layer = built(
        "LocalResponseNormalization",
        k=d.real(1, 3),
        n=d.integer(2, min(5, 2 * x.channels - 1)),
        alpha=d.real(0.05, 0.5),
        beta=d.real(0.4, 0.9),
        dataFormat=x.layout_option,
    )
    return d.layer(layer, x)


@feature(IMAGE)
def space_to_depth(d: Draft, x: Tensor) -> Tensor:
    block = d.integer(2, 3)
    require(all(n % block == 0 for n in x.extent))
    extent = tuple(n // block for n in x.extent)
    layer = built("SpaceToDepthLayer", block, x.layout)
    return d.layer(layer, x, channels=x.channels * block**2, extent=extent)


@feature(IMAGE, filler=False)
def space_to_batch(d: Draft, x: Tensor) -> Tensor:
    require(not x.folded_steps)
    blocks, padding, extent = d.integers(1, 3, 2), [], []
    for size, block in zip(x.extent, blocks, strict=True):
        before = d.integer(0, 1)
        after = -(size + before) % block
        padding.append([before, after])
        extent.append((size + before + after) // block)
    layer = built("SpaceToBatchLayer", blocks, padding, dataFormat=x.layout_option)
    return d.layer(layer, x, batch=x.batch * blocks[0] * blocks[1], extent=tuple(extent))


@feature(IMAGE, IMAGE, last=True)
def capsules(d: Draft, x: Tensor) -> Tensor:
    """Capsule layers learn their input sizes from input types only."""
    require(d.typed and not x.channels_last and not x.folded_steps)
    shape, size, channels = window(d, x), d.integer(2, 4), d.integer(1, 2)
    primary = new("PrimaryCapsules$Builder", size, channels)
    primary = primary.having(**shape.options(), hasBias=d.maybe(False))
    primary = primary.having(**d.pick([{}, {"useReLU": True}, {"useLeakyReLU": 0.2}]))
    count = channels * shape.extent[0] * shape.extent[1]
    x = d.layer(primary.then("build"), x, channels=count, extent=(size,))
    if d.chance(0.8):
        count, size = d.integer(2, 5), d.integer(2, 5)
        layer = built("CapsuleLayer", count, size, d.integer(1, 3), hasBias=d.maybe(True, 0.4))
        x = d.layer(layer, x, channels=count, extent=(size,))
    return d.layer(built("CapsuleStrengthLayer"), x, extent=()) if d.chance(0.7) else x
