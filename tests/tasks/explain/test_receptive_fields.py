"""Grad-CAM draws all the cells of a map where they look.

Each input value is its own coordinate, and each cell is a mean of its receptive field. Running the
network then gives each cell's centre. The heat is the map itself, so if each cell is drawn at its
centre, the heat equals the input.
"""

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import layers as L
from tests.support.graphs import write_onnx
from tests.tasks.explain.stacks import RandomLayers, RandomOnnx

SEEDS = [pytest.param(n, marks=pytest.mark.slow if n > 1 else ()) for n in range(60)]


def assert_coordinates_come_back(model, shape, layer, margin, channel_axis=1):
    """`shape` is a row's. The positions within `margin` of a border are not compared."""
    sizes = np.delete(shape, channel_axis - (channel_axis > 0))
    coordinates = np.indices(sizes) + 1
    x = np.expand_dims([np.ones(sizes), *coordinates], channel_axis)
    x = np.broadcast_to(x, (len(x), *shape)).astype(np.float32)
    [heat] = model.explain(x, method="grad_cam", target=0, layer=layer).values()
    inside = (slice(None), *(slice(margin, size - margin) for size in sizes))
    heat = heat.take(0, channel_axis)[inside]
    np.testing.assert_allclose(heat[1:] / heat[0], coordinates[inside], rtol=0, atol=0.01)


def assert_right_in_the_middle(model, drawn):
    axis = -1 if drawn.channels_last else 1
    assert_coordinates_come_back(model, drawn.shape, "maps", drawn.side // 2 - 4, axis)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network_of_layers(seed):
    drawn = RandomLayers(seed)
    assert_right_in_the_middle(ndserve.load(drawn.build()), drawn)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_onnx_graph(tmp_path, seed):
    drawn = RandomOnnx(seed)
    onnx.save(drawn.build(), tmp_path / "g.onnx")
    assert_right_in_the_middle(ndserve.load(tmp_path / "g.onnx"), drawn)


def ints(**arrays):
    """Write constants in ONNX's text format."""
    lines = (f"{name} = Constant<value_ints = {values}>()" for name, values in arrays.items())
    return "\n".join(lines)


# Each makes `moved` of `in`, which is [N, 1, 24, 24].
MOVES = {
    "space to depth": """deep = SpaceToDepth<blocksize = 3>(in) moved = ReduceMean(deep, one)""",
    "depth to space": """deep = SpaceToDepth<blocksize = 4>(in)
        moved = DepthToSpace<blocksize = 4>(deep)""",
    "patches by reshapes": ints(tiles=[0, 12, 2, 8, 3], stacked=[0, 6, 12, 8])
    + """cut = Reshape(in, tiles) turned = Transpose<perm = [0, 2, 4, 1, 3]>(cut)
        deep = Reshape(turned, stacked) moved = ReduceMean(deep, one)""",
    "windows side by side": ints(tiles=[0, 3, 8, 3, 8], whole=[0, 1, 24, 24])
    + """cut = Reshape(in, tiles) turned = Transpose<perm = [0, 1, 3, 2, 4]>(cut)
        moved = Reshape(turned, whole)""",
    "a roll": ints(parts=[5, 19])
    + """a, b = Split<axis = 3>(in, parts) moved = Concat<axis = 3>(b, a)""",
    "chosen rows": ints(rows=[22, 1, 2, 4, 8, 16]) + """moved = Gather<axis = 2>(in, rows)""",
    "tokens": ints(flat=[0, 1, 576], whole=[0, 1, 24, 24])
    + """row = Reshape(in, flat) tokens = Transpose<perm = [0, 2, 1]>(row)
        w = Constant<value = float[1, 1] {2}>() mixed = MatMul(tokens, w)
        moved = Reshape(mixed, whole)""",
    "zeros joined on": ints(three=[3])
    + """mean = ReduceMean(in, three) zeros = Sub(mean, mean)
        moved = Concat<axis = 3>(zeros, zeros, in)""",
    "a global branch": """mean = GlobalAveragePool(in) shape = Shape(in) wide = Expand(mean, shape)
        zeros = Sub(wide, wide) moved = Concat<axis = 1>(zeros, in)""",
    "channels last and back": """last = Transpose<perm = [0, 2, 3, 1]>(in)
        moved = Transpose<perm = [0, 3, 1, 2]>(last)""",
}


def write_graph(path, body):
    """The body makes `moved`, whose sum is the output."""
    text = f"""g (float[N, 1, 27, 26] x) => (float[N, 1] y) {{
        {ints(one=[1])} in = AveragePool<kernel_shape = [4, 3]>(x) {body}
        flat_maps = Flatten(moved) y = ReduceSum(flat_maps, one) }}"""
    return write_onnx(path / "g.onnx", text)


@pytest.mark.parametrize("name", MOVES)
def test_cells_that_are_moved_are_put_back(tmp_path, name):
    model = ndserve.load(write_graph(tmp_path, MOVES[name]))
    assert_coordinates_come_back(model, (1, 27, 26), "moved", margin=4)


def test_a_map_with_its_channels_last_in_an_onnx_graph(tmp_path):
    body = "both = Concat<axis = 1>(in, in) moved = Transpose<perm = [0, 3, 2, 1]>(both)"
    model = ndserve.load(write_graph(tmp_path, body))
    assert_coordinates_come_back(model, (1, 27, 26), "moved", margin=2)


@pytest.mark.parametrize("opset", [9, 10])
def test_the_attributes_of_old_opsets(tmp_path, opset):
    crop = "Slice(padded, starts, ends, axes)"
    if opset == 9:
        crop = "Slice<starts = [1, 4], ends = [99, 99], axes = [2, 3]>(padded)"
    text = f"""g (float[N, 1, 20, 20] x) => (float[N, 1, 1, 1] y) <float[4] scales = {{1, 1, 3, 2}},
        int64[2] starts = {{1, 4}}, int64[2] ends = {{99, 99}}, int64[2] axes = {{2, 3}}> {{
        padded = Pad<pads = [0, 0, 3, 1, 0, 0, 0, 2]>(x)
        cropped = {crop}
        large = {"Upsample" if opset == 9 else "Resize"}(cropped, scales)
        maps = AveragePool<kernel_shape = [3, 2]>(large)
        y = GlobalAveragePool(maps)
    }}"""
    graph = onnx.load(path := write_onnx(tmp_path / "g.onnx", text))
    graph.opset_import[0].version = opset
    onnx.save(graph, path)
    assert_coordinates_come_back(ndserve.load(path), (1, 20, 20), "maps", margin=4)


@pytest.mark.parametrize("recurrent", [L.LSTM(2), L.SimpleRnn(2), L.Bidirectional(L.GravesLSTM(2))])
def test_steps_keep_their_places_through_a_recurrent_layer(recurrent):
    stack = [L.Cropping1D((6, 0)), recurrent, L.Conv1D(1, 3, name="maps")]
    network = ndserve.Network.stack(stack, (1, 16))
    network.set_weights({key: np.ones(shape) for key, shape in network.weight_shapes.items()})
    found = ndserve.load(network).explain(np.ones((1, 1, 16)), method="grad_cam", target=(0, 2))
    assert np.flatnonzero(found["input"]).tolist() == [6 + 2 + 1]


def test_steps_keep_their_places_through_attention(tmp_path):
    text = """g (float[N, 1, 16] x) => (float[N, 2, 4] y)
        <float[2, 1, 5] w = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1}> {
        keys = Conv<strides = [3]>(x, w) steps = Transpose<perm = [0, 2, 1]>(keys)
        scores = MatMul(steps, keys) weights = Softmax(scores) mixed = MatMul(weights, steps)
        y = Transpose<perm = [0, 2, 1]>(mixed)
    }"""
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text))
    found = model.explain(np.ones((1, 1, 16)), method="grad_cam", target=(0, 2), layer="y")
    assert found["x"].argmax() == 2 * 3 + 2


