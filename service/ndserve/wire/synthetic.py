"""Synthetic inputs that fit a model's metadata, and the predict body that carries them."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice

import numpy as np

from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array
from ndserve.core.table import STRING, make_example_array
from ndserve.wire.codecs import Codec

SAMPLE_TEXTS = 8
SAMPLE_QUERY = "when does the morning train leave the old station"

# As in real traffic, most texts are a line or a few sentences, and some are a long passage.
_WORD_COUNTS = (9, 31, 5, 62, 14, 120, 22, 44)
_WORDS = """The morning train leaves the old station at seven, and follows the river through three
small towns. Most passengers work in the harbour or at the university hospital. In winter the
journey takes longer, because snow covers the northern bridge and engineers have to inspect it. A
new timetable was announced last week. Tickets will cost slightly more, but children can travel free
on public holidays. Several readers wrote to say that the service has been reliable, while others
complained about crowded carriages and cold coffee.""".split()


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


def synthesize_texts(count: int = SAMPLE_TEXTS, known: Sequence[str] = ()) -> list[str]:
    """Give the same texts of mixed lengths every time, in English or of the `known` words."""
    known = known or _WORDS
    starts = np.random.default_rng(0).integers(len(known), size=count).tolist()
    return [
        " ".join(islice(cycle(known), start, start + words))
        for start, words in zip(starts, cycle(_WORD_COUNTS))
    ]


def encode_inputs(arrays: Mapping[str, Array], codec: Codec, *, as_base64: bool = False) -> bytes:
    return codec.dumps({"inputs": codec.pack_arrays(arrays, as_base64=as_base64)})


def _synthesize_array(spec: TensorSpec, random: "np.random.Generator") -> Array:
    shape, dtype = spec.example_shape or (), np.dtype(spec.dtype)
    if spec.dtype == STRING or any(use.categories for use in spec.uses):
        return make_example_array(spec.dtype, shape, spec.uses)
    if spec.optional:
        # This mask hides nothing.
        return np.ones(shape, dtype)
    if spec.vocabulary:
        return np.asarray(random.integers(spec.vocabulary, size=shape), dtype)
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype)
    # It may be an index or a count, and only zeros ran when the model loaded.
    return np.zeros(shape, dtype)
