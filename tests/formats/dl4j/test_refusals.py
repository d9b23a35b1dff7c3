"""Unknown classes and damaged files: each is refused by what is wrong, and never with a crash."""

import copy
import zipfile

import numpy as np
import pytest

import ndserve
from ndserve import ModelError
from tests.support.zips import activation, dense, layer, nd4j, stack, write_affine, write_zip

ONE = stack(dense(1, 1))


@pytest.mark.parametrize(
    ("config", "parameters", "message"),
    [
        (stack({"@class": "com.acme.Magic"}), [], r"'com\.acme\.Magic' is unknown.*--plugin"),
        (stack({**dense(1, 1), "@class": "com.acme.DenseLayer"}), [1, 0], "com.acme.DenseLayer"),
        (stack({"gru": {}}), [], "'gru' is unknown"),
        (stack(dense(1, 1, activationFn={"@class": "com.acme.Bent"})), [1, 0], "com.acme.Bent"),
        (stack({"dense": {"nout": 1, "activationFunction": "maxout"}}), [1, 0], "maxout"),
        (stack(dense(1, 1), preprocessors={"0": {"zeroMean": {}}}), [1, 0], "zeroMean"),
        (stack(dense(1, 1, activationFn=None)), [1, 0], "lacks the field 'activation'"),
        (stack(dense(1, "many")), [1, 0], "n_out='many'"),
        (stack(layer("CnnLossLayer", format="CHWN")), [], "data format 'CHWN'"),
        (stack(layer("GlobalPoolingLayer", poolingType="MEDIAN")), [], "median"),
        (ONE, [1, 0, 0], "holds 3 parameters.*need 2"),
        (ONE, [], "holds 0 parameters.*need 2"),
        (ONE, nd4j(np.ones((1, 2), "float32"))[:-1], r"coefficients\.bin is truncated"),
        (ONE, b"\xac\xed\x00\x05sr" + bytes(40), r"coefficients\.bin is damaged"),
        (stack(dense(1, 1, layerName="late")), [1, np.nan], "layer 'late' has NaN weights"),
        (ONE, np.array([[1e300, 0]]), "has infinite weights"),
        (b'{"confs": [', [], r"configuration\.json is not valid JSON"),
        (b"[" * 100_000, [], r"configuration\.json is not valid JSON"),
        ({"hello": 1}, [], "neither `confs`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_the_cause(tmp_path, config, parameters, message):
    with pytest.raises(ModelError, match=message):
        ndserve.load(write_zip(tmp_path / "net.zip", config, parameters))


def test_a_field_that_no_release_has_is_reported(tmp_path):
    path = write_zip(tmp_path / "net.zip", stack(dense(1, 1, sparkle=3, l2=0.1)), [1, 0])
    assert ndserve.load(path).metadata["ignored"] == ["the field 'sparkle' of DenseLayer"]


def test_java_objects_are_listed_and_left_closed(tmp_path):
    path = write_affine(tmp_path / "net.zip", preprocessor=b"\xac\xed\x00\x05", updater=b"\xac\xed")
    assert ndserve.load(path).metadata["ignored"] == ["the zip entry 'preprocessor.bin'"]


def test_a_zip_of_something_else_says_what_it_holds(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.zip", "w") as archive:
        archive.writestr("net/configuration.json", "{}")
    with pytest.raises(ModelError, match=r"no configuration\.json, only 'net/configuration\.json'"):
        ndserve.load(tmp_path / "net.zip")


def test_every_truncation_of_a_zip_is_refused(tmp_path):
    path = write_affine(tmp_path / "net.zip")
    data = path.read_bytes()
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(
            ModelError, match=r"net\.zip is (a damaged or truncated|not a DL4J) zip"
        ):
            ndserve.load(path)


def test_a_flipped_bit_never_changes_an_answer(tmp_path):
    path = write_affine(tmp_path / "net.zip")
    data, refused = path.read_bytes(), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            assert ndserve.load(path).predict([[1, 2]])["output"].tolist() == [[12, 24]]
        except ModelError:
            refused += 1
    assert refused > len(data) / 2


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


def test_any_value_of_the_wrong_kind_loads_or_is_refused(tmp_path):
    sizes = {"kernelSize": [2, 2], "stride": [1, 1], "padding": [0, 0], "convolutionMode": "Same"}
    flatten = {"cnnToFeedForward": {"inputHeight": 2, "inputWidth": 2, "numChannels": 1}}
    convolution = layer("ConvolutionLayer", nin=1, nout=1, **sizes)
    last = dense(4, 1, activationFn=activation("ELU", alpha=1.0), layerName="last")
    config, refused = stack(convolution, last, preprocessors={"1": flatten}), 0
    for *route, key in places(config):
        for wrong in (None, "x", -1, 0, 2**40, 1.5, [], [0], {}):
            parent = changed = copy.deepcopy(config)
            for step in route:
                parent = parent[step]
            parent[key] = wrong
            try:
                ndserve.load(write_zip(tmp_path / "net.zip", changed, [1] * 10))
            except ModelError:
                refused += 1
    assert refused > 200
