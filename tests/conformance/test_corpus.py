"""Networks from DL4J's own test resources, through a real server, against what DL4J recorded."""

import json

import numpy as np
import pytest

from tests.support.paths import ROOT, shared, shared_folders
from tests.support.rewrites import SERVING_FLAGS
from tests.support.server import serving

CASES = shared_folders("dl4j-corpus")


@pytest.fixture(scope="module", params=SERVING_FLAGS.values(), ids=SERVING_FLAGS)
def server(request):
    with serving(shared("dl4j-corpus"), *request.param) as server:
        yield server


@pytest.fixture(scope="module")
def server_with_plugin():
    folders = shared("dl4j-corpus").glob("CustomLayer*")
    with serving(*folders, "--plugin", ROOT / "tests/conformance/custom_layer.py") as server:
        yield server


def answers(server, folder, case):
    metadata = server.get(f"/models/{folder.name}").json()
    names = [spec["name"] for spec in metadata["inputs"] if not spec["optional"]]
    files = zip(names, case["inputs"], strict=True)
    outputs = server.predict(folder.name, {name: np.load(folder / file) for name, file in files})
    return [outputs[spec["name"]] for spec in metadata["outputs"]]


def assert_recorded(got, folder, files, atol):
    for array, file in zip(got, files, strict=True):
        want = np.load(folder / file)
        assert array.shape == want.shape
        known = ~np.isnan(want)
        np.testing.assert_allclose(array[known], want[known], rtol=0, atol=atol)


@pytest.mark.parametrize("folder", CASES)
def test_case_holds(server, folder):
    case = json.loads((folder / "case.json").read_text())
    if case["expect"] == "refuse":
        state = server.states()[folder.name]
        assert state["state"] == "failed"
        assert case["names"] in state["error"]
        return
    got = answers(server, folder, case)
    assert all(np.isfinite(array).all() for array in got)
    if case["expect"] == "match":
        assert_recorded(got, folder, case["outputs"], case["atol"])
    else:
        assert [list(array.shape) for array in got] == case["output_shapes"]
    if "partial_outputs" in case:
        assert_recorded(got, folder, case["partial_outputs"], case["atol"])
    if "argmax" in case:
        assert got[0].argmax(axis=1).tolist() == case["argmax"]


@pytest.mark.parametrize("folder", [c for c in CASES if c.id is None or "Custom" in c.id])
def test_custom_layer_matches_with_its_plugin(server_with_plugin, folder):
    case = json.loads((folder / "case.json").read_text())
    got = answers(server_with_plugin, folder, case)
    assert_recorded(got, folder, case["outputs"], max(case["atol"], 1e-6))
