"""Numbers that were written as text."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ndserve.core.source import Array

# pandas, R, databases and spreadsheets write a gap in these ways, which are given in lower case.
GAP_WORDS = frozenset(["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "none"])
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def parse_numbers(cells: Sequence[str], mark: str, *, whole: bool = False) -> Array | None:
    """Give None if any cell is not a number. `whole` keeps integers that a float would round."""
    text = "\0".join(cells)
    # Python would read 1_000 as a number.
    if "_" in text or ("." if mark == "," else ",") in text:
        return None
    plain = text.replace(mark, ".").replace("\u2212", "-").split("\0")
    if len(plain) == len(cells):
        for dtype in (np.int64, np.float64) if whole else (np.float64,):
            with suppress(ValueError, OverflowError):
                return np.array(plain, dtype)
    return None
