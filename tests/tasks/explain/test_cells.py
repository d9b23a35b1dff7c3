"""Grad-CAM draws a lone cell where it looks.

The reference is the gradient of one cell in a network of ones, which is even about that centre.
"""

import numpy as np
import pytest

import ndserve
from ndserve import Network
from ndserve import layers as L
from tests.support.graphs import write_onnx

SIDE = 41


def conv(kernel, **options):
    return L.Conv2D(1, kernel, has_bias=False, **options)


STACKS = {
    "unpadded": [conv(5), L.Pooling2D("avg", 2, stride=2), conv(5)],
    "same with strides": [conv(3, stride=2, mode="same"), conv(4, stride=2, mode="same")],
    "same and dilated": [conv(2, stride=3, dilation=3, mode="same")],
    "padded and cropped": [
        L.ZeroPadding2D((5, 0, 1, 2)),
        conv(3, stride=2),
        L.Cropping2D((1, 3, 4, 0)),
    ],
    "upsampled": [conv(7, stride=3), L.Upsampling2D(3), conv(3)],
    "transposed": [conv(6), L.Deconv2D(1, 3, stride=1, padding=1, has_bias=False)],
    "channels last": [
        L.ZeroPadding2D((4, 0, 0, 0), channels_last=True),
        conv(7, channels_last=True),
    ],
    "locally connected": [L.LocallyConnected2D(1, 9, stride=2, has_bias=False)],
}


def centre(values):
    values = values.reshape(SIDE, SIDE)
    return [np.average(np.arange(SIDE), weights=values.sum(axis=axis)) for axis in (1, 0)]


def assert_drawn_where_it_looks(model, x, layer):
    [(output, y)] = model.predict(x).items()
    index = tuple(min(size - 1, 4) for size in y.shape[1:])
    epsilon = np.zeros_like(y)
    epsilon[(0, *index)] = 1
    [field] = model.backward(x, {output: epsilon}).values()
    [heat] = model.explain(x, method="grad_cam", target=index, layer=layer).values()
    np.testing.assert_allclose(centre(heat), centre(field), atol=1e-4)


@pytest.mark.parametrize("name", STACKS)
def test_a_cell_of_a_layer(name):
    free = SIDE if name == "locally connected" else None
    is_last = name == "channels last"
    network = Network.stack(STACKS[name], (free, free, 1) if is_last else (1, free, free))
    network.set_weights({key: np.ones(shape) for key, shape in network.weight_shapes.items()})
    x = np.ones((1, SIDE, SIDE, 1) if is_last else (1, 1, SIDE, SIDE))
    assert_drawn_where_it_looks(ndserve.load(network), x, f"layer{len(STACKS[name]) - 1}")


def test_a_cell_of_an_onnx_graph_with_a_gate_beside_it(tmp_path):
    text = """g (float[N, H, W, 1] x) => (float[N, 1, A, B] y)
        <float[1, 1, 2, 3] w = {1, 1, 1, 1, 1, 1}, int64[8] pads = {0, 3, 0, 0, 0, 0, 1, 0}> {
        padded = Pad(x, pads)
        first = Transpose<perm = [0, 3, 1, 2]>(padded)
        pooled = AveragePool<kernel_shape = [4, 4], strides = [3, 3],
            auto_pad = "SAME_LOWER">(first)
        mean = GlobalAveragePool(pooled)
        gate = Sign(mean)
        gated = Mul(gate, pooled)
        y = Conv<dilations = [2, 1]>(gated, w)
    }"""
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text))
    assert_drawn_where_it_looks(model, np.ones((1, SIDE, SIDE, 1)), "y")
