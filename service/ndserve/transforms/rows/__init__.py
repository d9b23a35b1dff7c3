"""Proves that a foreign graph keeps its rows apart, so that requests may share a batch.

Running samples would prove nothing, so the graph is followed on symbolic sizes (`sizes.py`). Each
operator has a rule, which tells its outputs from what is known of its inputs (`values.py`). An
operator with no rule, or a use that its rule does not cover, ends the analysis with a no.
"""

from ndserve.transforms.rows.analysis import find_row_mixing

__all__ = ["find_row_mixing"]
