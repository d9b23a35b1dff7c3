import platform

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ndserve
from ndserve import layers
from ndserve.transforms.optimizations import winograd_tiles
from ndserve.transforms.optimizations.winograd_tiles import ConvolutionSize, choose_sides
from tests.support.checks import close
from tests.support.commands import run_command
from tests.support.graphs import random_stack
from tests.support.rewrites import force_winograd, list_operators, rewrite
from tests.support.server import serving

on_x86 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="only x86-64 gets this rewrite by default"
)
SAME = "Conv<pads = [1, 1, 1, 1]>"
NORMALIZED = f"c = {SAME}(x, w, b) y = BatchNormalization<epsilon = 0.25>(c, g, s, m, v)"


def convolve(x, w, pads=(1, 1, 1, 1)):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    return np.einsum("ncyxij,kcij->nkyx", sliding_window_view(padded, (3, 3), (2, 3)), w)


def write(path, body, opset=17, channels=5, filters=7, shape="N, 5, H, W", more=("", "")):
    """Give the weights, with an axis for each of a picture's."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}]>
        g (float[{shape}] x{more[0]}) => (float[?, ?, ?, ?] y{more[1]}) {{ {body} }}""")
    random = np.random.default_rng(opset)
    weights = {name: random.uniform(0.5, 2, filters) for name in "bgsmv"}
    weights["w"] = random.normal(size=(filters, channels, 3, 3))
    weights = {name: values.astype(np.float32) for name, values in weights.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    onnx.save(model, path)
    return {name: x if x.ndim > 1 else x[:, None, None] for name, x in weights.items()}


def load_forced(path, sides=(4,)):
    with force_winograd(sides):
        return ndserve.load(path, device="cpu")


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("side", winograd_tiles.SIDES)
@pytest.mark.parametrize("opset", [11, 12, 13, 14, 15, 18, 21])
def test_any_batch_and_size_get_the_convolutions_answer(tmp_path, opset, side):
    p = write(path := tmp_path / "m.onnx", NORMALIZED, opset)
    model = load_forced(path, [side])
    assert model.metadata["optimizations"] == ["winograd"]
    assert model.metadata["optimization_bytes"] == 4 * 5 * 7 * ((side + 2) ** 2 - 9)
    for rows, height, width in [(1, 1, 1), *np.random.default_rng(opset).integers(1, 14, (12, 3))]:
        x = draw(rows, 5, height, width)
        want = (convolve(x, p["w"]) + p["b"] - p["m"]) / np.sqrt(p["v"] + 0.25) * p["g"] + p["s"]
        close(model.predict(x)["y"], want)


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv<auto_pad = "SAME_LOWER", strides = [1, 1], group = 1>(x, w)',
        f'y = {SAME}(x, w, "")',
        f"t = Transpose(w) u = Transpose(t) y = {SAME}(x, u)",
        f"y = {SAME}(u, w) u = Identity(x)",
    ],
)
def test_each_spelling_is_rewritten(tmp_path, body):
    p, x = write(path := tmp_path / "m.onnx", body), draw(2, 5, 6, 9)
    model = load_forced(path)
    assert model.metadata["optimizations"] == ["winograd"]
    close(model.predict(x)["y"], convolve(x, p["w"]))


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("y = Conv<pads = [1, 1, 1, 1], strides = [1, 2]>(x, w)", {}),
        ("y = Conv<pads = [1, 1, 1, 1], dilations = [2, 2]>(x, w)", {}),
        ("y = Conv<pads = [1, 1, 1, 1], group = 7>(x, w)", {"shape": "N, 35, H, W"}),
        (f"y = {SAME}(x, w)", {"opset": 10}),
        (f"y = {SAME}(x, w)", {"more": (", float[7, 5, 3, 3] w", "")}),
        (f"u = RandomNormalLike(w) y = {SAME}(x, u)", {}),
        (
            f"k = Constant<value_float = 0.1>() q = QuantizeLinear(w, k) "
            f"u = DequantizeLinear(q, k) y = {SAME}(x, u)",
            {},
        ),
    ],
)
def test_another_convolution_is_left(tmp_path, body, options):
    write(path := tmp_path / "m.onnx", body, **options)
    assert load_forced(path).metadata["optimizations"] == []


@pytest.mark.parametrize("side", winograd_tiles.SIDES)
def test_any_padding_gets_the_convolutions_answer(tmp_path, side):
    for pads in np.random.default_rng(side).integers(0, 4, (8, 4)).tolist():
        p, x = (
            write(path := tmp_path / "m.onnx", f"y = Conv<pads = {pads}>(x, w)"),
            draw(2, 5, 3, 8),
        )
        model = load_forced(path, [side])
        assert model.metadata["optimizations"] == ["winograd"]
        close(model.predict(x)["y"], convolve(x, p["w"], pads))


@pytest.mark.parametrize("side", winograd_tiles.SIDES)
@pytest.mark.parametrize("conv", ["Conv", 'Conv<auto_pad = "VALID">'])
def test_a_picture_smaller_than_the_kernel_is_still_refused(tmp_path, conv, side):
    p, x = write(path := tmp_path / "m.onnx", f"y = {conv}(x, w)"), draw(2, 5, 3, 4)
    model = load_forced(path, [side])
    assert model.metadata["optimizations"] == ["winograd"]
    close(model.predict(x)["y"], convolve(x, p["w"], [0] * 4))
    for size in (2, 9), (9, 1), (1, 1), (2, 2):
        with pytest.raises(ndserve.InputError):
            model.predict(draw(2, 5, *size))


