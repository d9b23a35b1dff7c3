"""What a normalizer does to labels, to padding and to values that float32 cannot hold."""

import json

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import layers
from ndserve.loading.models import open_model
from tests.support.graphs import random_stack, write_onnx
from tests.support.zips import dense, nd4j, normalizer, stack, write_affine, write_zip

WITH_LABELS = normalizer("STANDARDIZE", b"\1", [1, 2], [2, 4], [0.9, 0.1], [0.3, 0.3])
# [5, 6] is scaled to [2, 1], and these are the logits.
SOFTMAX = np.exp([[2, 1]]) / np.exp([2, 1]).sum()
EPOCH = 1_700_000_000


def classifier(path, **extra):
    return write_zip(path, stack(dense(2, 2, function="Softmax")), [1, 0, 0, 1, 0, 0], **extra)


def answer(path, x=((5, 6),), **settings):
    [y] = ndserve.load(path, settings=settings).predict(x).values()
    return y


def test_label_statistics_are_never_undone_on_a_softmax(tmp_path):
    model = classifier(tmp_path / "m/model.zip", normalizer=WITH_LABELS)
    open_model(model, {})[2].export(tmp_path / "out.onnx")
    for path in model, tmp_path / "out.onnx":
        np.testing.assert_allclose(answer(path), SOFTMAX, rtol=1e-6)


def test_nor_by_an_older_export_whose_graph_holds_them(tmp_path):
    model, path = classifier(tmp_path / "m/model.zip"), tmp_path / "old.onnx"
    inputs, outputs = {"mean": [1, 2], "std": [2, 4]}, {"mean": [0.9, 0.1], "std": 0.3}
    open_model(model, {"inputs": {"input": inputs}, "outputs": {"output": outputs}})[2].export(path)
    graph = onnx.load(path)
    record = json.loads(graph.metadata_props[0].value)
    for side in record["scaled"].values():
        next(iter(side.values())).pop("dtype", None)
    for network in record["network"], None:
        old = record | {"normalizer": record["scaled"], "settings": {}, "network": network}
        graph.metadata_props[0].value = json.dumps(old)
        onnx.save(graph, path)
        np.testing.assert_allclose(answer(path), SOFTMAX, rtol=1e-6)


def test_normalize_inputs_leaves_the_outputs_as_the_network_gives_them(tmp_path):
    model = write_affine(tmp_path / "net.zip", normalizer=WITH_LABELS)
    np.testing.assert_allclose(answer(model), [[14 * 0.3 + 0.9, 22 * 0.3 + 0.1]], rtol=1e-6)
    assert answer(model, normalize="inputs").tolist() == [[14, 22]]


def test_padding_is_zero_unless_the_owner_scales_it_too():
    network = random_stack([layers.ActivationLayer("identity")], (1, None))
    inputs = {"input": [[[5, 0]]], "input_mask": [[1, 0]]}
    scaling = {"input": {"mean": 1, "std": 2}}
    assert answer(network, inputs, inputs=scaling).tolist() == [[[2, 0]]]
    assert answer(network, inputs, inputs=scaling, scale_padding=True).tolist() == [[[2, -0.5]]]


def wide(*statistics):
    return [nd4j(np.array([values], "float64")) for values in statistics]


@pytest.mark.parametrize("kind", ["zip", "export", "foreign", "model.toml"])
def test_float64_statistics_scale_in_float64(tmp_path, kind):
    data = normalizer("STANDARDIZE", b"\1", *wide([EPOCH, 0], [4, 1], [0, EPOCH], [1, 0.5]))
    path, settings = write_affine(tmp_path / "m/model.zip", normalizer=data), {}
    if kind == "export":
        open_model(path, {})[2].export(path := tmp_path / "out.onnx")
    elif kind == "foreign":
        text = """g (float[N, 2] input) => (float[N, 2] output) <float[2] b = {10, 20}>
            { twice = Add(input, input) output = Add(twice, b) }"""
        path = write_onnx(tmp_path / "g/model.onnx", text)
        path.with_name("normalizer.bin").write_bytes(data)
    elif kind == "model.toml":
        path = write_affine(tmp_path / "bare/model.zip")
        settings["inputs"] = {"input": {"mean": [EPOCH, 0], "std": [4, 1]}}
        settings["outputs"] = {"output": {"mean": [0, EPOCH], "std": [1, 0.5]}}
    model = ndserve.load(path, settings=settings)
    assert model.predict([[EPOCH + 3, 1]])["output"].tolist() == [[11.5, EPOCH + 11]]
    assert model.backward([[EPOCH + 3, 1]], [[1, 1]])["input"].tolist() == [[0.5, 1]]
    assert [model.metadata[side][0]["dtype"] for side in ("inputs", "outputs")] == ["float64"] * 2


def test_other_statistics_stay_in_float32(tmp_path):
    data = normalizer("STANDARDIZE", b"\0", [EPOCH, 0], [4, 1])
    assert answer(write_affine(tmp_path / "a/m.zip", normalizer=data), [[EPOCH + 3, 1]])[0, 0] == 10
    settings = {"inputs": {"input": {"mean": 123.68, "std": 1}}}
    model = ndserve.load(write_affine(tmp_path / "b/m.zip"), settings=settings)
    assert model.metadata["inputs"][0]["dtype"] == "float32"


def test_a_name_that_is_not_utf_8_is_reported_and_can_be_read(tmp_path):
    config = json.dumps(stack(dense(1, 1, layerName="вход")), ensure_ascii=False)
    path = write_zip(tmp_path / "net.zip", config.encode("cp1251"), [1, 0])
    [note] = ndserve.load(path).metadata["ignored"]
    assert "Latin-1" in note and "dl4j_encoding" in note
    told = ndserve.load(path, settings={"dl4j_encoding": "cp1251"}).metadata
    assert (told["layers"][0]["name"], told["ignored"]) == ("вход", [])


def test_an_older_export_of_float64_statistics_scales_in_float64(tmp_path):
    data = normalizer("STANDARDIZE", b"\0", *wide([EPOCH + 1, 0], [4, 1]))
    model, path = write_affine(tmp_path / "m/model.zip", normalizer=data), tmp_path / "old.onnx"
    open_model(model, {})[2].export(path)
    graph = onnx.load(path)
    graph.metadata_props[0].value = graph.metadata_props[0].value.replace(',"dtype":"float64"', "")
    onnx.save(graph, path)
    assert answer(path, [[EPOCH + 4, 1]]).tolist() == [[11.5, 22]]
