"""Convolution, pooling and locally connected layers, in every geometry and layout."""

from ndserve import layers as L

from ..case import stack
from ..drawing import C, D, H, T, W, negative

# Each geometry is written for three axes. A layer of lower rank takes the last of them.
TRUNCATED = {"kernel_size": (2, 2, 3), "stride": (1, 3, 2)}
PADDED = {"kernel_size": (2, 3, 4), "stride": (2, 2, 1), "padding": (1, 1, 2)}
DILATED = {"kernel_size": (2, 2, 3), "stride": 1, "padding": (0, 1, 1), "dilation": (2, 3, 2)}
SKIPPING = {"kernel_size": (1, 1, 2), "stride": (2, 3, 4)}
STRICT = {"kernel_size": 3, "stride": 2, "padding": (0, 0, 1), "mode": "strict"}
# Same mode ignores `padding`.
SAME = {"kernel_size": (2, 3, 4), "stride": 1, "padding": 1, "mode": "same"}
SAME_STRIDED = {"kernel_size": (3, 4, 3), "stride": (2, 3, 2), "mode": "same"}
SAME_DILATED = {"kernel_size": (2, 3, 2), "stride": 2, "dilation": (1, 2, 3), "mode": "same"}
SAME_SKIPPING = {"kernel_size": (1, 2, 1), "stride": (2, 3, 2), "mode": "same"}
CAUSAL = {"kernel_size": 3, "stride": 1, "dilation": 2, "mode": "causal"}
CAUSAL_STRIDED = {"kernel_size": 3, "stride": 2, "mode": "causal"}

GEOMETRIES = [
    *(TRUNCATED, PADDED, DILATED, SKIPPING, STRICT),
    *(SAME, SAME_STRIDED, SAME_DILATED, SAME_SKIPPING),
]
GEOMETRIES_1D = [*GEOMETRIES, CAUSAL, CAUSAL_STRIDED]


def windowed(kind, first, geometry, *, channels=C, space=None, values=None, **fields):
    """A case for `kind(first, ...)`. A sequence is tried with a mask, and pooled to show it."""
    rank = int(kind.__name__[-2])
    geometry = {k: v[-rank:] if isinstance(v, tuple) else v for k, v in geometry.items()}
    space = space or {1: (T,), 2: (H, W), 3: (D, H.among(5, 6, 7), W.among(5, 6, 7, 8))}[rank]
    if geometry.get("mode") == "strict":
        space = [axis.among(*range(5, 13, 2)) for axis in space]
    layer = kind(first, **geometry, **fields)
    shape = (*space, channels) if layer.channels_last else (channels, *space)
    options = {"values": values} if values else {}
    if rank > 1 or kind is L.LocallyConnected1D:
        return stack(layer, shape, **options)
    pooled = L.GlobalPooling("avg", channels_last=layer.channels_last)
    return stack([layer, pooled], shape, space, **options)


def depthwise(multiplier, geometry, **fields):
    return windowed(L.DepthwiseConv2D, 3 * multiplier, geometry, channels=3, **fields)


def local(kind, geometry, **fields):
    space = (T.fixed,) if kind is L.LocallyConnected1D else (H.fixed, W.fixed)
    return windowed(kind, 4, geometry, space=space, **fields)


SMALL_VOLUME = (D.among(2, 3), H.among(3, 4, 5), W.among(3, 4, 5, 6))
POOLINGS = (L.Pooling1D, L.Pooling2D, L.Pooling3D)

CONVOLUTIONS = [
    *(windowed(L.Conv1D, 4, g, activation="sigmoid") for g in GEOMETRIES_1D),
    *(windowed(L.Conv2D, 4, g) for g in GEOMETRIES),
    *(windowed(L.Conv3D, 4, g) for g in (TRUNCATED, DILATED, STRICT, SAME_STRIDED, SAME_DILATED)),
    *(windowed(L.Deconv2D, 4, g) for g in GEOMETRIES),
    windowed(L.Deconv2D, 4, {"kernel_size": (1, 2), "stride": (3, 5), "mode": "same"}),
    *(
        windowed(L.Deconv3D, 4, g, space=SMALL_VOLUME)
        for g in (TRUNCATED, DILATED, SAME_STRIDED, SAME_SKIPPING)
    ),
    *(depthwise(2, g) for g in (PADDED, DILATED, SAME_STRIDED)),
    depthwise(1, SKIPPING, has_bias=False),
    depthwise(3, SAME_DILATED, channels_last=True, activation="tanh"),
    *(windowed(L.SeparableConv2D, 4, g, depth_multiplier=2) for g in (PADDED, SAME_DILATED)),
    *(
        windowed(kind, 4, geometry, **fields)
        for kind in (L.Conv1D, L.Conv2D, L.Conv3D, L.SeparableConv2D, L.Deconv2D)
        for geometry, fields in [
            (TRUNCATED, {"has_bias": False}),
            (SAME_STRIDED, {"channels_last": True, "activation": "tanh"}),
        ]
    ),
    windowed(L.Deconv3D, 4, SAME, space=SMALL_VOLUME, channels_last=True, has_bias=False),
    windowed(L.Conv1D, 4, PADDED, kernel_first=True),
    windowed(L.Conv1D, 4, CAUSAL, channels_last=True),
    stack(L.Conv2D(4, 1, padding=(2, 3)), (C, H, W)),
    # onnxruntime folds padding into the operator after it.
    stack([L.ZeroPadding2D((1, 0, 2, 1)), L.Conv2D(4, 3, 2, mode="same")], (C, H, W)),
    stack([L.ZeroPadding2D(1), L.Pooling2D("max", 3, 2)], (C, H, W), values=negative),
    stack([L.ZeroPadding2D(1), L.Pooling2D("avg", 3, 2, padding=1)], (C, H, W)),
]

