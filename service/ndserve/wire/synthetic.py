"""Synthetic inputs that fit a model's metadata, and the predict body that carries them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array
from ndserve.wire.codecs import Codec


def check_examples(specs: Sequence[TensorSpec], advice: str = "state them in model.toml") -> None:
    for spec in specs:
        if spec.example_shape is None:
            raise InputError(
                f"the input {quoted(spec.name)} has the shape {list(spec.shape)}, and no sizes "
                f"that run are known; {advice}"
            )


def synthesize_inputs(specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Give the same arrays every time, each in its example shape."""
    check_examples(specs)
    random = np.random.default_rng(0)
    return {spec.name: _synthesize_array(spec, random) for spec in specs}


def encode_inputs(arrays: Mapping[str, Array], codec: Codec, *, as_base64: bool = False) -> bytes:
    return codec.dumps({"inputs": codec.pack_arrays(arrays, as_base64=as_base64)})


def _synthesize_array(spec: TensorSpec, random: np.random.Generator) -> Array:
    shape, dtype = spec.example_shape or (), np.dtype(spec.dtype)
    if spec.optional:
        # This mask hides nothing.
        return np.ones(shape, dtype)
    if spec.vocabulary:
        return np.asarray(random.integers(spec.vocabulary, size=shape), dtype)
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype)
    # It may be an index or a count, and only zeros ran when the model loaded.
    return np.zeros(shape, dtype)