def test_cells_that_all_see_the_whole_input_divide_it_evenly(tmp_path):
    text = """g (float[N, 1, 2, 4] x) => (float[N, 1, 1, 1] y)
        <float[8, 2] W = {1, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1, 3},
        float[1, 1, 1, 1] V = {1}, int64[4] shape = {0, 1, 1, 2}> {
        flat = Flatten(x) dense = MatMul(flat, W) small = Reshape(dense, shape)
        maps = Conv(small, V) y = GlobalAveragePool(maps)
    }"""
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text))
    found = model.explain(np.ones((1, 1, 2, 4)), method="grad_cam")
    np.testing.assert_allclose(found["x"][0, 0], [[4, 6, 10, 12]] * 2)


def test_a_cell_that_is_centred_in_the_padding_is_drawn_at_the_edge():
    network = ndserve.Network.stack([L.Conv1D(1, 9, mode="causal", has_bias=False)], (1, 12))
    network.set_weights({"layer0/W": np.ones((1, 1, 9))})
    found = ndserve.load(network).explain(np.ones((1, 1, 12)), method="grad_cam", target=(0, 1))
    assert found["input"].ravel().tolist() == [2] + [0] * 11


def test_a_map_that_a_rewrite_removes_is_still_drawn_where_it_looks(tmp_path):
    """The optimized graph has no value `silu`. Far above 0, SiLU changes nothing."""
    text = """g (float[N, 1, 16, 16] x) => (float[N, 1, 1, 1] y)
        <float[2, 1, 2, 3] w = {9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9}> {
        conv = Conv<strides = [2, 3]>(x, w) gate = Sigmoid(conv) silu = Mul(conv, gate)
        a, b = Split<axis = 1, num_outputs = 2>(silu) sum = Add(a, b) y = GlobalAveragePool(sum)
    }"""
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text), device="cpu")
    assert model.metadata["optimizations"] == ["split-convolution"]
    assert_coordinates_come_back(model, (1, 16, 16), "silu", margin=2)
