"""The card as callers see it, over HTTP and from `ndserve inspect --json`."""

from dataclasses import asdict
from typing import Any

import msgspec

from ndserve.core.card import Card, Signature, TensorSpec


def describe(card: Card, batching: bool, **deployment: Any) -> dict[str, Any]:
    """`deployment` is what the engine adds, such as the name and the device."""
    signature = card.signature
    # A foreign graph computes in whatever types it names.
    unknown = card.format == "onnx" and card.precision == "float32"
    metadata = {
        **deployment,
        "inputs": [_input(spec, signature) for spec in signature.inputs],
        "outputs": [
            _tensor(spec) | {"activation": card.activations.get(spec.name)}
            for spec in signature.outputs
        ],
        "format": card.format,
        "weights_dtype": card.weights_dtype,
        "compute_dtype": None if unknown else card.precision,
        "parameters": sum(layer.parameters for layer in signature.layers)
        if signature.layers
        else None,
        "batching": batching,
        "scaling": card.scaling,
        "image": card.image and asdict(card.image),
        "yolo": card.yolo and asdict(card.yolo),
        "transform": card.transform,
        "labels": card.labels,
        "ignored": card.ignored,
        "layers": signature.layers,
    }
    # Through JSON, so that a Python caller gets the very lists and dicts that an HTTP caller does.
    return msgspec.json.decode(msgspec.json.encode(metadata), type=dict[str, Any])


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "dtype": spec.dtype,
        "shape": spec.shape,
        "example_shape": spec.example_shape,
    }


def _input(spec: TensorSpec, signature: Signature) -> dict[str, Any]:
    twins = (x for other in signature.alternatives for x in other.inputs if x.name == spec.name)
    shapes = dict.fromkeys([*spec.forms, *(twin.shape for twin in twins)])
    extras = {"also_accepts": list(shapes)[1:], "vocabulary": spec.vocabulary}
    return _tensor(spec) | {"optional": spec.optional} | {k: v for k, v in extras.items() if v}
