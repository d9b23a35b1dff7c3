"""The inferred shapes are those of onnxruntime's results."""

import numpy as np
import onnx
import onnxruntime
import pytest

from ndserve.transforms.shapes import ShapeInference


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (7, "Upsample<scales=[1.0, 1.0, 2.1, 1.3]>(x)"),
        (9, "Upsample(x, up)"),
        (10, "Resize(x, down)"),
        (11, "Resize(x, none, down)"),
        (11, "Resize(x, none, none, sizes)"),
        (13, "Resize(x, , up)"),
        (13, "Resize(x, , , sizes)"),
        (18, "Resize<axes=[-1, 2]>(x, , two)"),
    ],
)
def test_a_resize_gives_onnxruntimes_size(opset, call):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}]>
        g (float[1, 1, H, W] x) => (float[1, 1, A, B] y)
        <float[4] up = {{1, 1, 2.1, 1.3}}, float[4] down = {{1, 1, 0.9, 0.7}}, float[0] none = {{}},
         float[2] two = {{0.7, 1.3}}, int64[4] sizes = {{1, 1, 7, 9}}>
        {{ y = {call} }}""")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inference = ShapeInference(model, model.graph.node, {})
    for shape in (1, 1, 10, 200), (1, 1, 30, 10), (1, 1, 7, 33):
        [y] = session.run(None, {"x": np.zeros(shape, np.float32)})
        assert inference.infer({"x": shape})[0]["y"] == y.shape
