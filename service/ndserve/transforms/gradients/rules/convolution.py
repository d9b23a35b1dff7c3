"""Conv and ConvTranspose, each of which is the other's gradient."""

from ndserve.transforms.builder import Value
from ndserve.transforms.gradients.rules.registry import Gradients, NoGradient, rule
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
    window = Window.between(x, g, kernel_shape or _kernel(w), strides, dilations, pads, auto_pad)
    return _to_input(window, g, w, group), _to_weights(window, x, g, w, group), _to_bias(g, w)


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
    kernel = kernel_shape or _kernel(w)
    window = Window.between(g, x, kernel, strides, dilations, pads, auto_pad, output_padding)
    return window.gather(g, w, group), _to_weights(window, g, x, w, group), _to_bias(g, w)


def _kernel(w: Value) -> list[int]:
    kernel = [size for size in w.shape[2:] if isinstance(size, int)]
    if len(kernel) < w.rank - 2:
        raise NoGradient("has a kernel whose size cannot be inferred")
    return kernel


def _to_input(window: Window, g: Value, w: Value, group: int) -> Value:
    """Where it is no more work, a Conv with mirrored weights: it is twice as quick on a CPU."""
    mirrored = window.mirrored_pads
    filters, channels = w.shape[:2]
    depthwise = channels == 1 and filters == group
    wide = group == 1 and isinstance(channels, int) and channels >= _FEWEST_BLOCKED_CHANNELS
    if mirrored is None or not (wide or depthwise):
        return window.spread(g, w, group)
    weights = (w if depthwise else w.swap(0, 1, w.rank)).reverse(*range(2, w.rank))
    return g.apply("Conv", weights, pads=mirrored, dilations=window.dilations, group=group)


def _to_weights(window: Window, wide: Value, narrow: Value, w: Value, group: int) -> Value:
    """A convolution too: rows and channels trade places, and so do strides and dilations."""
    rank, covered = w.rank, window.padded(wide)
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


def _to_bias(g: Value, w: Value) -> Value:
    return g.sum([0, *range(2, w.rank)])
