"""Lays a transparent picture on its background, and refuses one whose drawing would be lost."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from ndserve.core.card import Colour
from ndserve.core.errors import InputError
from ndserve.processing.pictures.strips import convert_strip, cut_strips

_STRIP_PIXELS = 1 << 18
# In levels of 255. Ink that differs less than this from its ground shows a network nothing.
_FAINT = 16


def flatten(stored: Image.Image, background: Colour | None) -> Image.Image:
    """With no background, transparency is dropped, as the training libraries do."""
    if not stored.has_transparency_data:
        return stored
    if background is None:
        if not _has_contrast(stored, slice(0, 3)) and _has_contrast(stored, slice(3, 4)):
            raise InputError(
                "the picture is drawn only in its transparency, which is dropped, so the model "
                "would see one colour. Send an opaque picture, or set what lies under it in "
                'model.toml:\n[image]\nbackground = <"black", "white" or [r, g, b], as in training>'
            )
        # Pillow would warn of dropping it from a palette.
        stored.info.pop("transparency", None)
        return stored
    had_drawing = _has_contrast(stored, slice(0, 4))
    # A second copy of a large picture would double its memory.
    flat = stored if stored.mode == "RGBA" else Image.new("RGBA", stored.size)
    is_changed = False
    for top, strip in _strips(stored):
        is_changed |= strip.getchannel("A").getextrema() != (255, 255)
        ground = Image.new("RGBA", strip.size, (*background, 255))
        flat.paste(Image.alpha_composite(ground, strip), (0, top))
    if is_changed and had_drawing and not _has_contrast(flat, slice(0, 3)):
        raise InputError(
            f"nothing of the picture shows on the model's [image] background, {list(background)}; "
            "draw it in another colour, or send it on a ground of its own"
        )
    return flat


def _has_contrast(picture: Image.Image, bands: slice) -> bool:
    """A photo shows it in its first strip, and so costs little."""
    least, most = np.full(4, 255), np.zeros(4)
    for _, strip in _strips(picture):
        lows, highs = np.transpose(strip.getextrema())
        least, most = np.minimum(least, lows), np.maximum(most, highs)
        if ((most - least)[bands] >= _FAINT).any():
            return True
    return False


def _strips(picture: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Each strip's first row, and its pixels as RGBA."""
    for top, strip in cut_strips(picture, _STRIP_PIXELS):
        rgba = convert_strip(strip, "RGBA")
        if strip.mode.startswith("I"):
            # The transparent level is one of 16 bits, so it is looked for in the unscaled strip.
            rgba.putalpha(Image.fromarray(np.asarray(strip) != picture.info["transparency"]))
        yield top, rgba
