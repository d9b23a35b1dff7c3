"""The generations of DL4J between which some layer's arithmetic changed."""

import re
from enum import IntEnum


class Release(IntEnum):
    """Each is named for its first release. Exports store these names."""

    V0 = 1
    ALPHA = 2
    BETA2 = 3
    BETA4 = 4
    BETA7 = 5
    M1 = 6


_NAMES = {
    r"0\.\d(\.\d)?": Release.V0,
    r"alpha|beta": Release.ALPHA,
    r"beta[23]": Release.BETA2,
    r"beta[456]": Release.BETA4,
    # "old" and "new" are the two layouts of Convolution1DLayer's weights.
    r"beta7|old": Release.BETA7,
    r"m[12](\.1)?|new": Release.M1,
}


def parse_release(name: str) -> Release | None:
    """The generation of a release such as "0.9.1", "beta7" or "1.0.0-M2.1"."""
    short = name.lower().removeprefix("1.0.0-")
    return next((release for form, release in _NAMES.items() if re.fullmatch(form, short)), None)
