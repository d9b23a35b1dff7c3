"""The one entry to every layer's arithmetic, keyed by the name of the layer's class."""

from dataclasses import dataclass

import numpy as np

RULES = {}


@dataclass(frozen=True)
class Feeds:
    """The network's own inputs by name, with `<name>_mask`, which a few layers look back at."""

    arrays: dict

    @property
    def rows(self):
        return len(next(iter(self.arrays.values())))

    def mask(self, name):
        return self.arrays.get(f"{name}_mask")


def forward(layer, weights, inputs, masks=None, feeds=None):
    """The layer's output, and the mask that it passes on. Weights go by short names, like `W`."""
    weights = {name: _float64(values) for name, values in weights.items()}
    inputs = [_float64(x) for x in inputs]
    masks = [_float64(mask) for mask in masks or [None] * len(inputs)]
    feeds = feeds or Feeds({"input": inputs[0], "input_mask": masks[0]})
    return RULES[type(layer).__name__](layer, weights, inputs, masks, feeds)


def general_rule(*class_names):
    """Register `function(layer, weights, inputs, masks, feeds) -> (output, mask)`."""

    def register(function):
        RULES.update(dict.fromkeys(class_names, function))
        return function

    return register


def rule(*class_names):
    """Register `function(layer, weights, x, mask) -> (output, mask)`, for a layer of one input."""

    def register(function):
        @general_rule(*class_names)
        def with_one_input(layer, weights, inputs, masks, feeds):
            [x], [mask] = inputs, masks
            return function(layer, weights, x, mask)

        return function

    return register


def _float64(values):
    return None if values is None else np.asarray(values, np.float64)
