"""Checks a model's settings against its graph, and makes its card from the two."""

from collections.abc import Mapping, Sequence

import numpy as np

from ndserve.core.card import (
    FREE,
    Activation,
    Card,
    ImageSpec,
    PixelLimit,
    Shape,
    Signature,
    TensorSpec,
    YoloSpec,
)
from ndserve.core.errors import ModelError, format_toml_key, quoted, unknown
from ndserve.core.scaling import Scaling, Scalings, WrongNormalizer
from ndserve.core.settings import (
    ImageSettings,
    OutputSettings,
    ScalingSettings,
    Settings,
    YoloSettings,
)

# A whole number this many times beyond a picture's range cannot be one of its values.
_FAR_BEYOND = 4


def make_card(
    signature: Signature, settings: Settings, scalings: Scalings, yolo: YoloSpec | None, format: str
) -> Card:
    if settings.yolo:
        stated = _read_yolo(settings.yolo, signature)
        if yolo and stated.output == yolo.output and stated != yolo:
            raise ModelError("model.toml, [yolo]: the network's own YOLO layer says otherwise")
        yolo = stated
    # A step may change the number of classes.
    if settings.labels is not None and not any(x.steps for x in settings.outputs.values()):
        _check_labels(settings.labels, signature, yolo)
    found = _read_image(settings.image, signature, scalings)
    refusal, image = (found, None) if isinstance(found, str) else ("", found)
    return Card(
        signature,
        format,
        labels=settings.labels,
        image=image,
        image_refusal=refusal,
        pixel_limit=_find_pixel_limit(image, signature.inputs[0], scalings) if image else None,
        transform=process if isinstance(process := settings.table.transform, str) else None,
        activations=_find_activations(settings, signature),
        yolo=yolo,
        scaling=scalings.describe(),
        batching=settings.batching,
        max_batch_size=settings.max_batch_size,
        tf32=settings.tf32,
        trial_shapes={signature.inputs[0].name: image.shape} if image else {},
    )


def scalings_in_force(settings: Settings, normalizer: Scalings, signature: Signature) -> Scalings:
    fitted = Scalings() if settings.normalize is False else normalizer
    # DL4J fits statistics to one-hot labels too. Undone on a softmax, they spoil its classes.
    classifiers = {spec.name for spec in signature.outputs if spec.made_by == "softmax"}
    classifiers |= {name for name, x in settings.outputs.items() if x.activation == "softmax"}
    reverted = {
        name: scaling
        for name, scaling in fitted.outputs.items()
        if name not in classifiers and settings.normalize != "inputs"
    }
    return Scalings(
        _join_scalings("input", settings.inputs, fitted.inputs, signature.required_inputs),
        _join_scalings("output", settings.outputs, reverted, signature.outputs),
    )


def _join_scalings(
    side: str,
    sections: Mapping[str, ScalingSettings],
    fitted: Mapping[str, Scaling],
    specs: Sequence[TensorSpec],
) -> dict[str, Scaling]:
    names, scalings = [spec.name for spec in specs], dict(fitted)
    for name, section in sections.items():
        if name not in names:
            raise ModelError(f"model.toml: {unknown(side, name, names)}")
        try:
            scaling = section.make_scaling()
        except ModelError as error:
            raise ModelError(f"model.toml, {side} {quoted(name)}: {error}") from None
        if scaling and name in fitted:
            raise ModelError(
                f"{side} {quoted(name)} is scaled by both the normalizer and model.toml; "
                "remove one, or set normalize = false"
            )
        if scaling:
            scalings[name] = scaling
    for spec in specs:
        if spec.name in scalings and (reason := scalings[spec.name].find_misfit(spec)):
            if spec.name in fitted:
                raise WrongNormalizer(reason)
            raise ModelError(f"model.toml: {reason}")
    return scalings


def _find_activations(settings: Settings, signature: Signature) -> dict[str, Activation]:
    """For each output where the graph or model.toml says: what makes probabilities of it."""
    found: dict[str, Activation] = {}
    for spec in signature.outputs:
        section = settings.outputs.get(spec.name, OutputSettings())
        # After a step, the graph's last operator says nothing about the values.
        stated, made_by = section.activation, None if section.steps else spec.made_by
        if made_by and stated not in (None, "none", made_by):
            raise ModelError(
                f"model.toml, output {quoted(spec.name)}: its activation is {quoted(stated)}, but "
                f"the graph ends in a {made_by} already"
            )
        if activation := "none" if made_by else stated:
            found[spec.name] = activation
    return found


