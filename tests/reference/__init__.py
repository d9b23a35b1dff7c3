"""Slow, obvious float64 NumPy for every layer, written from DL4J's source and not from ours.

It reads only the fields of a layer and imports nothing from ndserve. Where a network written in
Python departs on purpose from an oddity of DL4J, it follows the Python network.
"""

from . import (  # noqa: F401 (importing a family registers its rules)
    attention,
    capsules,
    convolution,
    dense,
    normalization,
    pointwise,
    pooling,
    recurrent,
    reshaping,
    spatial,
    vertices,
    wrappers,
)
from .activations import ACTIVATIONS, activate
from .dispatch import RULES, Feeds, forward
from .runner import named_calls, run_graph, run_stack

__all__ = [
    "ACTIVATIONS",
    "RULES",
    "Feeds",
    "activate",
    "forward",
    "named_calls",
    "run_graph",
    "run_stack",
]
