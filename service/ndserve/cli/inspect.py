"""`ndserve inspect`."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ndserve.cli.options import escape, open_with_changes
from ndserve.core.errors import listed
from ndserve.loading.models import start
from ndserve.tasks.metadata import describe_model

_ACTIVATIONS: dict[str | None, str] = {
    "none": "probabilities",
    "softmax": "logits of a softmax",
    "sigmoid": "logits of a sigmoid",
}


def main(options: Namespace) -> int:
    # Looking at a model needs no GPU, whatever its model.toml asks for.
    name, files, blueprint = open_with_changes(options, {"device": "cpu"})
    metadata = describe_model(start(blueprint, name, files.version, "cpu"))
    print(json.dumps(metadata, indent=2) if options.json else "\n".join(_describe(metadata)))
    return 0


def _describe(model: dict[str, Any]) -> Iterator[str]:
    yield f"{escape(model['name'])}, version {model['version']}: {model['format']}"
    if model["parameters"] is not None:
        stored = f", stored as {model['weights_dtype']}" if model["weights_dtype"] else ""
        yield f"{model['parameters']:,} parameters{stored}, computed in {model['compute_dtype']}"
    elif model["compute_dtype"]:
        yield f"computed in {model['compute_dtype']}"
    for side in ("inputs", "outputs"):
        yield f"\n{side}"
        scaling = model["scaling"][side]
        yield from _format_table(_describe_tensor(x, scaling.get(x["name"])) for x in model[side])
    if model["layers"]:
        yield "\nlayers"
        yield from _format_table(map(_describe_layer, model["layers"]))
    yield ""
    yield from _list_facts(model)


def _describe_tensor(spec: dict[str, Any], scaling: str | None) -> tuple[Any, ...]:
    notes = [
        "optional" if spec.get("optional") else "",
        *(f"or {shape}" for shape in spec.get("also_accepts", ())),
        f"for example {spec['example_shape']}" if spec["example_shape"] else "",
        f"whole numbers below {spec['vocabulary']}" if "vocabulary" in spec else "",
        _ACTIVATIONS.get(spec.get("activation"), ""),
        scaling or "",
        f"steps: {', '.join(spec['steps'])}" if "steps" in spec else "",
    ]
    return spec["name"], spec["dtype"], spec["shape"], "; ".join(filter(None, notes))


def _describe_layer(layer: dict[str, Any]) -> tuple[Any, ...]:
    inputs = f"from {', '.join(layer['inputs'])}"
    return layer["name"], layer["type"], layer["shape"], f"{layer['parameters']:,}", inputs


def _list_facts(model: dict[str, Any]) -> Iterator[str]:
    if not any(model["scaling"].values()):
        yield "scaling: none; send values as the network saw them in training"
    if image := model["image"]:
        pairs = zip(image["offset"], image["scale"], strict=True)
        ranges = dict.fromkeys(f"{low:.4g} to {low + 255 * scale:.4g}" for low, scale in pairs)
        size = f"{image['width']} x {image['height']} {image['channels']}"
        yield f"pictures: {image['resize']} to {size}, with pixels from {', '.join(ranges)}"
    if yolo := model["yolo"]:
        yield f"detector: YOLOv2 with {len(yolo['priors'])} priors"
    if model["labels"]:
        yield f"labels: {listed(model['labels'])}"
    yield f"batching: {'yes' if model['batching'] else 'no; each request runs alone'}"
    yield from (f"ignored: {escape(note)}" for note in model["ignored"])


def _format_table(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [[escape(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
