"""Keeps what is needed of a saved model to test ndserve without its weights or its library."""

import json
from pathlib import Path

import numpy as np
import onnx

from tests.libraries.catalogue import CATALOGUE, graph_file
from tests.libraries.environment import read_answers
from tests.libraries.photos import SIZES
from tests.libraries.samples import sample

RECORDED = Path(__file__).parent / "recorded"


def record(out, name):
    folder = out / name
    model = onnx.load(graph_file(folder))
    case = {
        "graph": graph_file(folder).relative_to(folder).as_posix(),
        "inputs": _shapes(model.graph.input),
        "outputs": _shapes(model.graph.output),
        "ends_in_softmax": model.graph.node[-1].op_type == "Softmax",
        "metadata": {entry.key: entry.value for entry in model.metadata_props},
        "files": {x.name: json.loads(x.read_text()) for x in sorted(folder.glob("*.json"))},
    }
    if not CATALOGUE[name].is_refused:
        saved = np.load(out / f"{name}.npz")
        prepared = [saved[f"{photo}/input"] for photo in SIZES]
        case |= {"shapes": [x.shape for x in prepared], "answers": read_answers(out, name)}
        arrays = {x: [saved[f"{photo}/{x}"] for photo in SIZES] for x in case["outputs"]}
        np.savez_compressed(RECORDED / name, samples=[sample(x) for x in prepared], **arrays)
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in case.items())
    (RECORDED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def record_text(out, name):
    """The tiny BERT's weights come from a seed, so only the library's answers are kept."""
    answers = read_answers(out, name)
    for answer in answers:
        answer["values"] = np.round(answer["values"], 6).tolist()
    lines = ",\n".join(json.dumps(answer, separators=(",", ":")) for answer in answers)
    (RECORDED / f"text/{name}.json").write_text(f"[\n{lines}\n]\n")


def read_text_answers(name):
    return read_answers(RECORDED / "text", name)


def read_case(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def read_arrays(name):
    with np.load(RECORDED / f"{name}.npz") as arrays:
        return dict(arrays)


def _shapes(values):
    return {
        x.name: [d.dim_value or d.dim_param or None for d in x.type.tensor_type.shape.dim]
        for x in values
    }
