"""Draws a small random network around the family that a seed selects."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from ..recipe import built
from . import dense, heads, keras, normalizers, spatial, vertices
from .activations import every_activation
from .assembly import assemble
from .draft import (
    FEATURES,
    FLAT,
    IMAGE,
    SEQUENCE,
    VOLUME,
    Draft,
    Feature,
    Tensor,
    Unfit,
    require,
)
from .layouts import resized
from .recurrent import recurrent
from .spec import Spec

_DRAWS_PER_FAMILY = 60
_ACTIVATIONS_PER_NETWORK = 4
# DL4J throws when a mask meets these, or meets a layer after them.
_SPOIL_MASKS = (dense.dropout, spatial.cropping, spatial.upsampling, spatial.zero_padding)


def _start(d: Draft, rank: int) -> Tensor:
    longest = {FLAT: 9, SEQUENCE: 9, IMAGE: 9, VOLUME: 6}[rank]
    sizes = [n for n in range(3, longest + 1) if n != d.batch]
    extent = tuple(int(n) for n in d.rng.choice(sizes, rank, replace=False))
    channels = d.width(Tensor("", d.batch, 0, extent))
    d.masked = d.chance(0.4 if rank == IMAGE else 0.75)
    return d.new_input(Tensor("", d.batch, channels, extent, rank > FLAT and d.chance(0.3)))


def _fill(d: Draft, x: Tensor, count: int, *, keep_rank: bool = False) -> Tensor:
    for _ in range(count):
        fillers = [f.step for f in FEATURES if f.filler and f.rank == x.rank]
        if x.rank != FLAT and any(source.mask is not None for source in d.inputs):
            fillers = [step for step in fillers if step not in _SPOIL_MASKS or d.chance(0.1)]
        if x.rank < VOLUME and d.chance(0.1):
            fillers = [vertices.merge, vertices.element_wise, vertices.scale_and_shift]
        result = d.attempt(d.pick(fillers), x) or x
        require(result.rank == x.rank or not keep_rank)
        x = result
    return x


def _finish(d: Draft, x: Tensor) -> Tensor:
    """Mostly an output layer. External gradients need a network without one."""
    head = d.pick([heads.output, heads.output, heads.loss, None, None])
    if head and x.rank == IMAGE and d.inputs[0].mask is not None:
        x = spatial.global_pooling(d, x)  # An image mask cannot be flattened.
    return head(d, x) if head else x


def _second_output(d: Draft, first: Tensor) -> Tensor:
    return heads.output(d, d.pick([n.result for n in d.nodes if n.name != first.source] or [first]))


def _weights(d: Draft) -> str:
    return d.pick(["float"] * 4 + ["double", "half"])


def _around(feature: Feature, d: Draft, family: str) -> Spec:
    x = _start(d, feature.rank)
    if not feature.first:
        x = _fill(d, x, d.integer(0, 2), keep_rank=True)
    x = feature.step(d, x)
    if not feature.last:
        x = _finish(d, _fill(d, x, d.integer(0, 2)))
    require(len(d.nodes) > 1)
    outputs = [x]
    if not feature.last and d.chance(0.12):
        outputs.insert(d.integer(0, 1), _second_output(d, x))
    return assemble(d, outputs, family, _weights(d), edited=False)


def _activations(start: int, d: Draft, family: str) -> Spec:
    """Side by side, on an input wide enough to reach the bends of ReLU6 and the like."""
    x = d.new_input(Tensor("", d.batch, 9))
    d.inputs[0].data *= 4
    chosen = every_activation(d)[start : start + _ACTIVATIONS_PER_NETWORK]
    layers = [built("DenseLayer", nIn=9, nOut=8, activation=f) for f in chosen if d.chance(0.9)]
    require(layers)
    outputs = [d.layer(layer, x, channels=8) for layer in layers]
    return assemble(d, outputs, family, "float", edited=False)


def _stateful(d: Draft, family: str) -> Spec:
    x = recurrent(d, _start(d, SEQUENCE))
    x = d.pick([recurrent, vertices.merge, vertices.frozen, vertices.element_wise])(d, x)
    spec = assemble(
        d, [_finish(d, _fill(d, x, d.integer(0, 1)))], family, _weights(d), edited=False
    )
    require(spec.time_axes)
    return spec


def _transferred(rank: int, d: Draft, family: str) -> Spec:
    x = _start(d, rank)
    x = _fill(d, resized(d, x, d.width(x)), d.integer(1, 2))
    return assemble(d, [heads.output(d, x)], family, _weights(d), edited=True)


def _normalized(name: str, d: Draft, family: str) -> Spec:
    x = _start(d, IMAGE if name.startswith("Image") else d.pick([FLAT, SEQUENCE, IMAGE]))
    x = resized(d, x, d.width(x))
    if name in normalizers.MULTI:
        x = vertices.merge(d, x)
        require(len(d.inputs) > 1)
    outputs = [d.pick([heads.output, heads.loss])(d, x)]
    if name in normalizers.MULTI:
        outputs.append(heads.output(d, x))
    spec = assemble(d, outputs, family, _weights(d), edited=False)
    spec.masks = {}
    normalizers.normalize(d, spec, name, len(outputs))
    return spec


Family = tuple[str, Callable[[Draft, str], Spec]]
_partial = functools.partial

#: A seed selects the entry at its remainder. Families with many options are listed twice.
FAMILIES: list[Family] = [
    *((feature.name, _partial(_around, feature)) for feature in FEATURES),
    *(("activations", _partial(_activations, i)) for i in range(0, 27, _ACTIVATIONS_PER_NETWORK)),
    *[("stateful", _stateful)] * 4,
    *(("transfer_learning", _partial(_transferred, rank)) for rank in (FLAT, SEQUENCE, IMAGE)),
    *((name, _partial(_normalized, name)) for name in normalizers.SINGLE + normalizers.MULTI),
    *(
        (f"keras_import_{model.__name__}", _partial(keras.imported, model))
        for model in keras.MODELS
    ),
]


def candidates(seed: int) -> Iterator[Spec]:
    """Specs for a seed, without end. The recorder takes the first that its release can express."""
    rng = np.random.default_rng(seed)
    name, draw = FAMILIES[seed % len(FAMILIES)]
    while True:
        for _ in range(_DRAWS_PER_FAMILY):
            batch = int(rng.choice([1, 2, 2, 2, 3, 3]))
            with contextlib.suppress(Unfit):
                yield draw(Draft(rng, batch, typed=bool(rng.random() < 0.6), masked=False), name)
        name, draw = FAMILIES[rng.integers(len(FAMILIES))]