def test_a_value_before_the_normalization_can_be_an_output_or_asked_for(tmp_path):
    x = draw(1, 5, 4, 4)
    for more in "", ", float[?, ?, ?, ?] c":
        p = write(path := tmp_path / "m.onnx", NORMALIZED, more=("", more))
        close(load_forced(path).predict(x, outputs="c")["c"], convolve(x, p["w"]) + p["b"])
        with force_winograd():
            operators = list_operators(rewrite(onnx.load(path), x=x.shape))
        assert ("BatchNormalization" in operators) == bool(more)


def test_rows_stay_apart_and_wrong_channels_are_refused(tmp_path):
    write(path := tmp_path / "m.onnx", NORMALIZED, channels=8, shape="N, C, H, W")
    model, x = load_forced(path), draw(3, 8, 6, 7)
    assert model.metadata["optimizations"] == ["winograd"]
    want = model.predict(x)["y"][1]
    x[0], x[2] = np.nan, 1e30
    assert np.array_equal(model.predict(x)["y"][1], want)
    with pytest.raises(ndserve.InputError):
        model.predict(draw(1, 16, 6, 7))


@pytest.mark.parametrize(("rows", "names"), [("N", ["winograd"]), ("1", [])])
def test_a_size_that_onnx_infers_wrongly_does_not_break_the_model(tmp_path, rows, names):
    window = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
    body = f"p = MaxPool<{window}>(x) y = {SAME}(p, w)"
    p, x = write(path := tmp_path / "m.onnx", body, shape=f"{rows}, 5, 5, 5"), draw(1, 5, 5, 5)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=-np.inf)
    model = load_forced(path)
    assert model.metadata["optimizations"] == names
    close(model.predict(x)["y"], convolve(padded.reshape(1, 5, 3, 2, 3, 2).max((3, 5)), p["w"]))


@on_x86
def test_a_deep_network_is_rewritten_and_keeps_its_weights_for_all_else(tmp_path, capsys):
    stack = [
        layers.Conv2D(128, 1),
        layers.Pooling2D("max", 2),
        layers.Conv2D(128, 3, mode="same", has_bias=False, name="conv"),
        layers.BatchNormalization(),
    ]
    network, x = random_stack(stack, (8, 56, 56)), draw(2, 8, 56, 56)
    model = ndserve.load(network, device="cpu")
    plain = ndserve.load(network, device="cpu", settings={"optimize": False})
    assert (plain.metadata["optimizations"], plain.metadata["optimization_bytes"]) == ([], 0)
    assert model.metadata["optimizations"] == ["winograd"] and model.metadata["batching"]
    got, want = (each.predict(x)["output"] for each in (model, plain))
    close(got, want)
    assert not np.array_equal(got, want)
    assert np.array_equal(*(each.predict(x, outputs="conv")["conv"] for each in (model, plain)))
    assert np.array_equal(*(each.backward(x, want)["input"] for each in (model, plain)))

    network.export(path := tmp_path / "deep.onnx")
    assert "Gather" not in list_operators(onnx.load(path))
    run_command("inspect", path)
    assert "optimizations: winograd; they add 1,769,472 bytes" in capsys.readouterr().out
    with serving(path, "--device=cpu", "--max-run-bytes=16MiB") as server:
        assert np.array_equal(server.predict("deep", {"input": x})["output"], got)


@on_x86
@pytest.mark.parametrize(
    ("shape", "stated", "names"),
    [
        ("N, 128, 56, 56", None, ["winograd"]),
        ("N, 128, 2, 2", None, []),
        ("N, 128, H, W", [-1, 128, 56, 56], ["winograd"]),
        ("N, 128, H, W", [-1, 128, 2, 2], []),
    ],
)
def test_the_choice_goes_by_the_size_that_is_known(tmp_path, shape, stated, names):
    body = f"r = Relu(x) p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) y = {SAME}(p, w)"
    write(path := tmp_path / "m.onnx", body, channels=128, filters=128, shape=shape)
    settings = {"inputs": {"x": {"shape": stated}}} if stated else {}
    assert ndserve.load(path, device="cpu", settings=settings).metadata["optimizations"] == names


@on_x86
@pytest.mark.parametrize(("stride", "names"), [(1, []), (4, ["winograd"])])
def test_with_no_size_known_only_a_network_that_shrinks_its_pictures_is_rewritten(stride, names):
    stack = [
        layers.Conv2D(128, 1),
        layers.Pooling2D("max", 2),
        layers.Conv2D(128, 3, mode="same"),
        layers.Pooling2D("max", stride),
        layers.Conv2D(128, 3, mode="same"),
    ]
    model = ndserve.load(random_stack(stack, (8, None, None)), device="cpu")
    assert model.metadata["optimizations"] == names


def test_a_layer_at_full_size_is_left_since_its_tiles_would_need_more_memory(tmp_path):
    write(
        path := tmp_path / "m.onnx", NORMALIZED, channels=128, filters=128, shape="N, 128, 56, 56"
    )
    assert ndserve.load(path, device="cpu").metadata["optimizations"] == []


def test_the_added_memory_stays_within_its_cap():
    random = np.random.default_rng(0)
    for count in 1, 10, 100:
        sizes = zip(random.integers(8, 65, count) * 16, random.integers(14, 60, count), strict=True)
        convs = {
            str(n): ConvolutionSize(c, c, side, side, np.inf) for n, (c, side) in enumerate(sizes)
        }
        sides = choose_sides(convs, 256 << 20)
        added = sum(4 * convs[x].channels ** 2 * ((m + 2) ** 2 - 9) for x, m in sides.items())
        assert 0 < added <= 256 << 20
    assert added > 128 << 20
