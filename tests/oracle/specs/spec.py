"""What the recorder needs to know about a network."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..recipe import Recipe


@dataclass(frozen=True)
class Normalizer:
    """An unfitted normalizer."""

    recipe: Recipe

    @property
    def is_multi(self) -> bool:
        return self.recipe.java_class.startswith("Multi")


@dataclass
class Spec:
    family: str
    #: Makes an initialised MultiLayerNetwork or ComputationGraph.
    network: Recipe
    #: In the order of the network's inputs.
    inputs: dict[str, np.ndarray]
    masks: dict[str, np.ndarray] = field(default_factory=dict)
    weights: str = "float"
    normalizer: Normalizer | None = None
    channels_last: bool = False
    #: The time axis of each input and output, if the network can be fed one step at a time.
    time_axes: dict[str, int] = field(default_factory=dict)
    #: From Keras, and so with inputs whose channels come last.
    imported: bool = False
    #: A real architecture: too deep for weights of a fixed scale, too slow to run once per layer.
    large: bool = False