def _read_yolo(settings: YoloSettings, signature: Signature) -> YoloSpec:
    outputs = {spec.name: spec for spec in signature.outputs}
    name = settings.output or next(iter(outputs))
    if name not in outputs:
        raise ModelError(f"model.toml, [yolo]: {unknown('output', name, outputs)}")
    yolo = YoloSpec(name, settings.priors, settings.layout == "nhwc", settings.activated)
    shape, boxes = outputs[name].shape, len(yolo.priors)
    channels = shape[-1 if yolo.channels_last else 1] if len(shape) == 4 else 0
    if channels != FREE and (channels % boxes or channels < 6 * boxes):
        raise ModelError(
            f"model.toml, [yolo]: output {quoted(name)} has shape {list(shape)}; expected rank 4 "
            f"with {boxes} * (5 + classes) channels"
        )
    return yolo


def _check_labels(labels: Sequence[str], signature: Signature, yolo: YoloSpec | None) -> None:
    if yolo:
        shape = next(spec.shape for spec in signature.outputs if spec.name == yolo.output)
        channels = shape[-1 if yolo.channels_last else 1]
        sizes = {len(labels) if channels == FREE else channels // len(yolo.priors) - 5}
    else:
        rows = [spec.shape[1:] or spec.shape for spec in signature.outputs if spec.shape]
        sizes = {size for row in rows for size in (row[0], row[-1]) if size != FREE}
        # One sigmoid unit decides between two classes.
        sizes |= {2} if (1,) in rows else set()
    if sizes and len(labels) not in sizes:
        classes = " or ".join(map(str, sorted(sizes)))
        raise ModelError(
            f"labels.txt or `labels` has {len(labels)} labels, but the output has {classes} classes"
        )


def _read_image(
    settings: ImageSettings, signature: Signature, scalings: Scalings
) -> ImageSpec | str:
    """How pictures are prepared, or why they are refused."""
    spec, *others = signature.required_inputs
    given = settings != ImageSettings()
    scaled = spec.name in scalings.inputs
    has_scaling = scaled or spec.dtype == "uint8" or settings.range is not None
    shape: Shape | None = next((form for form in spec.forms if len(form) == 4), None)
    if shape is None and len(spec.shape) == 2 and given:
        shape = _find_flat_picture(settings, spec)
    if shape is None and len(spec.shape) == 2 and not others:
        return _write_instructions(
            spec, ["height", "width", "channels", *([] if has_scaling else ["range"])]
        )
    if others or shape is None:
        shapes = (f"{quoted(x.name)} {list(x.shape)}" for x in signature.required_inputs)
        reason = f"this model takes no pictures: its input is {' and '.join(shapes)}"
        if given:
            raise ModelError(f"model.toml has an [image] section, but {reason}")
        return reason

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
            raise ModelError(
                f"model.toml, [image]: {key} does not fit the input's shape {list(shape)}"
            )
    if depth not in (1, 3, FREE):
        return f"this model takes no pictures: its input has {depth} channels"
    height, width = settings.height or height, settings.width or width
    known = {"height": height > 0, "width": width > 0, "channels": channels, "range": has_scaling}
    if channels is None or not all(known.values()):
        return _write_instructions(spec, [key for key, value in known.items() if not value])
    scale, offset = _read_pixel_scaling(settings, 1 if channels == "gray" else 3)
    if scaled and not settings.scale_twice and (set(scale), set(offset)) != ({1.0}, {0.0}):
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
        settings.resize,
        scale,
        offset,
        settings.filter,
        settings.background_colour,
    )


def _find_pixel_limit(image: ImageSpec, spec: TensorSpec, scalings: Scalings) -> PixelLimit | None:
    """Set where pictures are scaled to far less than 0 to 255, which an array never is."""
    lows, highs = np.array(image.offset), 255 * np.array(image.scale) + image.offset
    most = _FAR_BEYOND * max(np.abs([lows, highs]).max(), 1)
    scaling = scalings.inputs.get(spec.name)
    if most >= 255 or (scaling and min(scaling.spread) > most):
        return None
    advice = f"Send the picture's file, or send pixel * {_format_numbers(image.scale)}"
    advice += f" + {_format_numbers(image.offset)}" if any(image.offset) else ""
    if not scaling and len({*lows}) == len({*highs}) == 1:
        advice = "\n".join([
            f"{advice}. Or have the model scale arrays as it does pictures, in model.toml:",
            f"[inputs.{format_toml_key(spec.name)}]\nmin = 0\nmax = 255",
            f"range = [{lows[0]:.9g}, {highs[0]:.9g}]",
            "[image]\nrange = [0, 255]  # and no mean or std",
        ])  # fmt: skip
    return PixelLimit(spec.name, float(most), advice)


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
    if {mean.size, std.size} - {1, depth} or not std.all() or low == high:
        raise ModelError(
            f"model.toml, [image]: mean and std need 1 or {depth} values, std must not be 0, "
            "and range must not be empty"
        )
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
