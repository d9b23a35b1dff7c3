"""Pictures of any size that stand in for photographs, and crops of a few real ones."""

import io
from itertools import cycle, islice

import numpy as np
from PIL import Image

from tests.libraries.environment import ENVIRONMENT

# The libraries come with these.
_PHOTOGRAPHS = (
    *("ultralytics/assets/bus.jpg", "ultralytics/assets/zidane.jpg"),
    *("sklearn/datasets/images/china.jpg", "sklearn/datasets/images/flower.jpg"),
    "matplotlib/mpl-data/sample_data/grace_hopper.jpg",
)


def photo(width: int, height: int, seed: int = 0) -> Image.Image:
    """Noise that fades with frequency as natural scenes do, with more in light than in hue.

    Plain noise decodes far slower than a photograph, and a drawing far quicker.
    """
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    spectrum = np.fft.rfft2(random.standard_normal((4, height, width))) / frequency**1.25
    fields = np.fft.irfft2(spectrum, (height, width))
    light, *hues = fields / fields.std()
    pixels = np.stack([120 + 40 * light + 12 * hue for hue in hues], axis=-1)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def crop_photographs(count: int, seed: int) -> list[bytes]:
    """A trained classifier has no clear answer to noise. Each crop cuts up to 30% off each edge."""
    packages = next(ENVIRONMENT.glob("lib/python*/site-packages"))
    random, jpegs = np.random.default_rng(seed), []
    for name in islice(cycle(_PHOTOGRAPHS), count):
        with Image.open(packages / name) as picture:
            corners = abs([0, 0, 1, 1] - random.uniform(0, 0.3, 4)) * (picture.size * 2)
            jpegs.append(as_jpeg(picture.crop(corners.tolist())))
    return jpegs


def as_jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
