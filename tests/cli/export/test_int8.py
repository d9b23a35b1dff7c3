"""`ndserve export --precision int8`: the file, what it refuses, and what the report says."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from ndserve import InputError, layers, load
from ndserve.cli.export import speed
from tests.support.boxes import drawn_scenes, mean_average_precision
from tests.support.graphs import optimized_operators, random_stack, recurrent_network, write_onnx
from tests.support.paths import MODELS
from tests.support.server import serving

INT8 = "-o int8.onnx --precision int8 --calibrate"
RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return RANDOM.random(shape, np.float32)


def export(ndserve, model, data, *flags):
    np.save("data.npy", data)
    code, text = ndserve(f"export {model} {INT8} data.npy", *flags)
    assert code == 0, text
    return text


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def write_convnet():
    stack = [
        layers.Conv2D(8, 3, activation="relu", name="first"),
        layers.Pooling2D(),
        layers.Conv2D(16, 3, mode="same", has_bias=False),
        layers.BatchNormalization(),
        layers.ActivationLayer("leakyrelu"),
        layers.Pooling2D(),
        layers.Flatten(),
        layers.Dense(16, "relu", has_bias=False),
        layers.Dense(3, "softmax"),
    ]
    settings = {
        "labels": ["a", "b", "c"],
        "image": {"channels": "bgr"},
        "inputs": {"input": {"mean": 0.5, "std": 0.25}},
    }
    random_stack(stack, (3, 10, 10)).export("net.onnx", settings)


def write_mlp():
    random_stack([layers.Dense(32, "relu"), layers.Dense(3)], (4,)).export("mlp.onnx")


def test_the_file_keeps_its_card_and_serves_its_own_graph(ndserve):
    write_convnet()
    export(ndserve, "net.onnx", uniform(100, 3, 10, 10))
    source, int8, x = load("net.onnx"), load("int8.onnx"), uniform(20, 3, 10, 10)
    for key in "inputs", "outputs", "labels", "image", "scaling", "batching", "layers", "ignored":
        assert int8.metadata[key] == source.metadata[key], key
    assert json.loads(ndserve("inspect int8.onnx --json")[1])["compute_dtype"] == "int8"
    assert "computed in int8" in ndserve("inspect int8.onnx")[1]

    got = int8.predict(x)["output"]
    session = ort.InferenceSession("int8.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(got, session.run(None, {"input": x})[0], atol=1e-6)
    assert 1e-5 < relative_error(got, source.predict(x)["output"]) < 0.03
    with serving(Path("int8.onnx").resolve()) as server:
        np.testing.assert_allclose(server.predict("int8", {"input": x})["output"], got, atol=1e-6)


def test_the_body_runs_on_integer_kernels(ndserve):
    write_convnet()
    assert "2 of 4 " in export(ndserve, "net.onnx", uniform(20, 3, 10, 10))
    model = onnx.load("int8.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {item.domain for item in (*model.graph.node, *model.opset_import)} == {""}
    ran = optimized_operators(model)
    products = [op for op in ran if op.endswith(("Conv", "Gemm"))]
    assert products == ["Conv", "QLinearConv", "QGemm", "Gemm"]
    assert ran.count("QuantizeLinear") == ran.count("DequantizeLinear") == 1
    assert ran.index("MaxPool") < ran.index("QuantizeLinear")


def test_shapes_loses_little_on_fresh_pictures(ndserve):
    Path("pictures").mkdir()
    for number, (picture, _) in enumerate(drawn_scenes(1, 60)):
        Path(f"pictures/{number}.jpg").write_bytes(picture)
    Path("pictures/broken.jpg").write_bytes(b"no")
    code, text = ndserve(f"export {MODELS / 'shapes'} {INT8} pictures")
    assert code == 0
    assert text.count("skipped") == 1
    kept, boxes = map(int, re.search(r"boxes: (\d+) of float32's (\d+)", text).groups())
    assert boxes >= kept >= 0.9 * boxes > 0

    scenes, int8 = list(drawn_scenes(2, 150)), load("int8.onnx")
    before = mean_average_precision(load(MODELS / "shapes"), scenes)
    assert mean_average_precision(int8, scenes) >= before - 0.02
    assert int8.metadata["batching"]


def test_the_reported_error_is_the_real_one(ndserve):
    write_mlp()
    text = export(ndserve, "mlp.onnx", x := uniform(9, 4))
    got, want = (load(name).predict(x)["output"] for name in ("int8.onnx", "mlp.onnx"))
    assert "the 9 calibration row(s)" in text
    assert f"{relative_error(got, want):.2%} RMS, at most {np.abs(got - want).max():.3g}" in text
    assert f"same in {np.sum(got.argmax(1) == want.argmax(1))} of 9 rows" in text


@pytest.mark.parametrize(
    ("flags", "lacks"),
    [("sse2 avx2", True), ("sse2 avx_vnni", False), ("sse2 avx512_vnni", False), ("asimd", False)],
)
def test_the_speed_says_if_the_cpu_lacks_vnni(monkeypatch, tmp_path, flags, lacks):
    (file := tmp_path / "cpuinfo").write_text(f"processor : 0\nflags : fpu {flags}\n")
    monkeypatch.setattr(speed, "_CPU_INFO", file)
    assert ("without VNNI" in speed.describe_speed(2, {"x": uniform(1, 4)})) == lacks


def test_held_out_rows_do_not_calibrate(ndserve):
    """An outlier is clipped, and so shows as a large error, only if it was held out."""
    write_mlp()
    alarms = 0
    for place in range(5):
        x = uniform(20, 4)
        x[place] = 30
        text = export(ndserve, "mlp.onnx", x, "--batch-size", 3)
        assert "error on 4 held-out rows, after calibrating on 16 others" in text
        got, want = (load(name).predict(x[[place]])["output"] for name in ("int8.onnx", "mlp.onnx"))
        alarms += (clipped := relative_error(got, want) > 0.5)
        assert not clipped or "the error is over 10%" in text
    assert alarms == 1


def test_a_csv_calibrates_as_its_array_does(ndserve):
    write_mlp()
    export(ndserve, "mlp.onnx", x := uniform(70, 4))
    want = load("int8.onnx").predict(x)["output"]
    rows = (";".join([*(repr(float(v)).replace(".", ",") for v in row), "cat"]) for row in x)
    Path("data.csv").write_text("\r\n".join(["a;b;c;d;kind", *rows]), "utf-8-sig")
    assert ndserve(f"export mlp.onnx {INT8} data.csv --skip kind")[0] == 0
    np.testing.assert_array_equal(load("int8.onnx").predict(x)["output"], want)


def test_what_it_cannot_do_is_refused_by_name(ndserve):
    stack = [layers.Conv1D(8, 1, name="mix"), layers.LSTM(4), layers.GlobalPooling()]
    random_stack(stack, (6, None)).export("net.onnx")
    export(ndserve, "net.onnx", x := uniform(12, 6, 5))
    model = load("int8.onnx")
    assert [spec["name"] for spec in model.metadata["inputs"]] == ["input"]
    with pytest.raises(InputError, match="int8 export takes no masks"):
        model.predict({"input": x, "input_mask": np.ones((12, 5))})
    with pytest.raises(InputError, match="int8 export takes no state"):
        model.predict(x, state={})
    with pytest.raises(InputError, match="int8 export gives no inner layers, such as 'mix'"):
        model.predict(x, outputs=["mix"])
    with pytest.raises(InputError, match="int8 export has no gradients"):
        model.backward(x, {"output": uniform(12, 4)})
    with pytest.raises(InputError, match="NaN or infinity"):
        model.predict(np.full_like(x, np.nan))
    for flags in "", "--precision int8 --calibrate data.npy":
        code, text = ndserve(f"export int8.onnx -o again.onnx {flags}")
        assert code == 1
        assert "is an int8 export" in text


def test_it_takes_and_refuses_the_shapes_that_its_source_does(ndserve):
    export(ndserve, MODELS / "digits", x := uniform(10, 784))
    model = load("int8.onnx")
    flat, square = (model.predict(y)["output"] for y in (x, x.reshape(10, 1, 28, 28)))
    np.testing.assert_array_equal(flat, square)

    stack = [layers.Conv2D(8, 3, stride=2, mode="strict"), layers.GlobalPooling()]
    random_stack(stack, (5, None, None)).export("net.onnx")
    export(ndserve, "net.onnx", uniform(10, 5, 7, 7))
    with pytest.raises(InputError, match="Strict mode"):
        load("int8.onnx").predict(uniform(1, 5, 8, 8))


@pytest.mark.parametrize(("opset", "rows"), [(9, "1"), (11, "4"), (21, "N")])
def test_a_foreign_file(ndserve, opset, rows):
    model = onnx.parser.parse_model(
        f"""<ir_version: {3 if opset == 9 else 10}, opset_import: ["": {opset}]>
        g (float[{rows}, 2] x, float[2, 2] w, float[2, 2] v) => (float[{rows}, 2] y)
            <float[2, 2] w = {{1, 2, 3, -1}}, float[2, 2] v = {{1, 0, 1, 1}}> {{
            h = MatMul(x, w)
            r = Relu(h)
            y = MatMul(r, v)
        }}"""
    )
    onnx.save(model, "foreign.onnx")
    assert "1 of 2 " in export(ndserve, "foreign.onnx", uniform(80, 2))
    x, int8 = 0.9 * uniform(4 if rows == "N" else int(rows), 2), load("int8.onnx")
    want = np.maximum(x @ [[1, 2], [3, -1]], 0) @ [[1, 0], [1, 1]]
    np.testing.assert_allclose(int8.predict(x)["y"], want, atol=0.06)
    assert (int8.metadata["compute_dtype"], int8.metadata["batching"]) == ("int8", rows == "N")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mlp.onnx --precision int8", "needs --calibrate"),
        ("mlp.onnx --calibrate good.npy", "is for --precision int8"),
        ("mlp.onnx --skip 1", "--skip is for the data of --calibrate"),
        ("mlp.onnx + absent.npy", "absent.npy"),
        ("mlp.onnx + empty.npy", "no size of zero"),
        ("mlp.onnx + empty.csv", "is empty"),
        ("mlp.onnx + zeros.npy", "only one value"),
        ("mlp.onnx + nan.npy --batch-size 64", "rows 65 to 70 of 70: input 'input' holds NaN"),
        ("mlp.onnx + x.npy", "has shape [1, 2]; expected [-1, 4]"),
        ("lstm.onnx + steps.npy", "recurrent layers stay float32"),
        ("lstm.onnx + masked.npz", "takes no mask"),
        ("relu.onnx + good.npy", "nothing to quantize"),
        ("quantized.onnx + good.npy", "quantized already"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_old_file(ndserve, arguments, cause):
    write_mlp()
    recurrent_network().export("lstm.onnx")
    signature = "g (float[N, 4] x) => (float[N, 4] y)"
    write_onnx(Path("relu.onnx"), signature + "{ y = Relu(x) }")
    body = "<float s = {0.1}> { q = QuantizeLinear(x, s)\n y = DequantizeLinear(q, s) }"
    write_onnx(Path("quantized.onnx"), signature + body)
    np.save("good.npy", uniform(10, 4))
    np.save("empty.npy", uniform(0, 4))
    np.save("zeros.npy", np.zeros((10, 4)))
    np.save("nan.npy", np.vstack([uniform(69, 4), [0, 0, np.nan, 0]]))
    np.save("steps.npy", uniform(10, 3, 4))
    np.savez("masked.npz", input=uniform(10, 3, 4), input_mask=np.ones((10, 4)))
    Path("empty.csv").touch()
    Path("old.onnx").write_bytes(old := Path("mlp.onnx").read_bytes())
    before = set(Path().iterdir())

    flags = arguments.replace("+", "--precision int8 --calibrate")
    code, text = ndserve(f"export -o old.onnx {flags}")
    assert code == 1
    assert cause in text
    assert (set(Path().iterdir()), Path("old.onnx").read_bytes()) == (before, old)


def test_the_data_is_not_overwritten(ndserve):
    code, text = ndserve("export net.zip -o x.npy --precision int8 --calibrate x.npy")
    assert code == 1
    assert "would overwrite x.npy" in text
