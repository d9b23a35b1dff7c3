"""Folders that look like a library's export from outside, with a graph that has no weights."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.libraries.catalogue import CATALOGUE
from tests.libraries.recording import read_arrays, read_case

SHOWN = "shown"


def write_stand_in(folder, case, outputs=None, show_input=False):
    """The graph gives `outputs`, or zeros, for any picture. It can also give its input back."""
    [(picture, picture_shape)] = case["inputs"].items()
    shapes, constants = dict(case["outputs"]), {"zero": np.float32(0), "axes": np.int64([1, 2, 3])}
    # The outputs have to depend on the input, so that they have a row for each picture.
    nodes = [
        helper.make_node("ReduceMax", [picture, "axes"], ["peaks"], keepdims=0),
        helper.make_node("Mul", ["peaks", "zero"], ["rows"]),
    ]
    for name, shape in case["outputs"].items():
        value = outputs[name] if outputs else np.zeros([_fixed(x) for x in shape], "float32")
        is_softmax = bool(outputs) and case["ends_in_softmax"]
        constants[f"{name}/value"] = np.log(value) if is_softmax else value
        constants[f"{name}/axes"] = np.arange(1, value.ndim)
        nodes += [
            helper.make_node("Unsqueeze", ["rows", f"{name}/axes"], [f"{name}/rows"]),
            helper.make_node("Add", [f"{name}/rows", f"{name}/value"], [f"{name}/sum"]),
            helper.make_node("Softmax" if is_softmax else "Identity", [f"{name}/sum"], [name]),
        ]
    if show_input:
        shapes[SHOWN] = picture_shape
        nodes.append(helper.make_node("Identity", [picture], [SHOWN]))
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "stand-in", _values(case["inputs"]), _values(shapes), tensors)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    helper.set_model_props(model, case["metadata"])
    path = folder / case["graph"]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    for name, content in case["files"].items():
        (folder / name).write_text(json.dumps(content))
    return folder


def write_for_wide_photo(name, folder):
    """The folder has the model's settings, and its graph gives what it gave for the wide photo."""
    case, arrays = read_case(name), read_arrays(name)
    write_stand_in(folder, case, {output: arrays[output][0] for output in case["outputs"]})
    if kind := CATALOGUE[name].settings.get("detector", {}).get("kind"):
        (folder / "model.toml").write_text(f'[detector]\nkind = "{kind}"')
    return folder, [answer for answer in case["answers"] if answer["photo"] == "wide"]


def _fixed(size):
    return size if isinstance(size, int) else 1


def _values(shapes):
    return [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, shapes[x]) for x in shapes]
