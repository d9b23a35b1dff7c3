"""Layers on flat vectors, and those that treat every rank alike."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..recipe import Recipe, built, new, static
from .activations import activation, every_activation
from .draft import FLAT, IMAGE, RANKS, SEQUENCE, Draft, Tensor, feature, require


def dense_recipe(d: Draft, n_in: int, n_out: int) -> Recipe:
    return built(
        "DenseLayer",
        nIn=n_in,
        nOut=n_out,
        activation=activation(d),
        hasBias=d.maybe(False, 0.15),
        dropOut=d.maybe(0.8, 0.05),
    )


@feature(FLAT)
def dense(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    return d.layer(dense_recipe(d, x.channels, width), x, channels=width)


@feature(FLAT)
def dense_layer_norm(d: Draft, x: Tensor) -> Tensor:
    width = d.integer(4, 8)
    options = {"hasLayerNorm": True, "hasBias": d.maybe(False), "activation": activation(d)}
    return d.layer(built("DenseLayer", nIn=x.channels, nOut=width, **options), x, channels=width)


@feature(FLAT)
def element_wise_multiplication(d: Draft, x: Tensor) -> Tensor:
    sizes = {"nIn": x.channels, "nOut": x.channels}
    return d.layer(built("ElementWiseMultiplicationLayer", **sizes, activation=activation(d)), x)


@feature(FLAT)
def autoencoder(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    options = {"activation": activation(d), "corruptionLevel": d.pick([0.0, 0.3])}
    return d.layer(built("AutoEncoder", nIn=x.channels, nOut=width, **options), x, channels=width)


def _distribution(d: Draft) -> Recipe:
    name = d.pick(["Gaussian", "Bernoulli", "Exponential", None])
    if name is None:
        return new("LossFunctionWrapper", new("ActivationTanH"), new("LossMSE"))
    return new(f"{name}ReconstructionDistribution")


def _variational(d: Draft, x: Tensor, distribution: Recipe) -> Tensor:
    width = d.width(x)
    layer = built(
        "VariationalAutoencoder",
        nIn=x.channels,
        nOut=width,
        encoderLayerSizes=d.integers(2, 6, d.integer(1, 3)),
        decoderLayerSizes=d.integers(2, 6, d.integer(1, 2)),
        activation=activation(d),
        pzxActivationFn=activation(d),
        reconstructionDistribution=distribution,
    )
    return d.layer(layer, x, channels=width)


@feature(FLAT)
def variational(d: Draft, x: Tensor) -> Tensor:
    return _variational(d, x, _distribution(d))


@feature(FLAT, filler=False)
def variational_composite(d: Draft, x: Tensor) -> Tensor:
    require(x.channels > 1)
    first = d.integer(1, x.channels - 1)
    composite = new("CompositeReconstructionDistribution$Builder")
    for size in (first, x.channels - first):
        composite = composite.then("addDistribution", size, _distribution(d))
    return _variational(d, x, composite.then("build"))


@feature(*RANKS)
def activation_layer(d: Draft, x: Tensor) -> Tensor:
    return d.layer(built("ActivationLayer", activation=d.pick(every_activation(d))), x)


@feature(*RANKS)
def dropout(d: Draft, x: Tensor) -> Tensor:
    return d.layer(built("DropoutLayer", 0.7, nIn=x.channels, nOut=x.channels), x)


@feature(FLAT, IMAGE)
def batch_norm(d: Draft, x: Tensor) -> Tensor:
    locked = d.chance(0.3)
    layer = built(
        "BatchNormalization",
        nIn=x.channels,
        nOut=x.channels,
        eps=d.maybe(d.real(0.01, 0.2), 0.5),
        useLogStd=d.maybe(False, 0.4),
        lockGammaBeta=locked or None,
        gamma=d.maybe(d.real(0.5, 1.5), 0.7 * locked),
        beta=d.maybe(d.real(0.2, 0.8), 0.7 * locked),
        activation=d.maybe(activation(d)),
        dataFormat=x.layout_option if x.rank == IMAGE else None,
    )
    return d.layer(layer, x)


@feature(FLAT, SEQUENCE, IMAGE)
def prelu(d: Draft, x: Tensor) -> Tensor:
    shared = [axis for axis in range(1, x.rank + 2) if x.rank and d.chance(0.4)]
    sizes = {"nIn": x.channels, "nOut": x.channels, "inputShape": list(x.shape[1:])}
    return d.layer(built("PReLULayer", **sizes, sharedAxes=shared or None), x)


@feature(SEQUENCE, IMAGE)
def mask_layer(d: Draft, x: Tensor) -> Tensor:
    return d.layer(new("MaskLayer"), x)


@feature(FLAT)
def repeat_vector(d: Draft, x: Tensor) -> Tensor:
    require(not x.folded_steps)
    result = replace(x, extent=(d.width(x),), channels_last=d.chance(0.3))
    layer = built(
        "RepeatVector",
        nIn=x.channels,
        nOut=x.channels,
        repetitionFactor=result.extent[0],
        dataFormat=result.layout_option,
    )
    return d.layer(layer, x, extent=result.extent, channels_last=result.channels_last)


def _feed_indices(d: Draft, shape: tuple[int, ...]) -> int:
    """Turn the first input into indices, and return the size of their vocabulary."""
    vocabulary = d.integer(5, 9)
    d.inputs[0].data = d.rng.integers(vocabulary, size=shape).astype(np.float32)
    d.inputs[0].holds_indices = True
    return vocabulary


@feature(FLAT, first=True)
def embedding(d: Draft, x: Tensor) -> Tensor:
    vocabulary, width = _feed_indices(d, (x.batch, 1)), d.width(x)
    d.inputs[0].input_type = static("InputType", "feedForward", vocabulary)
    options = {"hasBias": d.maybe(True, 0.5), "activation": activation(d)}
    return d.layer(
        built("EmbeddingLayer", nIn=vocabulary, nOut=width, **options), x, channels=width
    )


@feature(SEQUENCE, first=True)
def embedding_per_step(d: Draft, x: Tensor) -> Tensor:
    (steps,) = x.extent
    vocabulary, width = _feed_indices(d, (x.batch, 1, steps)), d.width(x)
    d.inputs[0].input_type = static("InputType", "recurrent", vocabulary, steps)
    d.inputs[0].tensor = x = replace(x, channels_last=False)
    x = d.convert(x, new("RnnToFeedForwardPreProcessor"), extent=(), folded_steps=steps)
    layer = built("EmbeddingLayer", nIn=vocabulary, nOut=width, activation=activation(d))
    return d.layer(layer, x, channels=width)


@feature(SEQUENCE, first=True)
def embedding_sequence(d: Draft, x: Tensor) -> Tensor:
    (steps,) = x.extent
    vocabulary = _feed_indices(d, d.pick([(x.batch, steps), (x.batch, 1, steps)]))
    d.inputs[0].input_type = static("InputType", "recurrent", vocabulary, steps)
    width = d.width(x)
    layer = built(
        "EmbeddingSequenceLayer",
        nIn=vocabulary,
        nOut=width,
        inputLength=steps,
        inferInputLength=d.maybe(False),
        hasBias=d.maybe(True, 0.5),
        activation=activation(d),
        outputDataFormat=x.layout_option,
    )
    return d.layer(layer, x, channels=width)
