"""`ndserve inspect`."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ndserve.cli.options import escape, open_with_changes
from ndserve.core.errors import listed
from ndserve.loading.models import start
from ndserve.tasks.metadata import describe_model

_WIDEST_VALUE = 40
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
        yield from format_table(_describe_tensor(x, scaling.get(x["name"])) for x in model[side])
    if extras := model["extra_outputs"]:
        yield "\nextra outputs, given when they are named in `outputs` or with --layer"
        yield from format_table((x["name"], "float32", x["shape"], x["meaning"]) for x in extras)
    if table := model["table"]:
        yield "\ncolumns"
        yield from format_table(_describe_column(**column) for column in table["columns"])
    elif "rows" in model["refusals"]:
        yield ""
        yield from map(escape, model["refusals"]["rows"].splitlines())
    if model["layers"]:
        yield "\nlayers"
        yield from format_table(map(_describe_layer, model["layers"]))
    if model["settings"]:
        yield "\nsettings"
        yield from format_table(_describe_setting(key, **x) for key, x in model["settings"].items())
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


def _describe_setting(key: str, value: Any, source: str) -> tuple[str, ...]:
    shown = json.dumps(value, ensure_ascii=False)
    if len(shown) > _WIDEST_VALUE and isinstance(value, list):
        shown = f"{len(value)} values"
    return key, shown, f"from {source}"


def _list_facts(model: dict[str, Any]) -> Iterator[str]:
    if not (any(model["scaling"].values()) or model["text"] or model["transform"]):
        yield "scaling: none; send values as the network saw them in training"
    if image := model["image"]:
        pairs = zip(image["offset"], image["scale"], strict=True)
        ranges = dict.fromkeys(f"{low:.4g} to {low + 255 * scale:.4g}" for low, scale in pairs)
        size = f"{image['width']} x {image['height']} {image['channels']}"
        if image["resize"] == "shorter":
            size = f"a shorter side of {image['height']}, {image['channels']}"
        how = "resize" if image["resize"] == "shorter" else image["resize"]
        yield f"pictures: {how} to {size}, with pixels from {', '.join(ranges)}"
    elif text := model["text"]:
        yield f"texts: cut to {text['max_tokens']} tokens"
        if words := text.get("words"):
            yield f"words: {words['count']:,} of {words['size']} values, as {words['layout']}"
        elif vectors := text["embedding"]:
            steps = [*vectors["pooling"], *["scaled to length 1"] * vectors["normalize"]]
            yield f"vectors: {', '.join([escape(vectors['output']), *steps])}"
        elif model["tasks"][1:2] not in (["classify"], ["rerank"]):
            yield from map(escape, f"embed is refused: {model['refusals']['embed']}".splitlines())
    elif "texts" in model["refusals"]:
        yield from map(escape, model["refusals"]["texts"].splitlines())
    elif any(len(spec["shape"]) == 4 for spec in model["inputs"]):
        yield from map(escape, model["refusals"]["pictures"].splitlines())
    if detector := model["detector"]:
        kind = f"YOLOv2 with {len(model['yolo']['priors'])} priors" if model["yolo"] else ""
        defaults = f"threshold {detector['threshold']:g}, iou {detector['iou']:g}"
        yield f"detector: {kind or detector['kind']}; {defaults}"
    yield f"tasks: {', '.join(model['tasks'])}"
    if model["labels"]:
        yield f"labels: {listed(model['labels'])}"
    if model["optimizations"]:
        added = f"; they add {size:,} bytes" if (size := model["optimization_bytes"]) else ""
        yield f"optimizations: {', '.join(model['optimizations'])}{added}"
    if model["batching"]:
        yield "batching: yes"
    else:
        yield f"batching: no; each request runs alone, since {escape(model['batching_refusal'])}"
    yield from (f"ignored: {escape(note)}" for note in model["ignored"])


def _describe_column(
    name: str, dtype: str, takes_gaps: bool, categories: list[str] | None
) -> Sequence[str]:
    return name, dtype, "takes gaps" * takes_gaps, listed(categories, 6) if categories else ""


def format_table(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [[escape(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
