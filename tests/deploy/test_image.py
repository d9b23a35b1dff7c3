"""Builds the images with buildah and serves from inside them. Slow, and so only on request:

    CHECK_IMAGES="cpu cuda" pytest -s tests/deploy/test_image.py

CHECK_BASE names another base image. The images stay, as ndserve:cpu and ndserve:cuda.
"""

import json
import os
import re
import signal
from pathlib import Path

import httpx
import pytest

from tests.deploy.support import free_ports, output, run, running, tool
from tests.support.paths import MODELS, ROOT

# Needs no container runtime. The container shares the machine's network and process ids.
CHROOT = "--isolation=chroot"


class Container:
    def __init__(self, target, name, config):
        self.target, self.name, self.config = target, name, config

    def command(self, *words, options=(), **variables):
        settings = [f"--env={name}={value}" for name, value in variables.items()]
        return ["buildah", "run", CHROOT, "--cap-drop=all", *options, *settings, self.name, *words]


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def image(request):
    target = request.param
    if target not in os.environ.get("CHECK_IMAGES", "").split():
        pytest.skip(f"set CHECK_IMAGES={target} to build this image")
    buildah, tag = tool("buildah"), f"ndserve:{target}"
    # The OCI format has no field for a health check.
    options = [CHROOT, "--layers", "--format=docker", f"--tag={tag}"]
    options += [] if target == "cpu" else [f"--target={target}"]
    options += [f"--build-arg=BASE={base}"] if (base := os.environ.get("CHECK_BASE")) else []
    output(buildah, "build", *options, ROOT)
    print(output(buildah, "images", tag))
    config = json.loads(output(buildah, "inspect", "--type=image", tag))["Docker"]["config"]
    name = output(buildah, "from", "--pull-never", tag).strip()
    yield Container(target, name, config)
    output(buildah, "rm", name)


def test_it_is_not_root_and_can_write_to_temporary_folders_only(image):
    assert output(*image.command("id", "-u")).strip() == "10001"
    search = "find / -xdev ( -type d -o -type f ) -writable -prune -print".split()
    writable = set(run(*image.command(*search)).stdout.split())
    assert "/tmp" in writable
    assert writable <= {"/tmp", "/var/tmp", "/run/lock", "/dev"}


def test_only_the_cuda_image_has_gpu_libraries(image):
    libraries = output(*image.command("find", "/opt", "/usr", "-name", "*.so*"))
    gpu = set(re.findall(r"cudart|cudnn|cublas|providers_cuda", libraries))
    assert len(gpu) == (4 if image.target == "cuda" else 0), gpu


def test_every_package_has_its_pinned_version(image):
    pins = (ROOT / "constraints.txt").read_text().split()
    listing = output(*image.command("pip", "freeze", "--exclude=ndserve"))
    installed = listing.lower().replace("_", "-").split()
    assert set(installed) <= set(pins)
    runtimes = [pin.split("==")[0] for pin in installed if pin.startswith("onnxruntime")]
    assert runtimes == ["onnxruntime-gpu" if image.target == "cuda" else "onnxruntime"]


def test_without_a_gpu_the_cuda_image_refuses_to_start(image):
    if image.target != "cuda":
        pytest.skip("concerns the cuda image")
    start = [*image.config["Entrypoint"], *image.config["Cmd"]]
    result = run(*image.command(*start, NDSERVE_HOST="127.0.0.1", NDSERVE_PORT=0), timeout=120)
    assert result.returncode != 0
    assert "there is no NVIDIA driver" in result.stderr


def server_id(parent):
    """The entry point's process: the first below `parent` that is not buildah's own."""
    [child] = [
        int(word)
        for task in Path(f"/proc/{parent}/task").iterdir()
        for word in (task / "children").read_text().split()
    ]
    return server_id(child) if b"buildah" in Path(f"/proc/{child}/cmdline").read_bytes() else child


@pytest.mark.parametrize("workers", [1, 2])
def test_the_examples_answer_and_sigterm_ends_it_cleanly(image, workers, tmp_path):
    [port] = free_ports(1)
    variables = {"NDSERVE_HOST": "127.0.0.1", "NDSERVE_PORT": port, "NDSERVE_DEVICE": "cpu"}
    # With these closed, no file can be written at all. Workers need /tmp.
    closed = ["/var/tmp", "/run/lock", *(["/tmp"] if workers == 1 else [])]
    (tmp_path / "empty").mkdir(mode=0o755)
    mounts = [f"--volume={tmp_path}/empty:{folder}:ro" for folder in closed]
    start = [*image.config["Entrypoint"], *image.config["Cmd"]]
    command = image.command(*start, options=mounts, NDSERVE_WORKERS=workers, **variables)
    health_check = image.command(*image.config["Healthcheck"]["Test"][1:], **variables)

    def post(model, route):
        picture = (MODELS / model / "sample.png").read_bytes()
        headers = {"content-type": "image/png"}
        answer = client.post(f"/models/{model}/{route}", content=picture, headers=headers)
        return answer.raise_for_status().json()

    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
        running(command, tmp_path / "log", client, "/v2/health/ready") as process,
    ):
        server = server_id(process.pid)
        try:
            [boxes] = post("shapes", "detect")["detections"]
            assert sorted(box["label"] for box in boxes) == ["circle", "rectangle", "triangle"]
            assert post("digits", "predict")["outputs"]["output"]["data"][0][3] > 0.9
            output(*health_check)
        finally:
            os.kill(server, signal.SIGTERM)
        assert process.wait(60) == 0, (tmp_path / "log").read_text()
    assert run(*health_check).returncode == 1
