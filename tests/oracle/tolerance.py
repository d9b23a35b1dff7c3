"""The one rule by which two arrays agree."""

from __future__ import annotations

import numpy as np

RELATIVE_ERROR = 1e-4
SMALLEST_SCALE = 1e-3


def difference(got: np.ndarray, want: np.ndarray) -> str | None:
    """How `got` differs from `want`, or None if they agree."""
    if got.shape != want.shape:
        return f"shape {got.shape}, expected {want.shape}"
    finite = np.isfinite(want)
    if not np.array_equal(np.isfinite(got), finite):
        return f"{np.sum(~np.isfinite(got))} values are not finite, expected {np.sum(~finite)}"
    scale = float(np.abs(want[finite]).max(initial=SMALLEST_SCALE))
    error = float(np.abs(got[finite] - want[finite]).max(initial=0))
    if error > RELATIVE_ERROR * scale:
        return f"off by {error:.3g} at a scale of {scale:.3g}"
    return None
