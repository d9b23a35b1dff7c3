"""Reads timm's config.json."""

from dataclasses import replace

from ndserve.core.card import FREE, Signature, Sourced
from ndserve.core.errors import ModelError, quoted
from ndserve.core.settings import CropFraction, Side
from ndserve.formats.detector_spec import IMAGENET
from ndserve.formats.libraries.side_files import (
    Deviations,
    Means,
    SideFile,
    Unsupported,
    find_logits,
)
from ndserve.formats.library_settings import LibrarySettings

_DEFAULTS = IMAGENET | {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
}
_CHOICES = {
    "interpolation": {"bilinear": "pillow", "bicubic": "bicubic"},
    "crop_mode": {"center": "crop", "squash": "stretch", "border": "letterbox"},
}


def is_timm(config: SideFile) -> bool:
    """Older releases wrote the keys of `pretrained_cfg` at the top."""
    return config.has("pretrained_cfg") or all(map(config.has, ("architecture", "crop_pct")))


def read_config(config: SideFile, signature: Signature, found: LibrarySettings) -> None:
    pretrained = config.get_table("pretrained_cfg") if config.has("pretrained_cfg") else config
    pretrained = replace(pretrained, defaults=_DEFAULTS, defaults_source="the defaults of timm")
    _read_classes(config, pretrained, signature, found)
    try:
        _read_preparation(pretrained, found)
    except Unsupported as error:
        found.refusals["pictures"] = error.make_refusal()


def _read_classes(
    config: SideFile, pretrained: SideFile, signature: Signature, found: LibrarySettings
) -> None:
    """The top of the file describes the network as it is, which may have been fine-tuned."""
    counted = config if config.has("num_classes") else pretrained
    classes, logits = counted.get("num_classes", int), find_logits(signature)
    if not (classes and logits):
        return
    if (width := (logits.shape or (FREE,))[-1]) not in (FREE, classes):
        # A network that is exported without its head gives features.
        if width == config.get("num_features", int):
            return
        raise ModelError(
            f"{counted.locate('num_classes')} is {classes}, but the output {quoted(logits.name)} "
            f"has {width} values in a row"
        )
    activation = "softmax" if classes > 1 else "sigmoid"
    found.activations[logits.name] = Sourced(activation, counted.locate("num_classes"))
    places = (config, "label_names"), (pretrained, "label_names"), (config, "labels")
    found.labels = next(filter(None, (file.get_labels(key) for file, key in places)), None)


def _read_preparation(file: SideFile, found: LibrarySettings) -> None:
    chosen = {}
    for key, choices in _CHOICES.items():
        if (value := file.get(key, str)) not in choices:
            raise Unsupported(f"{file.locate(key)} is {quoted(value)}")
        chosen[key] = choices[value]
    depth, height, width = file.get("input_size", tuple[Side, Side, Side])
    if depth not in (1, 3):
        raise Unsupported(f"{file.locate('input_size')} has {depth} channels")
    add, mean = found.add_image_keys, file.get("mean", Means)
    channels = "gray" if depth == 1 else "rgb"
    add(file.locate("input_size"), height=height, width=width, channels=channels)
    add(file.locate("crop_mode"), resize=chosen["crop_mode"])
    add(file.locate("crop_pct"), crop_fraction=file.get("crop_pct", CropFraction))
    add(file.locate("interpolation"), filter=chosen["interpolation"])
    add(file.defaults_source, rounding="timm", range=(0, 1))
    add(file.locate("mean"), mean=mean)
    add(file.locate("std"), std=file.get("std", Deviations))
    if chosen["crop_mode"] == "letterbox":
        means = mean if isinstance(mean, tuple) else (mean,)
        levels = tuple(min(255, max(0, round(255 * value))) for value in means)
        add(file.locate("mean"), padding=levels if len(levels) == 3 else max(levels, default=0))
