"""Stand-ins for photographs, since noise decodes far slower than one and a drawing far quicker."""

import io

import numpy as np
from PIL import Image


def photo(width: int, height: int, seed: int = 0) -> Image.Image:
    """Noise that fades with frequency as natural scenes do, with more in light than in hue."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    spectrum = np.fft.rfft2(random.standard_normal((4, height, width))) / frequency**1.25
    fields = np.fft.irfft2(spectrum, (height, width))
    light, *hues = fields / fields.std()
    pixels = np.stack([120 + 40 * light + 12 * hue for hue in hues], axis=-1)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def as_jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
