"""Small models for tests of everything but the layers' arithmetic."""

import onnx

import ndserve
from ndserve import layers


def write_onnx(path, text):
    """A foreign ONNX file, from a graph in ONNX's text format."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf")
    return path


def random_stack(stack, input_shape):
    network = ndserve.Network.stack(stack, input_shape)
    network.randomize_weights(1)
    return network


def recurrent_network():
    """[N, 3, T] -> [N, 2, T]."""
    return random_stack([layers.LSTM(4, name="memory"), layers.RnnOutput(2, "tanh")], (3, None))
