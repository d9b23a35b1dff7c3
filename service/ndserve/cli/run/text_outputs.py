"""What `ndserve run` gives for texts: vectors, a reranker's scores, or the graph's outputs."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndserve.cli.options import warn
from ndserve.core.card import Card
from ndserve.core.errors import InputError
from ndserve.core.results import Prediction
from ndserve.tasks.classify import list_classifiers
from ndserve.tasks.embed import Embed
from ndserve.tasks.predict import Predict
from ndserve.tasks.rerank import Rerank, find_relevance
from ndserve.tasks.texts import Texts

RELEVANCE = "relevance_score"

# Among these many texts, each finds others of nearly its length to share a run with.
_ROWS_AT_ONCE = 1024


class _PredictLastSteps(Predict):
    """Where a network scores classes after each word, a sentence's are those after its last."""

    reads_last_step = True


def choose_outputs(options: Namespace, card: Card, *, has_pairs: bool) -> list[str]:
    if options.state:
        raise InputError("--state is for sequences of numbers, and a text has no state")
    names: list[str] = options.layer or _find_purpose(card, has_pairs)
    if options.dimensions and not set(names) & set(card.added_outputs):
        raise InputError("--dimensions is for vectors, and this run gives none")
    if options.query is not None and set(names) & set(card.added_outputs):
        raise InputError("--query is for a reranker, and this model gives vectors; see --prompt")
    return names


def count_rows_at_once(card: Card, names: Sequence[str], *, names_classes: bool = False) -> int:
    """Values for each token would be padded to a batch's longest text, so those texts run alone."""
    flat = [spec.name for spec in card.signature.outputs if len(spec.shape) <= 2]
    if names_classes and card.text and card.text.words:
        flat += card.text.words.step_axes
    return _ROWS_AT_ONCE if set(names) <= {*flat, *card.added_outputs, RELEVANCE} else 1


def run_texts(
    texts: Texts, names: Sequence[str], dimensions: int | None, *, names_classes: bool = False
) -> Prediction:
    engine, outputs = texts.engine, Prediction()
    if RELEVANCE in names and RELEVANCE not in engine.card.outputs:
        ranked = sorted(Rerank(engine).run(texts), key=lambda found: found.index)
        outputs[RELEVANCE] = np.array([found.relevance_score for found in ranked], np.float32)
    elif vectors := [name for name in names if name in engine.card.added_outputs]:
        outputs[vectors[0]] = np.asarray(Embed(engine, dimensions).run(texts))
    if others := [name for name in names if name not in outputs]:
        # A task tokenizes the texts that it is given, so a second one needs its own.
        task = (_PredictLastSteps if names_classes else Predict)(engine, others)
        outputs.update(task.run(replace(texts, tokens=[]) if outputs else texts))
    outputs.truncated = texts.truncated
    return outputs


def _find_purpose(card: Card, has_pairs: bool) -> list[str]:
    if card.added_outputs:
        return list(card.added_outputs)
    if find_relevance(card):
        if has_pairs:
            return [RELEVANCE]
        warn("each text is scored alone; a reranker needs --query, or pairs")
    if classifiers := list_classifiers(card):
        return classifiers
    # Token heads and word vectors rule out rerank too. A bare encoder lacks only its pooling.
    is_bare = all(len(spec.shape) > 2 for spec in card.signature.outputs)
    if is_bare and "embed" in card.refusals and "rerank" not in card.refusals:
        hint = f"# For the graph's own output, pass --layer {next(iter(card.outputs))}"
        raise InputError(f"{card.refusals['embed']}\n{hint}")
    return list(card.outputs)
