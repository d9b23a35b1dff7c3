"""Capsule layers, on [N, capsules, dimensions]."""

import numpy as np

from .activations import softmax
from .convolution import correlate
from .dispatch import rule
from .layout import per_channel
from .windows import slides_of


def _squash(x):
    squared = (x**2).sum(axis=-1, keepdims=True)
    return x * squared / ((1 + squared) * np.sqrt(squared + 1e-5))


@rule("PrimaryCapsules")
def primary_capsules(layer, w, x, mask):
    z = correlate(x, w["weight"].transpose(3, 2, 0, 1), slides_of(layer, 2))
    if layer.has_bias:
        z = z + per_channel(w["bias"], z)
    if layer.use_relu:
        z = np.where(z >= 0, z, layer.leak * z)
    return _squash(z.reshape(len(x), -1, layer.capsule_dimensions)), mask


@rule("Capsules")
def capsules(layer, w, x, mask):
    """Below, i is an input capsule and j an output capsule, with dimensions e and d."""
    target = (layer.capsules, layer.capsule_dimensions)
    votes = np.einsum("ijde,nie->nijd", w["weight"].reshape(x.shape[1], *target, -1), x)
    bias = w["bias"].reshape(target) if layer.has_bias else 0
    agreement = np.zeros(votes.shape[:3])
    for _ in range(layer.routings):
        y = _squash(np.einsum("nij,nijd->njd", softmax(agreement, axis=2), votes) + bias)
        agreement = agreement + np.einsum("nijd,njd->nij", votes, y)
    return y, mask


@rule("CapsuleStrength")
def capsule_strength(layer, w, x, mask):
    return np.sqrt((x**2).sum(axis=2)), mask
