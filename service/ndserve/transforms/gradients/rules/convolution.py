"""Conv and ConvTranspose, each of which is the other's gradient."""

from ndserve.transforms.builder import Unsupported, Value
from ndserve.transforms.gradients.rules.registry import Gradients, rule
from ndserve.transforms.gradients.rules.windows import Ints, Window

# onnxruntime rounds a Conv's output channels up to a block of 8 or 16.
_FEWEST_BLOCKED_CHANNELS = 8


@rule("Conv")
def convolution(
    g: Value,
    y: Value,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Gradients:
    kernel = kernel_shape or _get_kernel_shape(w)
    window = Window.between(x, g, kernel, strides, dilations, pads, auto_pad)
    to_x, to_w = _derive_input(window, g, w, group), _derive_weights(window, x, g, w, group)
    return to_x, to_w, g.sum_per_channel(w.rank)


@rule("ConvTranspose")
def transposed_convolution(
    g: Value,
    y: Value,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Gradients:
    if output_shape and auto_pad != "SAME_UPPER":
        auto_pad = "SAME_LOWER"
    kernel = kernel_shape or _get_kernel_shape(w)
    window = Window.between(g, x, kernel, strides, dilations, pads, auto_pad, output_padding)
    to_x, to_w = window.gather(g, w, group), _derive_weights(window, g, x, w, group)
    return to_x, to_w, g.sum_per_channel(w.rank)


def _get_kernel_shape(w: Value) -> list[int]:
    kernel = [size for size in w.shape[2:] if isinstance(size, int)]
    if len(kernel) < w.rank - 2:
        raise Unsupported("has a kernel whose size cannot be inferred")
    return kernel


def _derive_input(window: Window, g: Value, w: Value, group: int) -> Value:
    """Where it is no more work, a Conv with mirrored weights: it is twice as quick on a CPU."""
    mirrored = window.mirrored_pads
    filters, channels = w.shape[:2]
    depthwise = channels == 1 and filters == group
    wide = group == 1 and isinstance(channels, int) and channels >= _FEWEST_BLOCKED_CHANNELS
    if mirrored is None or not (wide or depthwise):
        return window.spread(g, w, group)
    weights = (w if depthwise else w.swap(0, 1, w.rank)).reverse(*range(2, w.rank))
    return g.apply("Conv", weights, pads=mirrored, dilations=window.dilations, group=group)


def _derive_weights(window: Window, wide: Value, narrow: Value, w: Value, group: int) -> Value:
    """A convolution too: rows and channels trade places, and so do strides and dilations."""
    rank, covered = w.rank, window.pad(wide)
    if group == 1:
        covered = covered.swap(0, 1, rank)
    else:
        sizes = [covered.size(axis) for axis in range(2, rank)]
        by_group = covered.reshape(0, group, w.size(1), -1).transpose(2, 1, 0, 3)
        covered = by_group.reshape(0, -1, *sizes)
    filters = narrow.swap(0, 1, rank)
    return covered.apply(
        "Conv", filters, strides=window.dilations, dilations=window.strides, group=group
    ).swap(0, 1, rank)
