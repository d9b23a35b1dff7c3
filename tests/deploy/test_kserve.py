"""The ServingRuntime's command line, on folders as KServe mounts them."""

import shutil

import pytest
import yaml

from tests.deploy.support import DEPLOY
from tests.support.paths import MODELS
from tests.support.server import serving

[CONTAINER] = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())["spec"]["containers"]


def downloaded(mount):
    """The storage initializer keeps a single file's own name."""
    mount.mkdir()
    shutil.copy(MODELS / "digits/model.zip", mount / "lenet-2019.zip")


def linked(mount):
    """A model in an OCI image is reached through a link."""
    mount.symlink_to(MODELS / "digits")


def versioned(mount):
    """The root of a volume."""
    shutil.copytree(MODELS / "digits", mount / "3")
    (mount / "lost+found").mkdir(mode=0)


@pytest.mark.parametrize("lay_out", [downloaded, linked, versioned])
def test_it_serves_the_mounted_model_under_the_services_name(tmp_path, lay_out):
    lay_out(tmp_path / "models")
    command, *arguments = (
        word.replace("/mnt", str(tmp_path)).replace("{{.Name}}", "my-service")
        for word in CONTAINER["args"]
    )
    probe = CONTAINER["readinessProbe"]["httpGet"]
    assert command == "serve" and f"--port={probe['port']}" in arguments
    variables = {item["name"]: item["value"] for item in CONTAINER["env"]}
    variables["NDSERVE_PORT"] = "tcp://10.0.0.1:80"
    with serving(*arguments, "--port=0", env=variables) as server:
        assert server.get(probe["path"]).status_code == 200
        tensor = {"name": "input", "datatype": "FP32", "shape": [1, 784], "data": [0] * 784}
        answer = server.post("/v2/models/my-service/infer", json={"inputs": [tensor]}).json()
        assert sum(answer["outputs"][0]["data"]) == pytest.approx(1)
