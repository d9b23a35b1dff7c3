"""Checks the `[image]` settings against a graph, and works out how pictures are prepared."""

import math
from collections.abc import Sequence

import numpy as np

from ndserve.core.card import FREE, ImageSpec, PixelLimit, Shape, Signature, TensorSpec
from ndserve.core.errors import ModelError, format_toml_key, listed, quoted, unknown
from ndserve.core.scaling import Scalings
from ndserve.core.settings import LONGEST_INPUT_SIDE, ImageSettings, to_colour

# A whole number this many times beyond a picture's range cannot be one of its values.
_FAR_BEYOND = 4
# transformers gives this name to the input that tells a batch's pictures from their padding.
_MASK = "pixel_mask"
_USUAL_PADDING = 128


class Misfit(ModelError):
    """One key of `[image]` disagrees with the graph, or with another key."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"model.toml, [image]: {key} {problem}")
        self.key, self.problem = key, problem


def find_picture_inputs(signature: Signature) -> list[TensorSpec]:
    """Find the inputs that have the rank of a batch of pictures."""
    specs = (spec for spec in signature.required_inputs if spec.name != _MASK)
    return [spec for spec in specs if any(len(form) == 4 for form in spec.forms)]


def make_image_spec(
    settings: ImageSettings, signature: Signature, scalings: Scalings
) -> ImageSpec | str:
    """Tell how pictures are prepared, or why they are refused."""
    spec, given = _choose_input(settings, signature), settings != ImageSettings()
    shape: Shape | None = next((x for x in spec.forms if len(x) == 4), None) if spec else None
    if spec is None or (shape is None and len(spec.shape) != 2):
        shapes = (f"{quoted(x.name)} {list(x.shape)}" for x in signature.required_inputs)
        reason = f"this model takes no pictures: its input is {' and '.join(shapes)}"
        if names := [x.name for x in find_picture_inputs(signature)]:
            reason += f". Say which takes them in model.toml:\n[image]\ninput = <{listed(names)}>"
        if given:
            raise ModelError(f"model.toml has an [image] section, but {reason}")
        return reason
    has_scaling = is_scaled_already(spec, scalings) or settings.range is not None
    if not (shape := shape or _find_flat_picture(settings, spec)):
        missing = ["height", "width", "channels", *([] if has_scaling else ["range"])]
        return _write_instructions(spec, missing)

    last = _is_channels_last(settings, spec, shape)
    _, depth, height, width = (shape[0], shape[3], *shape[1:3]) if last else shape
    channels = settings.channels or ("gray" if depth == 1 else None)
    wanted = {
        "height": (height, settings.height),
        "width": (width, settings.width),
        "channels": (depth, channels and (1 if channels == "gray" else 3)),
    }
    for key, (fixed, stated) in wanted.items():
        if stated and fixed not in (FREE, stated):
            raise Misfit(key, f"does not fit the input's shape {list(shape)}")
    if depth not in (1, 3, FREE):
        return f"this model takes no pictures: its input has {depth} channels"
    if settings.resize == "shorter":
        height = width = _read_shorter_side(settings, shape, (height, width))
    height, width = settings.height or height, settings.width or width
    known = {"height": height > 0, "width": width > 0, "channels": channels, "range": has_scaling}
    if channels is None or not all(known.values()):
        return _write_instructions(spec, [key for key, value in known.items() if not value])
    scale, offset = _read_pixel_scaling(settings, 1 if channels == "gray" else 3)
    is_scaled_twice = spec.name in scalings.inputs and (set(scale), set(offset)) != ({1.0}, {0.0})
    if is_scaled_twice and not settings.scale_twice:
        raise ModelError(
            f"model.toml, [image]: input {quoted(spec.name)} already has scaling "
            f"({scalings.inputs[spec.name]}), so pictures would be scaled twice. Remove range, "
            "mean and std, or set scale_twice = true"
        )
    return ImageSpec(
        height,
        width,
        channels,
        last,
        settings.resize or "stretch",
        scale,
        offset,
        settings.filter or "opencv",
        background=None if settings.background is None else to_colour(settings.background),
        resize_to=_read_resize_to(settings, height, width),
        longest_side=settings.longest_side,
        first_resize=settings.first_resize,
        rounding=settings.rounding or "nearest",
        padding=to_colour(_USUAL_PADDING if settings.padding is None else settings.padding),
        position=settings.position or "centre",
        input=spec.name,
        mask=_MASK if any(x.name == _MASK for x in signature.required_inputs) else None,
    )


def is_scaled_already(spec: TensorSpec, scalings: Scalings) -> bool:
    """Tell whether an input takes pixels as they are, from 0 to 255."""
    return spec.name in scalings.inputs or spec.dtype == "uint8"


def _choose_input(settings: ImageSettings, signature: Signature) -> TensorSpec | None:
    specs = {spec.name: spec for spec in signature.required_inputs}
    if settings.input is None:
        found = find_picture_inputs(signature) or list(specs.values())
        return found[0] if len(found) == 1 else None
    if settings.input not in specs:
        raise ModelError(f"model.toml, [image]: {unknown('input', settings.input, specs)}")
    return specs[settings.input]


def _read_shorter_side(settings: ImageSettings, shape: Shape, sides: Shape) -> int:
    if sides != (FREE, FREE):
        raise Misfit("resize", f"gives sizes that vary, but the input's shape is {list(shape)}")
    for key in "height", "width", "crop_fraction":
        if getattr(settings, key):
            raise Misfit(key, 'does not go with resize = "shorter"')
    if not isinstance(settings.resize_to, int):
        raise Misfit("resize_to", "must be one number, the length of the shorter side")
    return min(settings.resize_to, settings.longest_side or settings.resize_to)


def _read_resize_to(settings: ImageSettings, height: int, width: int) -> tuple[int, int] | None:
    size, fraction = settings.resize_to, settings.crop_fraction
    key = "crop_fraction" if fraction else "resize_to"
    if settings.longest_side and settings.resize != "shorter":
        raise Misfit("longest_side", 'is only for resize = "shorter"')
    if size and fraction:
        raise Misfit(key, "and resize_to say the same thing; remove one")
    if (size or fraction) and settings.resize == "dl4j-crop":
        raise Misfit(key, 'does not go with resize = "dl4j-crop"')
    if fraction:
        size = math.floor(height / fraction), math.floor(width / fraction)
        if not 0 < min(size) <= max(size) <= LONGEST_INPUT_SIDE:
            raise Misfit(key, f"would resize pictures to {list(size)}")
    return (size, size) if isinstance(size, int) else (size[0], size[1]) if size else None


def find_pixel_limit(image: ImageSpec, scalings: Scalings) -> PixelLimit | None:
    """Set where pictures are scaled to far less than 0 to 255, which an array never is."""
    lows, highs = np.array(image.offset), 255 * np.array(image.scale) + image.offset
    most = _FAR_BEYOND * max(np.abs([lows, highs]).max(), 1)
    scaling = scalings.inputs.get(image.input)
    if most >= 255 or (scaling and min(scaling.spread) > most):
        return None
    advice = f"Send the picture's file, or send pixel * {_format_numbers(image.scale)}"
    advice += f" + {_format_numbers(image.offset)}" if any(image.offset) else ""
    if not scaling and len({*lows}) == len({*highs}) == 1:
        advice = "\n".join([
            f"{advice}. Or have the model scale arrays as it does pictures, in model.toml:",
            f"[inputs.{format_toml_key(image.input)}]\nmin = 0\nmax = 255",
            f"range = [{lows[0]:.9g}, {highs[0]:.9g}]",
            "[image]\nrange = [0, 255]  # and no mean or std",
        ])  # fmt: skip
    return PixelLimit(image.input, float(most), advice)


def _format_numbers(values: Sequence[float]) -> str:
    shown = [f"{value:.9g}" for value in values]
    return shown[0] if len(set(shown)) == 1 else f"[{', '.join(shown)}]"


def _find_flat_picture(settings: ImageSettings, spec: TensorSpec) -> Shape | None:
    """The shape of a picture that the network takes as one flat row."""
    if not (settings.height and settings.width):
        return None
    depth, rest = divmod(spec.shape[1], settings.height * settings.width)
    if rest or depth not in (1, 3):
        raise ModelError(
            f"model.toml, [image]: that size does not fill a row of {spec.shape[1]} values"
        )
    sides = (settings.height, settings.width)
    return (FREE, *sides, depth) if settings.layout == "nhwc" else (FREE, depth, *sides)


def _is_channels_last(settings: ImageSettings, spec: TensorSpec, shape: Shape) -> bool:
    if settings.layout:
        return settings.layout == "nhwc"
    first, last = shape[1] in (1, 3), shape[3] in (1, 3)
    return last if first != last else bool(spec.channels_last)


def _read_pixel_scaling(
    settings: ImageSettings, depth: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    low, high = settings.range or (0.0, 255.0)
    mean = np.ravel(0.0 if settings.mean is None else settings.mean)
    std = np.ravel(1.0 if settings.std is None else settings.std)
    for key, values in ("mean", mean), ("std", std):
        if values.size not in (1, depth):
            raise Misfit(key, f"has {values.size} values; mean and std need 1 or {depth} values")
    if not std.all():
        raise Misfit("std", "must not be 0")
    if low == high:
        raise Misfit("range", "must not be empty")
    with np.errstate(all="ignore"):
        scale, offset = (np.broadcast_to(v / std, depth) for v in ((high - low) / 255, low - mean))
        if not np.isfinite(np.array([scale, offset], np.float32)).all():
            raise ModelError("model.toml, [image]: range, mean and std do not fit in float32")
    return tuple(scale.tolist()), tuple(offset.tolist())


def _write_instructions(spec: TensorSpec, missing: Sequence[str]) -> str:
    """No value is suggested, since a wrong one would load and give plausible wrong answers."""
    lines = {
        "height": "height = <the height that it was trained at>",
        "width": "width = <the width that it was trained at>",
        "channels": 'channels = <"bgr" if DL4J\'s image loader read them, or "rgb" or "gray">',
        "range": "range = <what pixels 0 and 255 became, as [low, high]>\n"
        "mean = <what was then subtracted from each channel, or 0>\n"
        "std = <what each channel was then divided by, or 1>",
    }
    return "\n".join([
        f"pictures are refused until it is known how they were prepared for input "
        f"{quoted(spec.name)} {list(spec.shape)}. Add these lines to model.toml, with the values "
        "from its training:",
        "[image]",
        *(lines[key] for key in missing),
        "# Set resize and filter too, unless pictures were stretched as DL4J or OpenCV does it.",
    ])  # fmt: skip
