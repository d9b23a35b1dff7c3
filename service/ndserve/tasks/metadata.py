"""The card as callers see it, over HTTP and from `ndserve inspect --json`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec

from ndserve.core.card import Card, Processing, TensorSpec
from ndserve.core.errors import make_printable
from ndserve.core.table import STRING, TableSpec
from ndserve.core.text import TextSpec
from ndserve.core.words import WordSpec
from ndserve.runtime.engine import Engine
from ndserve.runtime.token_batches import TokenBudget
from ndserve.tasks.classify import list_classifiers
from ndserve.tasks.rerank import find_relevance


def describe_model(engine: Engine) -> dict[str, Any]:
    card, signature, detector = engine.card, engine.card.signature, engine.card.detector
    # A foreign graph computes in whatever types it names.
    unknown = not signature.layers and card.precision == "float32"
    metadata = {
        "name": engine.name,
        "version": engine.version,
        "revision": engine.revision,
        "tasks": _list_tasks(card),
        "device": engine.device,
        "cpu_layers": sorted(engine.cpu_layers),
        "inputs": [_describe_input(spec, card) for spec in signature.inputs],
        "outputs": [_describe_output(spec, card) for spec in signature.outputs],
        "extra_outputs": getattr(engine.source, "extra_outputs", ()),
        "format": card.format,
        "weights_dtype": card.weights_dtype,
        "compute_dtype": None if unknown else card.precision,
        "parameters": sum(layer.parameters for layer in signature.layers)
        if signature.layers
        else None,
        "batching": engine.batching,
        "batching_refusal": engine.explain_lack_of_batching(),
        "optimizations": engine.optimizations,
        "optimization_bytes": engine.optimization_bytes,
        "scaling": card.scaling,
        "image": card.image and asdict(card.image),
        "text": card.text and _describe_text(card.text, engine.token_budget),
        "detector": detector and {k: x for k, x in asdict(detector).items() if k != "grid"},
        "yolo": detector and detector.grid and asdict(detector.grid),
        "table": card.table and _describe_table(card.table),
        "transform": card.transform,
        "labels": card.labels,
        "settings": card.settings,
        "refusals": card.refusals,
        "ignored": list(map(make_printable, card.ignored)),
        "layers": signature.layers,
    }
    # Through JSON, so that a Python caller gets the very lists and dicts that an HTTP caller does.
    return msgspec.json.decode(msgspec.json.encode(metadata), type=dict[str, Any])


def _list_tasks(card: Card) -> list[str]:
    # No gradient passes through a tree, an encoder of categories or their like.
    is_tabular = any(x.uses or x.dtype == STRING for x in card.signature.inputs)
    has_gradients = card.precision == "float32" and not (card.array_steps or is_tabular)
    offered = {
        "predict": True,
        "classify": list_classifiers(card),
        "detect": card.detector,
        "embed": card.added_outputs,
        "rerank": find_relevance(card),
        "explain": has_gradients,
        "backward": has_gradients,
    }
    return [task for task, is_offered in offered.items() if is_offered]


def _describe_text(text: TextSpec, budget: TokenBudget) -> dict[str, Any]:
    return {
        "max_tokens": text.max_tokens,
        "prompts": text.prompts,
        "default_prompt": text.default_prompt,
        "embedding": text.embedding,
        "batch_tokens": budget.tokens if budget.rows > 1 and not text.words else None,
    } | ({"words": _describe_words(text.words)} if text.words else {})


def _describe_words(words: WordSpec) -> dict[str, Any]:
    return {
        "count": len(words.index),
        "size": words.size,
        "layout": words.layout,
        "least_tokens": words.least_tokens,
        "examples": words.examples,
    }


def _describe_table(table: TableSpec) -> dict[str, Any]:
    columns = [
        {
            "name": column.name,
            "dtype": column.dtype,
            "takes_gaps": column.use.takes_gaps,
            "categories": column.use.categories or None,
        }
        for column in table.columns
    ]
    process = table.process
    return {
        "columns": columns,
        "example": table.example,
        "label": process and process.label,
        "features": process and process.features,
    }


def _describe_tensor(spec: TensorSpec, side: Mapping[str, Processing]) -> dict[str, Any]:
    processing = side[spec.name]
    steps = [step.name for step in (processing.file_step, *processing.steps) if step and step.name]
    return {
        "name": spec.name,
        "dtype": spec.dtype,
        "shape": spec.shape,
        "example_shape": spec.example_shape,
        "kind": processing.kind,
    } | ({"steps": steps} if steps else {})


def _describe_input(spec: TensorSpec, card: Card) -> dict[str, Any]:
    twins = card.signature.find_twins(spec.name)
    shapes = dict.fromkeys([*spec.forms, *(twin.shape for twin in twins)])
    extras = {
        "also_accepts": list(shapes)[1:],
        "vocabulary": spec.vocabulary,
        "time_axis": card.find_time_axis(spec),
    }
    described = _describe_tensor(spec, card.inputs) | {"optional": spec.optional}
    return described | {k: v for k, v in extras.items() if v}


def _describe_output(spec: TensorSpec, card: Card) -> dict[str, Any]:
    described = _describe_tensor(spec, card.outputs)
    described["activation"] = card.activations.get(spec.name)
    has_steps = spec.free_axis and card.find_time_axis(card.main_spec)
    return described | ({"time_axis": spec.free_axis} if has_steps else {})
