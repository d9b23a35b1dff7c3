"""The ServingRuntime's command line, on folders as KServe mounts them."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.deploy.kinds import RECORDED
from tests.deploy.support import DEPLOY
from tests.support.encoders import write_encoder
from tests.support.paths import MODELS
from tests.support.server import serving

RUNTIME = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())
[CONTAINER] = RUNTIME["spec"]["containers"]


def downloaded(mount, file):
    """The storage initializer keeps a single file's own name."""
    mount.mkdir()
    shutil.copy(file, mount / f"trained-2019{file.suffix}")


def linked(mount, file):
    """A model in an OCI image is reached through a link."""
    mount.symlink_to(file.parent)


def versioned(mount, file):
    """The root of a volume."""
    shutil.copytree(file.parent, mount / "3")
    (mount / "lost+found").mkdir(mode=0)


def kept_for_triton(mount, file):
    """Triton is KServe's usual runtime for ONNX, and takes the storage as a repository."""
    (mount / "flowers/1").mkdir(parents=True)
    shutil.copy(file, mount / "flowers/1/model.onnx")
    (mount / "flowers/config.pbtxt").write_text('name: "flowers"\nplatform: "onnxruntime_onnx"\n')


@contextmanager
def serving_as_kserve(mnt):
    command, *arguments = (
        word.replace("/mnt", str(mnt)).replace("{{.Name}}", "my-service")
        for word in CONTAINER["args"]
    )
    probe = CONTAINER["readinessProbe"]["httpGet"]
    assert command == "serve" and f"--port={probe['port']}" in arguments
    variables = {item["name"]: item["value"] for item in CONTAINER["env"]}
    variables["NDSERVE_PORT"] = "tcp://10.0.0.1:80"
    with serving(*arguments, "--port=0", env=variables) as server:
        assert server.get(probe["path"]).status_code == 200
        yield server


def infer(server, **inputs):
    tensors = [
        {"name": name, "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
        for name, x in inputs.items()
    ]
    answer = server.post("/v2/models/my-service/infer", json={"inputs": tensors})
    assert answer.status_code == 200, answer.text
    return {tensor["name"]: tensor["data"] for tensor in answer.json()["outputs"]}


@pytest.mark.parametrize("lay_out", [downloaded, linked, versioned])
def test_it_serves_a_dl4j_model_under_the_services_name(tmp_path, lay_out):
    lay_out(tmp_path / "models", MODELS / "digits/model.zip")
    recorded = np.load(RECORDED / "digits.npz")
    with serving_as_kserve(tmp_path) as server:
        got = infer(server, input=recorded["input"] / 255)["output"]
    np.testing.assert_allclose(got, recorded["output"].ravel(), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("lay_out", [downloaded, linked, versioned, kept_for_triton])
def test_it_serves_an_onnx_model_under_the_services_name(tmp_path, lay_out):
    lay_out(tmp_path / "models", MODELS / "iris/model.onnx")
    columns = {
        name: x.to_numpy()[:, None] for name, x in pd.read_csv(MODELS / "iris/sample.csv").items()
    }
    with serving_as_kserve(tmp_path) as server:
        got = infer(server, **columns)
    recorded = json.loads((RECORDED / "iris.json").read_text())
    assert got["output_label"] == recorded["labels"]
    np.testing.assert_allclose(
        got["output_probability"], np.ravel(recorded["probabilities"]), atol=1e-6
    )


@pytest.mark.slow
def test_it_serves_a_whole_repository_of_the_hub(tmp_path):
    """For hf://, the storage initializer downloads every file, and the hub's client adds notes."""
    encoder = write_encoder(mount := tmp_path / "models")
    write_encoder(mount, seed=1, graph="onnx/model_quantized.onnx")
    for name in "model.safetensors", ".cache/huggingface/download/onnx/model.onnx.metadata":
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_bytes(bytes(64))
    with serving_as_kserve(tmp_path) as server:
        answer = server.post("/models/my-service/embed", json={"inputs": "the old river"}).json()
    np.testing.assert_allclose(
        answer["embeddings"]["data"], [encoder.embed("the old river")], atol=1e-5
    )


@pytest.mark.parametrize("name", ["service", "onnx-service"])
def test_kserve_would_give_each_example_to_this_runtime(name):
    """A format that is not `autoSelect` counts only for a service that names the runtime."""
    service = yaml.safe_load((DEPLOY / f"kserve/{name}.yaml").read_text())
    model = service["spec"]["predictor"]["model"]
    formats = {item["name"]: item for item in RUNTIME["spec"]["supportedModelFormats"]}
    is_named = model.get("runtime") == RUNTIME["metadata"]["name"]
    assert formats[model["modelFormat"]["name"]]["autoSelect"] or is_named
    assert model["protocolVersion"] in RUNTIME["spec"]["protocolVersions"]
