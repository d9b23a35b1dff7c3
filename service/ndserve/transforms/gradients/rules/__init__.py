"""One rule for each ONNX operator, as of opset 21. Importing a module registers its rules."""

from ndserve.transforms.gradients.rules import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    movement,
    normalization,
    pooling,
    products,
    reductions,
    resizing,
)
from ndserve.transforms.gradients.rules.registry import RULES

__all__ = ["RULES"]
