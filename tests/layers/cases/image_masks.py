"""Rank-4 masks in each pattern of broadcasting, through strided layers into global pooling."""

from ndserve import layers as L

from ..case import stack
from ..drawing import C, H, W, negative

# Large enough for a gap to outlast two windows.
H, W = H.among(*range(13, 18)), W.among(*range(13, 18))
SPATIAL = [(1, H, W), (1, H, 1), (1, 1, W)]
SPATIAL_LAST = [(H, W, 1), (H, 1, 1), (1, W, 1)]
PER_CHANNEL = [(C, H, W), (C, H, 1), (C, 1, W), (C, 1, 1)]
PER_ROW = (1, 1, 1)


def pooled(layers, *masks, kind="avg"):
    last = layers[0].channels_last
    shape = (H, W, C) if last else (C, H, W)
    return stack([*layers, L.GlobalPooling(kind, channels_last=last)], shape, *masks)


CASES = [
    stack(L.GlobalPooling("max"), (C, H, W), *SPATIAL, *PER_CHANNEL, values=negative),
    stack(L.GlobalPooling("avg"), (C, H, W), *SPATIAL, *PER_CHANNEL),
    stack(L.GlobalPooling("sum"), (C, H, W), *SPATIAL, *PER_CHANNEL, PER_ROW),
    stack(L.GlobalPooling("pnorm", pnorm=3), (C, H, W), *SPATIAL, PER_ROW),
    stack(L.GlobalPooling("avg", channels_last=True), (H, W, C), *SPATIAL_LAST, (H, W, C)),
    stack(L.GlobalPooling("max", channels_last=True), (H, W, C), *SPATIAL_LAST),
    stack(L.Mask(), (C, H, W), *SPATIAL, *PER_CHANNEL, PER_ROW),
    pooled([L.Conv2D(4, (2, 3), (3, 2))], *SPATIAL),
    pooled([L.Conv2D(4, (3, 2), 1, padding=1, dilation=(1, 2))], *SPATIAL, kind="max"),
    pooled([L.Conv2D(4, 3, mode="same")], *SPATIAL),
    # With a stride on either axis, the mask is pooled along both.
    pooled([L.Conv2D(4, 3, (1, 2), mode="same")], *SPATIAL),
    pooled([L.Conv2D(4, 3, 2, mode="same")], PER_ROW, kind="sum"),
    pooled([L.Conv2D(4, (2, 3), (3, 2), mode="same", channels_last=True)], *SPATIAL_LAST),
    pooled([L.Conv2D(4, 2, 2, mode="same"), L.Pooling2D("avg", 2, (1, 2))], *SPATIAL),
    pooled([L.Pooling2D("max", (3, 2), 2, padding=(1, 0))], *SPATIAL, (C, H, W), kind="pnorm"),
    pooled([L.Pooling2D("avg", (2, 3), channels_last=True)], *SPATIAL_LAST),
    pooled([L.SeparableConv2D(4, 2, 3), L.BatchNormalization()], (1, H, W)),
    pooled([L.DepthwiseConv2D(42, 3, 2)], (1, H, W)),
    pooled([L.Deconv2D(4, 2, mode="same")], (1, H, W)),
    pooled([L.ZeroPadding2D((0, 2)), L.Upsampling2D((1, 2)), L.Cropping2D((0, 1))], (1, H, 1)),
    stack([L.Conv2D(2, 2), L.Flatten(), L.Dense(3, "sigmoid")], (C, 4, 5), PER_ROW),
]
