"""Checks the settings of word vectors against a network, or says which lines they lack."""

import json
from collections.abc import Iterator

import numpy as np

from ndserve.core.card import Signature
from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.limits import DEFAULT_LIMITS, Limits
from ndserve.core.settings import Settings, TextSettings
from ndserve.core.source import Array, GraphSource
from ndserve.core.text import SavedTokenizer, TextSpec
from ndserve.core.words import AXES, NO_WORD, WordSpec
from ndserve.formats.word_layouts import Fit, choose_layout, find_fits, find_step_axes
from ndserve.formats.word_vectors import WordVectors

_UNK = "UNK"
_BLOCK_VALUES = 1 << 18
_CONVENTIONS = """\
# CnnSentenceDataSetIterator has unit_vectors = true, and preprocessor = "none" unless its
# tokenizer was given one. The iterator of DL4J's sentiment example has unit_vectors = false and
# preprocessor = "common". Both cut a text after so many words; state that as max_tokens."""


def make_word_spec(
    settings: Settings, source: GraphSource, table: WordVectors, limits: Limits
) -> TextSpec | str:
    """Give the spec, or why texts are refused. The table's vectors may be scaled in place."""
    text, size = settings.text, table.vectors.shape[1]
    _check_network(settings, source)
    found = find_fits(source, size)
    layout = _choose_layout(text, source, found, size)
    if layout is None or text.preprocessor is None or text.unit_vectors is None:
        return (
            "texts are refused until it is known how they were prepared in training, which the "
            "network's file does not say. Add to model.toml:\n[text]\n"
            + "\n".join(_list_missing_lines(text, table, [] if layout else list(found)))
        )
    fixed, least = found[layout]
    # Unasked, a sentence is cut only where a server would refuse a sequence.
    most = text.max_tokens or fixed or DEFAULT_LIMITS.max_steps
    if not least <= most <= (fixed or most):
        takes = f"only {fixed}" if fixed else f"at least {least}"
        raise ModelError(f"model.toml: text.max_tokens is {most}, but the network takes {takes}")
    padding = "none" if text.pooling else text.padding or _choose_padding(source.signature)
    if text.unit_vectors:
        _scale_to_unit(table.vectors)
    words = WordSpec(
        table.index,
        table.vectors,
        text.preprocessor,
        _find_unknown_row(text, table),
        layout,
        fixed or (most if padding == "max_tokens" else None),
        padding == "longest",
        least if padding == "none" else 1,
        find_step_axes(source.signature, layout, fixed),
        limits.max_queue_bytes,
    )
    return TextSpec(SavedTokenizer(""), most, words=words)


def _choose_padding(signature: Signature) -> str:
    """DL4J's iterator pads a batch, which only a convolution can tell. int8 takes no mask."""
    convolves = any("Conv" in layer.type for layer in signature.layers)
    return "longest" if convolves and not signature.finite_only else "none"


def _check_network(settings: Settings, source: GraphSource) -> None:
    if len(specs := source.signature.required_inputs) != 1:
        names = listed(spec.name for spec in specs)
        raise ModelError(f"model.toml: text.vectors fills one input, and the network has {names}")
    if any(section.steps for section in settings.inputs.values()):
        raise ModelError("model.toml: text.vectors cannot go with an input's steps; remove one")
    if settings.image != Settings().image:
        raise ModelError("model.toml: text.vectors cannot go with [image]; remove one")


def _choose_layout(
    text: TextSettings, source: GraphSource, found: dict[str, Fit], size: int
) -> str | None:
    [spec] = source.signature.required_inputs
    network = f"the input {quoted(spec.name)} {list(spec.shape)}"
    if not found:
        hint = ", which takes the numbers of words and not their vectors" * bool(spec.vocabulary)
        raise ModelError(
            f"the vectors in {quoted(text.vectors)} have {size} values, and no sentence of them "
            f"runs as {network}{hint}"
        )
    stated = "mean" if text.pooling else text.layout
    if stated and stated not in found:
        key = "pooling" if text.pooling else "layout"
        raise ModelError(
            f"model.toml: text.{key} is {quoted(stated)}, which gives {_describe(stated)}, but "
            f"{network} takes {' or '.join(map(_describe, found))}"
        )
    # A row of the vectors' size may as well be their sum.
    return stated or (None if "mean" in found else choose_layout(source, found, size))


def _describe(layout: str) -> str:
    return f"[N, {', '.join(AXES[layout])}]"


def _list_missing_lines(
    text: TextSettings, table: WordVectors, layouts: list[str]
) -> Iterator[str]:
    if text.preprocessor is None:
        yield 'preprocessor = <"common" for CommonPreprocessor, "lowercase" or "none">'
    if text.unit_vectors is None:
        yield "unit_vectors = <true if each word's vector was divided by its length, or false>"
    if layouts == ["mean"]:
        yield 'pooling = <"mean", if the network saw the mean of a text\'s vectors>'
    elif layouts:
        choices = " or ".join(f'"{layout}" for {_describe(layout)}' for layout in layouts)
        yield f"layout = <{choices}, with T words of D values>"
    if text.preprocessor is None or text.unit_vectors is None:
        yield _CONVENTIONS
    if text.preprocessor is None and (used := table.training.token_pre_processor):
        yield f"# The vectors themselves were trained with {json.dumps(used.split('.')[-1][:80])}."


def _find_unknown_row(text: TextSettings, table: WordVectors) -> int | None:
    if text.unknown_words != "unk":
        return NO_WORD if text.unknown_words == "zeros" else None
    own, usual = table.index.find(x.encode() for x in (table.training.unk or _UNK, _UNK)).tolist()
    return int(usual if own == NO_WORD else own)


def _scale_to_unit(vectors: Array) -> None:
    """Blocks keep the squares from taking as much memory as the table."""
    step = max(1, _BLOCK_VALUES // vectors.shape[1])
    for start in range(0, len(vectors), step):
        block = vectors[start : start + step]
        lengths = np.linalg.norm(block.astype(np.float64), axis=1, keepdims=True)
        np.divide(block, lengths, out=block, where=lengths > 0)
