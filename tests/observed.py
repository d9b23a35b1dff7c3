"""Describes what the running product shows. `python -m tests.observed` rewrites observed.txt."""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import ndserve
from ndserve import layers
from tests.support.graphs import random_stack, recurrent_network, write_onnx
from tests.support.paths import MODELS
from tests.support.server import COMMAND, serving
from tests.support.zips import normalizer, write_affine

PINNED = Path(__file__).with_suffix(".txt")

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    bytes: "bytes",
    list: "array",
    dict: "object",
}
_PICTURE = MODELS / "shapes/sample.png"
_LOAD = "load URL --model affine --concurrency 1 --duration 0.2s --warm-up 0"
_COMMANDS = {
    "success": "run models/affine x.npy",
    "a missing model": "run missing.zip x.npy",
    "an unknown flag": "run models/affine x.npy --unknown",
    "a picture that is skipped": "run SHAPES pictures -o boxes.jsonl",
    "--expect that matches": "run models/affine x.npy --expect right.npy",
    "--expect that does not match": "run models/affine x.npy --expect x.npy",
    "a load test": f"{_LOAD} --json closed.json",
    "a missed threshold": f"{_LOAD} --rate 50 --max-p99 0.001ms --json missed.json",
    "a load test that cannot start": "load URL --model missing",
}


def observed():
    with tempfile.TemporaryDirectory() as name:
        folder = _write_files(Path(name))
        paths = folder / "models", MODELS / "digits", MODELS / "shapes"
        flags = "--device", "cpu", "--admin-key", "key"
        with serving(*paths, *flags, headers={"x-api-key": "key"}) as server:
            # The order matters: statistics and metrics show only what has happened.
            sections = {
                "Answers": [*_answers(server)],
                "Metrics": [*_metrics(server)],
                "Exit codes": [*_exit_codes(server, folder)],
                "The report of ndserve load": [*_load_report(folder)],
                "Calling a layer": [*_layer_calls()],
            }
    return "\n".join("\n".join([f"# {title}", "", *lines, ""]) for title, lines in sections.items())


def _write_files(folder):
    models = folder / "models"
    write_affine(models / "affine/model.zip")
    (models / "affine/labels.txt").write_text("no\nyes\n")
    write_affine(models / "scaled.zip", normalizer=normalizer("STANDARDIZE", b"\0", [1, 2], [2, 4]))
    (models / "broken.zip").write_bytes(b"PK\3\4 half a file")
    recurrent_network().export(models / "recurrent.onnx")
    random_stack([layers.EmbeddingSequence(5, 2)], (3,)).export(models / "tokens.onnx")
    write_onnx(models / "onnx.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }")
    np.save(folder / "x.npy", np.float32([[1, 2]]))
    np.save(folder / "right.npy", np.float32([[12, 24]]))
    (folder / "pictures").mkdir()
    (folder / "pictures/whole.png").write_bytes(_PICTURE.read_bytes())
    (folder / "pictures/cut.png").write_bytes(_PICTURE.read_bytes()[:100])
    return folder


def _keys(*documents):
    """A line for each key at any depth, with every type that it has. `[]` is an array's items."""
    types = defaultdict(set)

    def visit(path, value):
        types[path].add(_TYPES[type(value)])
        if isinstance(value, dict):
            for key, item in value.items():
                visit(f"{path}.{key}", item)
        elif isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)

    for document in documents:
        visit("", document)
    for path, found in sorted(types.items()):
        # The lines of its contents already say that something is an array or an object.
        if len(found) > 1 or not any(x.startswith((f"{path}.", f"{path}[")) for x in types):
            yield f"    {path.removeprefix('.')}: {' | '.join(sorted(found))}"


def _requests():
    """Each is a method and a path, a remark, and the options for httpx."""
    row, picture = {"json": {"inputs": [[1, 2]]}}, {"content": _PICTURE.read_bytes()}
    sequence = np.ones((1, 3, 2)).tolist()
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
    yield "POST /models/affine/predict", "", row
    yield "POST /models/affine/predict?top=1", "", row
    yield "POST /models/affine/predict?encoding=base64", "", row
    packed = row | {"headers": {"accept": "application/msgpack"}}
    yield "POST /models/affine/predict", "in msgpack", packed
    yield (
        "POST /models/recurrent/predict",
        "with state",
        {"json": {"inputs": sequence, "state": {}}},
    )
    yield "POST /models/shapes/detect", "", picture
    yield "POST /models/affine/explain", "", row
    yield "POST /models/recurrent/explain?method=saliency", "", {"json": {"inputs": sequence}}
    yield "POST /models/shapes/explain?method=grad_cam&target=box:0", "", picture
    yield "POST /models/affine/backward", "", {"json": {"inputs": [[1, 2]], "epsilons": [[1, 0]]}}
    yield "GET /models/affine/sample", "", {}
    yield "GET /models", "", {}
    for name in "digits", "shapes", "scaled", "tokens", "onnx":
        yield f"GET /models/{name}", "", {}
    yield "POST /v2/models/affine/infer", "", {"json": {"id": "mine", "inputs": [tensor]}}
    for path in "", "/models/affine", "/models/affine/ready", "/health/live", "/health/ready":
        yield f"GET /v2{path}", "", {}
    for path in "affine/config", "shapes/config", "affine/stats", "stats":
        yield f"GET /v2/models/{path}", "", {}
    yield "POST /v2/repository/index", "", {}
    yield "POST /models/affine/predict", "of a wrong shape", {"json": {"inputs": [[1, 2, 3]]}}
    yield "POST /models/missing/predict", "", row
    yield "POST /models/broken/predict", "", row
    yield "POST /v2/models/affine/infer", "with no inputs", {"json": {}}


