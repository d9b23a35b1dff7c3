"""Loads a row of `operators` as a foreign ONNX file."""

import re

import onnx

import ndserve
from tests.layers.harness import DEVICE

_LIST = re.compile(r"(?<![=\w])(?<!= )\[([-\d., ]+)\]")


def load_row(row, folder, *, free=False):
    """With `free`, no input declares a size, except the weights `w` and `r`."""
    constants = []

    def named(match):
        kind, count = "float" if "." in match[1] else "int64", match[1].count(",") + 1
        constants.append(f"{kind}[{count}] k{len(constants)} = {{{match[1]}}}")
        return f"k{len(constants) - 1}"

    def declared(name, shape):
        sizes = ",".join("?" if free and name not in "wr" else str(size) for size in shape)
        return f"float[{sizes}] {name}" if shape else f"float {name}"

    body = _LIST.sub(named, row.text)
    inputs = ", ".join(declared(*item) for item in row.shapes.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {row.opset}]> g ({inputs}) => (float[] y) '
        f"<{', '.join(constants)}> {{ {body} }}"
    )
    if row.text.startswith("y = Cast<to=11>"):
        model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    onnx.save(model, folder / "model.onnx")
    return ndserve.load(folder / "model.onnx", device=DEVICE)
