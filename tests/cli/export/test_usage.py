"""What `export` says that a caller in another runtime must still do."""

import re
from pathlib import Path

import onnxruntime
import pytest

from ndserve import layers
from tests.support.encoders import write_encoder
from tests.support.graphs import random_stack, write_onnx
from tests.support.paths import MODELS, shared
from tests.support.zips import layer, stack, write_zip


@pytest.fixture
def report(ndserve):
    def export(model, flags=""):
        code, text = ndserve(f"export -o out.onnx {flags}", model)
        assert code == 0, text
        return " ".join(text.split())

    return export


def test_a_graph_that_needs_nothing_gets_only_its_tensors(report, tmp_path):
    write_onnx(tmp_path / "relu.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    assert report("relu.onnx").endswith("inputs x float32 [-1, 2] outputs y float32 [-1, 2]")


def test_scaling_columns_steps_and_classes(report):
    assert "Do not normalize 'input'" in report("net.zip")
    assert "normalize" not in report("net.zip", "--set normalize=false")
    flags = '--set table.columns=["b","a"] --set labels=["no","yes"]'
    text = report("net.zip", f"{flags} --set outputs.output.activation=softmax")
    assert "columns in this order: 'b', 'a'." in text
    assert "Apply a softmax to 'output'" in text and "in order: 'no', 'yes'." in text
    text = report("net.zip", '--set outputs.output.steps=["softmax","not_loaded"]')
    assert "Python steps 'softmax', 'not_loaded' do to the output 'output'" in text


def test_pictures_and_boxes(report):
    text = report(MODELS / "shapes", "--set image.mean=0.5 --set image.std=0.25")
    assert "rows, channels, height, width" in text and "96 wide and 96 high" in text
    assert f"times {4 / 255:.8g}, plus -2." in text
    assert "yolov2 boxes" in text and "'circle', 'rectangle', 'triangle'" in text


@pytest.mark.parametrize("flags", ["", "--masks", "--state", "--masks --state"])
def test_masks_and_state_are_listed_or_their_flags_are(report, flags):
    random_stack([layers.LSTM(4, channels_last=True)], (None, 3)).export("lstm.onnx")
    text = report("lstm.onnx", flags)
    assert "input float32 [-1, -1, 3] rows, steps, features" in text
    for flag, advice in ("--masks", "Always send 'input_mask'"), ("--state", "with zeros"):
        assert (f"export with {flag}" in text) == (flag not in flags) == (advice not in text)
    session = onnxruntime.InferenceSession("out.onnx")
    tensors = [*session.get_inputs(), *session.get_outputs()]
    assert text.count(" float32 [") == len(tensors)
    for x in tensors:
        assert f" {x.name} float32 {[n if isinstance(n, int) else -1 for n in x.shape]}" in text


def test_a_process_and_the_order_of_its_columns(report):
    text = report(shared("dl4j-pipelines/churn_objects_in_zip") / "model.zip")
    assert "Run the DataVec process 'objects/transform'" in text
    assert "in this order: 'balance', 'age', 'products'." in text


def test_word_vectors(report, tmp_path):
    (tmp_path / "words").mkdir()
    (tmp_path / "words/vectors.txt").write_text("good 1 2 3\nbad 3 2 1\n")
    random_stack([layers.LSTM(2)], (3, None)).export("words/model.onnx")
    keys = "vectors=vectors.txt", "preprocessor=lowercase", "unit_vectors=true", "max_tokens=7"
    text = report("words", " ".join(f"--set text.{key}" for key in keys))
    assert "rows, vector, words" in text and "lower the case" in text and "'vectors.txt'" in text
    assert "to length 1. Drop unknown words, and keep the first 7." in text
    assert "Read 'output' at each text's last word, along axis 2." in text


def test_tokens_and_pooling(report, tmp_path):
    write_encoder(tmp_path / "encoder")
    text = report("encoder", "--set text.max_tokens=9 --set text.pooling=max")
    assert "input_ids int64 [-1, -1]" in text and "cut it to 9 tokens" in text
    assert "pool its unmasked tokens by 'max'" in text


def test_the_setting_for_another_rank_works(report):
    write_zip(Path("pool.zip"), stack(layer("GlobalPoolingLayer", poolingType="MAX")))
    setting = re.search(r"--set '(\S+)'", report("pool.zip"))[1]
    assert "input float32 [-1, -1, -1, -1]" in report("pool.zip", f"--set {setting}")
