"""Output and loss layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..recipe import built, new
from .activations import activation
from .draft import FLAT, IMAGE, RANKS, SEQUENCE, VOLUME, Draft, Tensor, feature, require
from .layouts import flattened, resized, unfolded


def _objective(d: Draft, width: int) -> dict[str, Any]:
    if width > 1 and d.chance(0.5):
        return {"activation": new("ActivationSoftmax"), "lossFunction": "MCXENT"}
    function = activation(d)
    require(function.java_class != "ActivationSoftmax")
    return {"activation": function, "lossFunction": "MSE"}


def _project(d: Draft, x: Tensor, name: str, **options: Any) -> Tensor:
    width = d.width(x)
    # M2.1 fails on an RnnOutputLayer without bias.
    unbiased = 0.03 if x.rank == SEQUENCE else 0.15
    options |= _objective(d, width) | {"hasBias": d.maybe(False, unbiased)}
    return d.layer(built(name, nIn=x.channels, nOut=width, **options), x, channels=width)


@feature(*RANKS, last=True)
def output(d: Draft, x: Tensor) -> Tensor:
    if x.folded_steps:
        x = unfolded(d, x)
    if x.rank == SEQUENCE:
        return _project(d, x, "RnnOutputLayer", dataFormat=x.layout_option)
    return _project(d, flattened(d, x), "OutputLayer")


@feature(*RANKS, last=True)
def loss(d: Draft, x: Tensor) -> Tensor:
    require(not x.folded_steps)
    objective = _objective(d, x.channels)
    if x.rank == SEQUENCE:
        return d.layer(built("RnnLossLayer", **objective, dataFormat=x.layout_option), x)
    if x.rank == IMAGE:
        return d.layer(built("CnnLossLayer", **objective, format=x.layout_option), x)
    if x.rank == VOLUME:
        return d.layer(built("Cnn3DLossLayer", x.layout, **objective), x)
    return d.layer(built("LossLayer", **objective), x)


@feature(FLAT, last=True)
def center_loss(d: Draft, x: Tensor) -> Tensor:
    return _project(d, x, "CenterLossOutputLayer")


@feature(FLAT, last=True)
def one_class(d: Draft, x: Tensor) -> Tensor:
    options = {"hiddenLayerSize": d.width(x), "activation": activation(d)}
    return d.layer(built("OCNNOutputLayer", nIn=x.channels, **options), x, channels=1)


@feature(IMAGE, IMAGE, last=True)
def yolo(d: Draft, x: Tensor) -> Tensor:
    require(d.typed or not x.channels_last)  # The layout comes from input types.
    require(x.batch == d.batch and not x.folded_steps and len(d.inputs) == 1)
    boxes, classes = d.integer(1, 3), d.integer(2, 3)
    priors = d.rng.uniform(0.8, 3, (boxes, 2)).astype(np.float32)
    x = resized(d, x, boxes * (5 + classes))
    # A saturating activation would give ties, which rounding then breaks at random.
    d.nodes[-1].recipe = d.nodes[-1].recipe.then("setActivationFn", new("ActivationIdentity"))
    return d.layer(built("Yolo2OutputLayer", boundingBoxPriors=priors), x)
