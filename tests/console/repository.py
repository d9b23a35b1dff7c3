"""The models that the console is tried on."""

import shutil

import ndserve
from ndserve import layers
from tests.support.graphs import random_stack, write_onnx
from tests.support.paths import MODELS

# Each would do something if it were taken for markup, a shell word or Python.
ODD_MODEL = '<b>it\'s "$(touch ran)" #1 & 100%\\'
ODD_LAYER = "<img src=x onerror=alert(1)>"
ODD_INPUT = 'a\'); print("ran") # \\t`touch ran`'
ODD_LABELS = ["<script>alert(1)</script>", "chat & chien 猫", "<i>third"]
BLOCKS = 40
# These give their input back, and so show how it was read.
UNCHANGED = {
    "series": "float[N, T, 1]",
    "single": "float[N, 1]",
    "same": "float[N, 4]",
    "steps": "float[N, 3, T]",
    "whole": "int64[N, 1]",
}


def write_repository(folder):
    for name in "digits", "iris", "shapes":
        shutil.copytree(MODELS / name, folder / name)
    shutil.copy(MODELS / "digits/model.zip", folder / "unscaled.zip")
    (folder / "broken.zip").write_bytes((MODELS / "digits/model.zip").read_bytes()[:2000])
    for version in 1, 2:
        write_onnx(
            folder / f"foreign/{version}/model.onnx",
            f"""g (float[N, 3] x) => (float[N, 3] y) {{
                factor = Constant<value = float {{{version + 1}}}>()
                y = Mul(x, factor)
            }}""",
        )
    write_onnx(
        folder / "wide.onnx", "g (float[N, 300, 300] x) => (float[N, 300, 300] y) { y = Neg(x) }"
    )
    for name, tensor in UNCHANGED.items():
        write_onnx(folder / f"{name}.onnx", f"g ({tensor} x) => ({tensor} y) {{ y = Identity(x) }}")
    write_onnx(
        folder / "minus.onnx",
        "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] c) { c = Sub(a, b) }",
    )
    (folder / ODD_MODEL).mkdir()
    two_inputs().export(folder / ODD_MODEL / "model.onnx")
    (folder / ODD_MODEL / "labels.txt").write_text("\n".join(ODD_LABELS), encoding="utf-8")
    _residual().export(folder / "residual.onnx")
    random_stack([layers.Dense(2)], (4,)).export(folder / "regression.onnx")
    transformed = {"table": {"transform": "steps.json"}, "labels": ["no", "yes"]}
    random_stack([layers.Dense(1)], (2,)).export(folder / "transformed.onnx", transformed)
    return folder


def two_inputs():
    series, profile = layers.Input((2, None), name="series"), layers.Input((3,), name=ODD_INPUT)
    memory = layers.LastStep(name="last")(layers.LSTM(4, name=ODD_LAYER)(series))
    merged = layers.Merge(name="merged")([memory, profile])
    network = ndserve.Network([series, profile], layers.Dense(3, "softmax", name="kind")(merged))
    network.randomize_weights(1)
    return network


def _residual():
    x = first = layers.Input((4,), name="x")
    for block in range(BLOCKS):
        branches = [layers.Dense(4, name=f"b{block}_{side}")(x) for side in range(1 + block % 3)]
        branches[0] = layers.Dense(4, name=f"b{block}_deeper")(branches[0])
        x = layers.ElementWise("add", name=f"b{block}_sum")([*branches, x])
    network = ndserve.Network([first], x)
    network.randomize_weights(1)
    return network
