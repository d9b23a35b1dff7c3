"""Runs a model before its first caller does, and records shapes that really ran.

On a GPU, a batch is rounded up to one of a few sizes, since cuDNN plans again for each new shape.
"""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ndserve.core.card import FREE, Card, Shape, Signature, TensorSpec
from ndserve.core.errors import InputError, ModelError, TooLarge, Unavailable
from ndserve.core.source import Array
from ndserve.core.table import STRING, make_example_array
from ndserve.runtime.session import Stop

Predict = Callable[[dict[str, Array], Stop], Mapping[str, Array]]

_TRIAL_SIZES = (8, 1, 32, 224, 416)
_DETECTOR_SIDE = 416
_LARGEST_TRIAL = 1 << 26
_LONGEST_SECONDS = 120


def add_examples(card: Card, predict: Predict) -> Card | None:
    """The card, with the first shapes that run as its examples, or None if none runs."""
    signature = card.signature
    stated = all(spec.example_shape for spec in signature.inputs)
    for size in _TRIAL_SIZES:
        shapes = {spec.name: _choose_trial_shape(card, spec, size) for spec in signature.inputs}
        values = sum(math.prod(shapes[spec.name]) for spec in signature.required_inputs)
        if not stated and values > _LARGEST_TRIAL:
            continue
        inputs = tuple(replace(s, example_shape=shapes[s.name]) for s in signature.inputs)
        tried = replace(signature, inputs=inputs)
        try:
            with _limit_time(signature) as stop:
                answer = predict(_make_zeros(tried), stop)
        except InputError as error:
            if stated:
                raise ModelError(f"the model does not run: {error}") from None
            continue
        outputs = tuple(_record_shape(spec, answer[spec.name].shape) for spec in signature.outputs)
        return replace(card, signature=replace(tried, outputs=outputs))
    return None


def guess_usual_shapes(card: Card) -> dict[str, Shape]:
    """Give one row of each input. A size stays free unless it is a picture's or a detector's."""
    specs = (replace(spec, example_shape=None) for spec in card.signature.inputs)
    size = _DETECTOR_SIDE if card.detector else FREE
    return {spec.name: _choose_trial_shape(card, spec, size) for spec in specs}


def warm_buckets(card: Card, predict: Predict) -> list[int]:
    """Run each batch size that requests will be padded to, up to the first that does not fit."""
    sizes = [*(1 << n for n in range((card.max_batch_size - 1).bit_length())), card.max_batch_size]
    if not all(spec.example_shape for spec in card.signature.inputs):
        return sizes
    example = _make_zeros(card.signature)
    for index, rows in enumerate(sizes):
        try:
            predict(pad_rows(example, rows), Stop())
        except (TooLarge, Unavailable):
            return sizes[:index]
        except InputError as error:
            raise ModelError(f"the model does not run a batch of {rows}: {error}") from None
    return sizes


def round_up(rows: int, sizes: Sequence[int]) -> int:
    """A batch beyond the largest size stays as it is."""
    index = bisect_left(sizes, rows)
    return sizes[index] if index < len(sizes) else rows


def pad_rows(feeds: Mapping[str, Array], rows: int) -> dict[str, Array]:
    """The last row is repeated: zeros might not be a valid row, and that one is."""
    return {name: x.take(np.arange(rows), axis=0, mode="clip") for name, x in feeds.items()}


@contextmanager
def _limit_time(signature: Signature) -> Iterator[Stop]:
    """A foreign Loop may never end on zeros."""
    stop = Stop()
    timer = threading.Timer(_LONGEST_SECONDS, stop.set)
    timer.daemon = True
    if signature.loops:
        timer.start()
    try:
        yield stop
    except Unavailable as error:
        raise ModelError(f"the model did not finish a trial run on zeros: {error}") from None
    finally:
        timer.cancel()


def _make_zeros(signature: Signature) -> dict[str, Array]:
    return {spec.name: _make_zero(spec) for spec in signature.required_inputs}


def _make_zero(spec: TensorSpec) -> Array:
    if spec.uses or spec.dtype == STRING:
        return make_example_array(spec.dtype, spec.example_shape or (), spec.uses)
    return np.zeros(spec.example_shape or (), spec.dtype)


def _choose_trial_shape(card: Card, spec: TensorSpec, size: int) -> Shape:
    fallback = spec.example_shape or (1, *[size] * (len(spec.shape) - 1))
    if len(shape := card.trial_shapes.get(spec.name, ())) == len(spec.shape):
        fallback = shape
    return tuple(b if a == FREE else a for a, b in zip(spec.shape, fallback, strict=False))


def _record_shape(spec: TensorSpec, shape: Shape) -> TensorSpec:
    """An ONNX file need not declare an output's rank."""
    declared = spec.shape if len(spec.shape) == len(shape) else (FREE,) * len(shape)
    return replace(spec, shape=declared, example_shape=shape)
