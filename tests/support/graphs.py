"""Small models for tests of everything but the layers' arithmetic."""

import tempfile

import onnx
import onnxruntime as ort

import ndserve
from ndserve import layers


def write_onnx(path, text):
    """A foreign ONNX file, from a graph in ONNX's text format."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf")
    return path


def optimized_operators(model):
    """What onnxruntime really runs on this CPU."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = path = f"{folder}/optimized.onnx"
        ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return [node.op_type for node in onnx.load(path).graph.node]


def random_stack(stack, input_shape):
    network = ndserve.Network.stack(stack, input_shape)
    network.randomize_weights(1)
    return network


def recurrent_network():
    """[N, 3, T] -> [N, 2, T]."""
    return random_stack([layers.LSTM(4, name="memory"), layers.RnnOutput(2, "tanh")], (3, None))


def write_spinner(path):
    """Counts up to its input, a step at a time, so a caller chooses how long a run takes."""
    return write_onnx(
        path,
        """g (int64[1] steps) => (float[1] count) {
            zero = Constant<value = float[1] {0}>()
            yes = Constant<value = bool {1}>()
            trips = Squeeze(steps)
            count = Loop(trips, yes, zero) <body = step (int64 i, bool go, float[1] before)
                    => (bool again, float[1] after) {
                one = Constant<value = float[1] {1}>()
                again = Identity(go)
                after = Add(before, one)
            }>
        }""",
    )
