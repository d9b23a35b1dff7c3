"""The photos that every model is asked about. Both environments import this."""

import runpy
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

HERE = Path(__file__).parent
PHOTOS = HERE / "recorded/photos"
# The odd sizes put halves into the roundings. In the wide one, half a pixel of a small input is
# several pixels of the photo.
SIZES = {
    "wide": (1501, 843),
    "tall": (335, 602),
    "tiny": (61, 47),
    "gray": (413, 310),
    "rotated": (357, 490),
}
_TURN_CLOCKWISE = 6

draw_scene = runpy.run_path(str(HERE.parents[1] / "models/shapes/recipe/draw.py"))["draw_scene"]


def photo_file(name):
    return PHOTOS / f"{name}.jpg"


def draw_photos():
    """The files are committed, since another JPEG encoder would give other pixels."""
    PHOTOS.mkdir(parents=True, exist_ok=True)
    for seed, (name, size) in enumerate(SIZES.items()):
        image, exif = _textured_scene(np.random.default_rng(seed), *size), Image.Exif()
        if name == "gray":
            image = image.convert("L")
        if name == "rotated":
            image = image.transpose(Image.Transpose.ROTATE_90)
            exif[ExifTags.Base.Orientation] = _TURN_CLOCKWISE
        image.save(photo_file(name), quality=70, optimize=True, exif=exif)


def _textured_scene(rng, width, height):
    """The grain makes a wrong filter, or a crop that is one pixel off, change every value."""
    shapes = []
    while len({kind for kind, _ in shapes}) < 3:
        image, shapes = draw_scene(rng, width, height)
    cell = max(2, width // 250)
    grain = Image.fromarray(rng.integers(0, 256, (height // cell, width // cell, 3), np.uint8))
    return Image.blend(image, grain.resize(image.size, Image.Resampling.BICUBIC), 0.15)
