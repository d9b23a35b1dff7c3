"""Reads preprocessor_config.json as the class of transformers that it names would."""

import re
from dataclasses import replace
from typing import Any

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.settings import CropFraction, Side, Sides
from ndserve.formats.detector_spec import IMAGENET
from ndserve.formats.libraries.side_files import Deviations, Means, Positive, SideFile, Unsupported
from ndserve.formats.library_settings import LibrarySettings

_BILINEAR, _BICUBIC = 2, 3
_FILTERS = {_BILINEAR: "pillow", _BICUBIC: "bicubic"}
# From this size on, ConvNext's processor stretches a picture and does not crop it.
_CONVNEXT_STRETCHES = 384

_BASE = {
    "do_resize": True,
    "size": 224,
    # This tells whether a lone number as `size` is both sides, or the shorter.
    "default_to_square": True,
    "resample": _BICUBIC,
    "do_center_crop": False,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_IMAGENET = {"image_mean": IMAGENET["mean"], "image_std": IMAGENET["std"]}
_CROP = {"default_to_square": False, "do_center_crop": True, "crop_size": 224}
_CLIP = _CROP | {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_MOBILENET = _CROP | {"size": 256, "resample": _BILINEAR}
_DETR = _IMAGENET | {"default_to_square": False, "resample": _BILINEAR}
_VARYING_DETR = _DETR | {"size": {"shortest_edge": 800, "longest_edge": 1333}, "max_size": 1333}
# Each class has its own defaults, over those of `_BASE`.
_CLASSES: dict[str, dict[str, Any]] = {
    "Beit": {"crop_size": 224},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConditionalDetr": _VARYING_DETR,
    "ConvNext": {"default_to_square": False, "size": 384, "crop_pct": 0.875},
    "DeformableDetr": _VARYING_DETR,
    "DeiT": {"size": 256, "do_center_crop": True, "crop_size": 224},
    "Detr": _VARYING_DETR,
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "Pvt": _IMAGENET,
    "RTDetr": _DETR | {"size": {"height": 640, "width": 640}, "do_normalize": False},
    "Siglip": {"default_to_square": False, "size": {"height": 224, "width": 224}},
    "ViT": {"resample": _BILINEAR},
}
# An older file names no class, and the `model_type` in config.json then decides.
_MODEL_TYPES = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 focalnet hiera",
    "CLIP": "clip",
    "ConditionalDetr": "conditional_detr",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "DeformableDetr": "deformable_detr",
    "DeiT": "deit",
    "Detr": "detr table-transformer",
    "MobileNetV1": "mobilenet_v1",
    "MobileNetV2": "mobilenet_v2",
    "Pvt": "pvt pvt_v2",
    "RTDetr": "rt_detr",
    "Siglip": "siglip",
    "ViT": "dinat swiftformer swin swinv2 vit vit_mae vit_msn",
}
_CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
_CLASS_SUFFIX = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")

# These act only on annotations, on batches or on arrays, or they are read below.
_KNOWN = {*_BASE, *_CLASS_KEYS} | set(
    """crop_pct crop_size max_size do_pad pad_and_return_pixel_mask do_convert_rgb format
    do_convert_annotations do_reduce_labels reduce_labels data_format input_data_format device
    disable_grouping return_tensors return_segmentation_masks image_seq_length processor_class
    _processor_class _valid_processor_keys transformers_version""".split()
)
_CHANGES_PICTURES = re.compile(
    r"^do_|auto_map|size|pad|crop|scal|resampl|interpol|mean|std|flip|channel|colou?r|normal|_top"
)


def read_processor(file: SideFile, config: SideFile, found: LibrarySettings) -> None:
    name = _choose_class(file, config)
    source = f"the defaults of {name}ImageProcessor"
    # A null turns a step off, and does not leave it to the default.
    values = {
        key: False if x is None and key.startswith("do_") else x for key, x in file.values.items()
    }
    file = replace(file, values=values, defaults=_BASE | _CLASSES[name], defaults_source=source)
    unread = [key for key, value in file.values.items() if value and key not in _KNOWN]
    for key in filter(_CHANGES_PICTURES.search, unread):
        raise Unsupported(f"{file.name} has {quoted(key)}, which would change the picture")
    if unread:
        found.ignored.append(f"{listed(unread)} in {file.name}")
    if not file.get("do_resize", bool):
        raise Unsupported(f"{file.locate('do_resize')} is false")
    if (resample := file.get("resample", int)) not in _FILTERS:
        raise Unsupported(f"{file.locate('resample')} is {resample}, and not bilinear or bicubic")

    add = found.add_image_keys
    if name == "ConvNext":
        _read_convnext_geometry(file, found)
    else:
        # DETR's processors never crop.
        _read_geometry(file, None if name.endswith("Detr") else _read_crop(file), found)
    add(file.locate("resample"), filter=_FILTERS[resample])
    add(source, rounding="transformers", channels="rgb")
    if config.values.get("num_channels") == 1:
        add(config.locate("num_channels"), channels="gray")
    if file.get("do_rescale", bool):
        add(file.locate("rescale_factor"), range=(0, 255 * file.get("rescale_factor", Positive)))
    else:
        add(file.locate("do_rescale"), range=(0, 255))
    if file.get("do_normalize", bool):
        add(file.locate("image_mean"), mean=file.get("image_mean", Means))
        add(file.locate("image_std"), std=file.get("image_std", Deviations))


def _choose_class(file: SideFile, config: SideFile) -> str:
    for key in filter(file.has, _CLASS_KEYS):
        stated = file.get(key, str)
        if (name := _CLASS_SUFFIX.sub("", stated)) not in _CLASSES:
            raise Unsupported(f"{file.locate(key)} is {quoted(stated)}, which is not a known class")
        return name
    model_type = config.values.get("model_type")
    for name, types in _MODEL_TYPES.items():
        if model_type in types.split():
            return name
    raise Unsupported(f"{file.name} has no `image_processor_type`, on which its meaning depends")


def _read_geometry(file: SideFile, crop: dict[str, int] | None, found: LibrarySettings) -> None:
    add, source = found.add_image_keys, file.locate("size")
    size = _read_size(file, "size", is_square=file.get("default_to_square", bool))
    match size:
        case {"height": height, "width": width, **rest} if not rest:
            add(source, resize="stretch", height=height, width=width)
            if crop:
                add(source, resize_to=(height, width))
        case {"shortest_edge": side, **rest} if not rest:
            add(source, resize="crop" if crop else "shorter", resize_to=side)
        case {"shortest_edge": side, "longest_edge": longest, **rest} if not (rest or crop):
            add(source, resize="shorter", resize_to=side, longest_side=longest)
        case _:
            raise Unsupported(f"{source} is {quoted(size)}")
    if crop:
        add(file.locate("crop_size"), **crop, padding=0)


def _read_convnext_geometry(file: SideFile, found: LibrarySettings) -> None:
    size = _read_size(file, "size", is_square=False)
    if (side := size.get("shortest_edge")) is None:
        raise ModelError(f"{file.locate('size')} is {quoted(size)}; expected a shortest_edge")
    if _read_crop(file) not in (None, {"height": side, "width": side}):
        raise Unsupported(f"{file.locate('crop_size')} asks for a second crop")
    crops = side < _CONVNEXT_STRETCHES
    resize = "crop" if crops else "stretch"
    found.add_image_keys(file.locate("size"), resize=resize, height=side, width=side)
    if crops:
        fraction = file.get("crop_pct", CropFraction)
        found.add_image_keys(file.locate("crop_pct"), crop_fraction=fraction, padding=0)


def _read_crop(file: SideFile) -> dict[str, int] | None:
    if not file.get("do_center_crop", bool):
        return None
    size = _read_size(file, "crop_size", is_square=True)
    if size.keys() != {"height", "width"}:
        raise ModelError(
            f"{file.locate('crop_size')} needs a height and a width, for do_center_crop"
        )
    return size


def _read_size(file: SideFile, key: str, *, is_square: bool) -> dict[str, int]:
    size = file.get(key, Side | Sides | dict[str, Side | None])
    if isinstance(size, int):
        longest = file.get("max_size", Side) if "max_size" in file.defaults else None
        size = (size, size) if is_square else {"shortest_edge": size, "longest_edge": longest}
    if isinstance(size, tuple):
        size = {"height": size[0], "width": size[1]}
    return {name: side for name, side in (size or {}).items() if side}
