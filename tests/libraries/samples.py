"""A few values that stand for a whole prepared picture. Both environments import this."""

import numpy as np

_COUNT = 300
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sample(pixels):
    """These places are spread evenly, and never fall in step with the rows."""
    places = np.arange(_COUNT) * _GOLDEN_RATIO % 1 * pixels.size
    return pixels.ravel()[places.astype(int)].astype("float32")
