"""Draws the picture that was sent: as it is, with boxes, or under an explanation's heat."""

import base64
import colorsys
import io
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from ndserve.core.card import Colour, ImageSpec
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.results import Detection, Thumbnail
from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import open_picture
from ndserve.processing.pictures.geometry import Frame, stretch
from ndserve.processing.pictures.resizing import resize

_Size = tuple[int, int]

_LONGEST_SIDE = 2048
# A JPEG's noise shows in a small picture, and a large photo is ten times the size as a PNG.
_LONGEST_PNG_SIDE = 256
_THUMBNAIL_OPTIONS = {"jpeg": {"quality": 90}, "png": {"compress_level": 1}}
_LONGEST_LABEL = 32
# Text is the slow part, and more captions than this only cover each other.
_MOST_CAPTIONS = 300
_SMALLEST_TEXT = 10
# Steps of the golden ratio keep the hues of any few classes far apart.
_HUE_STEP = 0.618034

# Gradients are speckled. This is the blur's radius, as a part of the input's longer side.
_BLUR = 1 / 64
# The picture is gray and no brighter than this, so that all colour is heat.
_BACKDROP = 150
_COLD, _WARM, _HOT = (90, 0, 160), (240, 40, 20), (255, 250, 120)
_OPACITY = [round(240 * min(1, (level / 170) ** 0.8)) for level in range(256)]


def draw_boxes(
    data: bytes, detections: Sequence[Detection], limits: Limits, background: Colour | None = None
) -> bytes:
    """Make a PNG of the upright picture with its boxes, at most 2048 pixels a side."""
    return _draw_detections(*_decode_reduced(data, limits, background), detections)


def draw_boxes_on_array(array: Array, spec: ImageSpec, detections: Sequence[Detection]) -> bytes:
    """Do the same for an input of one picture, which may be of another size than `spec` gives."""
    return _draw_detections(*_unscale_reduced(array, spec), detections)


def preview_file(data: bytes, limits: Limits, background: Colour | None) -> Thumbnail:
    picture, size = _decode_reduced(data, limits, background)
    return _make_thumbnail(picture, size, "jpeg" if max(size) > _LONGEST_PNG_SIDE else "png")


def preview_array(array: Array, spec: ImageSpec) -> Thumbnail:
    return _make_thumbnail(*_unscale_reduced(array, spec), "png")


def _make_thumbnail(picture: Image.Image, size: _Size, kind: str) -> Thumbnail:
    picture.save(file := io.BytesIO(), kind, **_THUMBNAIL_OPTIONS[kind])
    url = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"width": size[0], "height": size[1], "url": url}


def _decode_reduced(
    data: bytes, limits: Limits, background: Colour | None
) -> tuple[Image.Image, _Size]:
    """Give the upright picture, reduced if it is large, and its own size."""
    with open_picture(data, limits, background) as source:
        planes = resize(source, stretch(source.size, _reduce_size(source.size)), "fast", gray=False)
    return Image.fromarray(planes.transpose(1, 2, 0)), source.size


def _unscale_reduced(array: Array, spec: ImageSpec) -> tuple[Image.Image, _Size]:
    """Do the same for an input, by undoing its scaling."""
    planes = _split_planes(array, spec)
    bands = []
    for plane, scale, offset in zip(planes, spec.scale, spec.offset, strict=True):
        with np.errstate(all="ignore"):
            levels = np.nan_to_num((plane.astype(np.float32) - offset) / scale, copy=False)
        bands.append(Image.fromarray(np.rint(levels.clip(0, 255)).astype(np.uint8)))
    ordered = {"rgb": bands, "bgr": bands[::-1], "gray": bands * 3}[spec.channels]
    whole = Image.merge("RGB", ordered)
    return whole.resize(_reduce_size(whole.size), Image.Resampling.BILINEAR), whole.size


def _split_planes(array: Array, spec: ImageSpec) -> Array:
    if array.shape == (1, np.prod(spec.shape)):
        array = array.reshape(spec.shape)
    depth = len(spec.scale)
    if array.ndim == 4 and len(array) == 1 and array.size:
        planes: Array = array[0].transpose(2, 0, 1) if spec.channels_last else array[0]
        if len(planes) == depth:
            return planes
    raise InputError(
        f"one picture is drawn at a time, such as {list(spec.shape)}; "
        f"got an array of shape {list(array.shape)}"
    )


def _reduce_size(size: _Size) -> _Size:
    ratio = min(1, _LONGEST_SIDE / max(size))
    return max(1, round(size[0] * ratio)), max(1, round(size[1] * ratio))