def _answers(server):
    for line, remark, options in _requests():
        response = server.request(*line.split(), **options)
        media_type = response.headers["content-type"]
        decode = msgpack.unpackb if "msgpack" in media_type else json.loads
        yield f"{line} {remark}".strip() + f": {response.status_code} {media_type}"
        yield from _keys(decode(response.content))


def _metrics(server):
    """With the values of each label but the model, since dashboards and alerts name them."""
    families = text_string_to_metric_families(server.get("/metrics").raise_for_status().text)
    # prometheus_client adds the `_created` series on its own, and only with one worker.
    ours = (family for family in families if not family.name.endswith("_created"))
    for family in sorted(ours, key=lambda family: family.name):
        labels = defaultdict(set)
        for sample in family.samples:
            for label, value in sample.labels.items():
                labels[label].add(value)
        yield f"{family.name}{'_total' * (family.type == 'counter')}: {family.type}"
        for label, values in sorted(labels.items()):
            listed = " ".join(sorted(values, key=float if label == "le" else None))
            yield f"    {label}" + f": {listed}" * (label != "model")


def _exit_codes(server, folder):
    given = {"URL": str(server.base_url), "SHAPES": MODELS / "shapes"}

    def run(line):
        command = [*COMMAND, *(given.get(word, word) for word in line.split())]
        options = {"cwd": folder, "env": os.environ | {"NDSERVE_DEVICE": "cpu"}, "timeout": 120}
        ended = subprocess.run(command, capture_output=True, text=True, **options)
        # A crash also exits with 1.
        assert "Traceback" not in ended.stderr, ended.stderr
        return ended.returncode

    with ThreadPoolExecutor(2) as pool:
        for case, code in zip(_COMMANDS, pool.map(run, _COMMANDS.values()), strict=True):
            yield f"ndserve {_COMMANDS[case].split()[0]}, {case}: {code}"


def _load_report(folder):
    reports = [json.loads((folder / name).read_text()) for name in ("closed.json", "missed.json")]
    # The machine's speed decides which slices are empty, and whether there is a warning.
    steps = [step for report in reports for step in report["steps"]]
    for step in steps:
        step["timeline"] = [part for part in step["timeline"] if part["latency_ms"] is not None]
    either = [{"warning": x} for step in steps if "warning" in step for x in (None, "")]
    yield "--json"
    yield from _keys(*reports, {"steps": either})


def _layer_calls():
    a, b = layers.Input((2,), "a"), layers.Input((2,), "b")
    calls = {
        "Scale(2)(a)": lambda: layers.Scale(2)(a),
        "Shift(1)(Scale(2)(a))": lambda: layers.Shift(1)(layers.Scale(2)(a)),
        "Merge()(a, b)": lambda: layers.Merge()(a, b),
        "Merge()([b, a])": lambda: layers.Merge()([b, a]),
        "Scale(2)(a, b)": lambda: layers.Scale(2)(a, b),
        "Scale(2)(an array)": lambda: layers.Scale(2)(np.ones((1, 2))),
    }
    feeds = {"a": [[1, 2]], "b": [[3, 4]]}
    yield ", ".join(f"{name} = {value}" for name, value in feeds.items())
    for text, call in calls.items():
        inputs = [a, b] if "b" in text else [a]
        try:
            model = ndserve.load(ndserve.Network(inputs, call()), device="cpu")
        except ndserve.NdserveError as error:
            public = (x.__name__ for x in type(error).__mro__ if x.__name__ in ndserve.__all__)
            yield f"{text}: {next(public)}"
        else:
            outputs = model.predict({x.name: feeds[x.name] for x in inputs})
            yield f"{text}: { {name: y.tolist() for name, y in outputs.items()} }"


if __name__ == "__main__":
    PINNED.write_text(observed())