LOCALLY_CONNECTED = [
    *(
        local(kind, geometry)
        for kind in (L.LocallyConnected1D, L.LocallyConnected2D)
        for geometry in (TRUNCATED, PADDED, DILATED, SKIPPING, SAME, SAME_STRIDED, SAME_DILATED)
    ),
    local(L.LocallyConnected1D, CAUSAL_STRIDED),
    local(L.LocallyConnected1D, PADDED, channels_last=True, has_bias=False),
    local(L.LocallyConnected2D, PADDED, channels_last=True, has_bias=False, activation="tanh"),
]

WINDOWED_POOLING = [
    # Zeros in the padding would win over negative inputs.
    *(windowed(L.Pooling1D, "max", g, values=negative) for g in GEOMETRIES_1D),
    *(windowed(L.Pooling2D, "max", g, values=negative) for g in GEOMETRIES),
    *(windowed(L.Pooling3D, "max", g, values=negative) for g in (PADDED, SKIPPING, SAME_DILATED)),
    *(
        windowed(kind, "avg", geometry, avg_pool_include_pad_in_divisor=include)
        for kind in POOLINGS
        for geometry in (PADDED, SAME_STRIDED, SAME_DILATED)
        for include in (False, True)
    ),
    *(windowed(L.Pooling2D, "avg", g) for g in (DILATED, SKIPPING, SAME)),
    windowed(L.Pooling1D, "avg", CAUSAL),
    windowed(L.Pooling1D, "avg", CAUSAL_STRIDED, avg_pool_include_pad_in_divisor=True),
    *(windowed(kind, "sum", g) for kind in POOLINGS for g in (PADDED, SAME_DILATED)),
    *(windowed(kind, "pnorm", SAME_STRIDED, pnorm=3) for kind in POOLINGS),
    windowed(L.Pooling2D, "pnorm", DILATED),
    windowed(L.Pooling2D, "pnorm", PADDED, pnorm=1),
    *(windowed(kind, "max", SAME_STRIDED, channels_last=True) for kind in POOLINGS),
    windowed(L.Pooling2D, "avg", SAME_STRIDED, channels_last=True),
    stack(L.Pooling2D(kernel_size=(2, 3)), (C, H, W)),
    # With cells to spare, Same mode's padding is negative and the windows start further in.
    *(
        stack(L.Pooling2D(kind, (1, 2), (4, 5), mode="same"), (C, H.among(7, 8), W.among(9, 10)))
        for kind in ("max", "avg")
    ),
]

GLOBAL_POOLING = [
    *(
        case
        for kind in ("max", "avg", "sum", "pnorm")
        for case in [
            stack(L.GlobalPooling(kind), (C, T), (T,), values=negative),
            stack(L.GlobalPooling(kind, pnorm=3, channels_last=True), (T, C), (T,)),
            stack(L.GlobalPooling(kind), (C, D, H, W)),
        ]
    ),
    stack(L.GlobalPooling("avg", collapse_dimensions=False), (C, T), (T,)),
    stack(L.GlobalPooling("max", collapse_dimensions=False), (C, H, W), (1, H, W)),
    stack(L.GlobalPooling("sum", collapse_dimensions=False, channels_last=True), (H, W, C)),
    stack(L.GlobalPooling("avg", channels_last=True), (D, H, W, C)),
    stack(L.GlobalPooling("avg", pooling_dimensions=(1,)), (C, T)),
    stack(L.GlobalPooling("max", pooling_dimensions=(3,)), (C, H, W)),
    stack(L.GlobalPooling("sum", pooling_dimensions=(1, 2)), (H, W, C)),
    stack(L.GlobalPooling("avg", pooling_dimensions=(2,)), (C, T), (T,)),
]

CASES = [*CONVOLUTIONS, *LOCALLY_CONNECTED, *WINDOWED_POOLING, *GLOBAL_POOLING]