def _draw_detections(canvas: Image.Image, size: _Size, detections: Sequence[Detection]) -> bytes:
    """The boxes are in pixels of a picture of `size`, which the canvas may be a reduction of."""
    pen = ImageDraw.Draw(canvas)
    font = ImageFont.load_default(max(_SMALLEST_TEXT, max(canvas.size) // 50))
    thickness = max(1, round(max(canvas.size) / 350))
    # The best come last, and so lie on top.
    ranked = sorted(detections, key=lambda found: found.confidence)
    corners = np.nan_to_num([found.box for found in ranked]).reshape(-1, 2, 2).clip(0, size)
    corners = np.rint(np.sort(corners, axis=1) * np.divide(canvas.size, size))
    boxes = np.minimum(corners, np.subtract(canvas.size, 1)).reshape(-1, 4).astype(int).tolist()
    placed = list(zip(ranked, boxes, strict=True))
    for found, box in placed:
        pen.rectangle(box, outline=_choose_colour(found), width=thickness)
    for found, (x, y, _, _) in placed[-_MOST_CAPTIONS:]:
        text = make_caption(found)
        _, top, right, bottom = font.getbbox(text)
        width, height = right + 2 * thickness, bottom - top + 2 * thickness
        # The caption goes above the box where there is room, and else inside it.
        x, y = max(0, min(x, canvas.width - width)), y - height if y >= height else y
        pen.rectangle((x, y, x + width - 1, y + height - 1), fill=_choose_colour(found))
        pen.text((x + thickness, y + thickness - top), text, fill="black", font=font)
    canvas.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def make_caption(found: Detection) -> str:
    """Pillow's built-in font covers ASCII, so a label that needs more gains its class's number."""
    letters = unicodedata.normalize("NFKD", found.label[:_LONGEST_LABEL])
    plain = " ".join("".join(c for c in letters if not unicodedata.combining(c)).split())
    shown, missing = re.subn("[^ -~]", "?", plain[:_LONGEST_LABEL])
    if len(found.label) > _LONGEST_LABEL:
        shown += "..."
    if missing or not shown:
        shown = f"{shown if shown.strip('?. ') else 'class'} #{found.class_index}"
    return f"{shown} {found.confidence:.2f}"


def _choose_colour(found: Detection) -> tuple[int, ...]:
    """The colour is light enough for black text."""
    shares = colorsys.hsv_to_rgb(found.class_index * _HUE_STEP % 1, 0.65, 1)
    return tuple(round(255 * share) for share in shares)


def draw_heat(
    data: bytes, frame: Frame, heat: Array, limits: Limits, background: Colour | None = None
) -> bytes:
    """Make a PNG of the upright picture at its own size. `heat` covers the whole input."""
    with open_picture(data, limits, background) as source:
        [gray] = resize(source, stretch(source.size, source.size), "pillow", gray=True)
    return _overlay(Image.fromarray(gray), frame, heat)


def draw_heat_on_array(planes: Array, heat: Array) -> bytes:
    """Do the same for [channels, height, width] in any units."""
    with np.errstate(all="ignore"):
        gray = planes.mean(axis=0, dtype=np.float32)
        return _overlay(_to_gray_levels(gray - gray.min()), Frame(*gray.shape[::-1]), heat)


def _overlay(gray: Image.Image, frame: Frame, heat: Array) -> bytes:
    blur = ImageFilter.GaussianBlur(_BLUR * max(heat.shape))
    blurred = _to_gray_levels(frame.crop(heat)).filter(blur)
    # What a crop left out stays gray.
    x1, y1, x2, y2 = np.rint(frame.find_seen()).astype(int).tolist()
    seen = max(1, x2 - x1), max(1, y2 - y1)
    levels = _to_gray_levels(np.asarray(blurred)).resize(seen, Image.Resampling.BILINEAR)
    canvas = gray.point(lambda level: level * _BACKDROP // 255).convert("RGB")
    canvas.paste(ImageOps.colorize(levels, _COLD, _HOT, _WARM), (x1, y1), levels.point(_OPACITY))
    # `ndserve explain` replaces only a PNG that has this mark.
    mark = PngInfo()
    mark.add_text("Software", "ndserve")
    canvas.save(file := io.BytesIO(), "PNG", compress_level=1, pnginfo=mark)
    return file.getvalue()


def _to_gray_levels(values: Array) -> Image.Image:
    """The levels run from 0 to the highest value."""
    values = np.nan_to_num(values, posinf=0).clip(0)
    return Image.fromarray(np.rint(values / (values.max() or 1) * 255).astype(np.uint8))
