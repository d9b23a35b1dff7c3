"""Folders as other libraries save them."""

import zipfile

from tests.support.graphs import write_onnx


def write_scaler(path, scale=1):
    graph = f"g (float[N, 2] x) => (float[N, 2] y) <float k = {{{scale}}}> {{ y = Mul(x, k) }}"
    return write_onnx(path, graph)


def read_scale(model):
    return model.predict([[1, 1]])["y"][0, 0]


def write_texts(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_weights(folder):
    """Everything in a hub repository but its graphs."""
    texts = {
        "config.json": "{}",
        "model.safetensors": "weights",
        "tf_model.h5": "weights",
        "pytorch_model.bin": "version https://git-lfs.github.com/spec/v1",
        "modeling.py": "raise SystemExit",
        "1_Pooling/config.json": "{}",
        # Bare weights may start as an ONNX file does.
        "openvino/openvino_model.bin": "\x08\x07\x12",
        "onnx/model.onnx_data": "\x08\x07\x12",
    }
    with zipfile.ZipFile(write_texts(folder, texts) / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "weights")
    return folder


def write_hub_folder(folder):
    """Its graph scales by 1, and its variant by 2."""
    write_scaler(folder / "onnx/model.onnx", 1)
    write_scaler(folder / "onnx/model_quantized.onnx", 2)
    return write_weights(folder)
