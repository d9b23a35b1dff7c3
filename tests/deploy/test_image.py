"""Builds the images with buildah and serves from inside them. It needs root, and runs on request:

    CHECK_IMAGES="cpu cuda" NDSERVE_TEST_HUB=1 pytest -s tests/deploy/test_image.py

CHECK_BASE names another base image. The images stay, as ndserve:cpu and ndserve:cuda.
"""

import json
import os
import re
from contextlib import closing

import numpy as np
import pytest

from tests.deploy.container import Container, build_image
from tests.deploy.kinds import REQUESTS, Kinds
from tests.deploy.support import CACHE, output, run
from tests.support.paths import ROOT


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def image(request):
    target = request.param
    if target not in os.environ.get("CHECK_IMAGES", "").split():
        pytest.skip(f"set CHECK_IMAGES={target} to build this image")
    tag = build_image(target)
    print(f"\n{output('buildah', 'images', tag)}")
    with closing(Container(target, tag)) as container:
        yield container


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    kinds = Kinds(tmp_path_factory.mktemp("kinds"))
    output("chmod", "-R", "a+rX", kinds.folder)
    return kinds


def list_writable(image, **options):
    kernels = "( -path /dev -o -path /proc -o -path /sys ) -prune"
    search = f"find / {kernels} -o ( -type d -o -type f ) -writable -prune -print".split()
    return set(run(*image.command(*search, **options)).stdout.split())


def test_it_holds_the_code_of_this_checkout(image):
    """A stale layer in buildah's cache would make every other test here say nothing."""
    [installed] = image.root.glob("opt/ndserve/lib/*/site-packages/ndserve")
    ignored = "--exclude=__pycache__", "--exclude=examples"
    output("diff", "--recursive", "--brief", *ignored, ROOT / "service/ndserve", installed)


def test_it_is_not_root_and_can_write_only_to_temporary_folders_and_the_cache(image):
    assert output(*image.command("id", "-u")).strip() == "10001"
    assert list_writable(image, read_only=False) == {"/tmp", "/var/tmp", "/run/lock", CACHE}


def test_the_containers_of_these_tests_are_read_only(image):
    assert not list_writable(image)
    assert "Read-only file system" in run(*image.command("touch", "/var/tmp/file")).stderr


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


@pytest.mark.parametrize("workers", [1, 2])
def test_the_examples_answer_and_sigterm_ends_it_cleanly(image, kinds, workers, tmp_path):
    # One worker needs no folder that it can write to.
    volumes = [f"{image.make_volume(tmp_path / 'tmp', '/tmp')}:/tmp"] if workers > 1 else []
    with image.serving(tmp_path / "log", volumes=volumes, NDSERVE_WORKERS=workers) as client:
        for model in "digits", "shapes", "iris":
            kinds.check(client, model)
        output(*image.health_command(client.base_url.port))
    assert run(*image.health_command(client.base_url.port)).returncode == 1


def test_each_kind_of_model_answers_rightly_before_and_after_a_load_test(image, kinds, tmp_path):
    # The TF-IDF pipeline asks for this locale, and must do without it.
    assert "en_US" not in output(*image.command("locale", "--all-locales"))
    models = f"{kinds.folder}:/mnt:ro"
    with image.serving(tmp_path / "log", "serve", "/mnt/models", volumes=[models]) as client:
        for model, (file, route) in REQUESTS.items():
            kinds.check(client, model)
            load = ["ndserve", "load", client.base_url, f"--model={model}", f"--input=/mnt/{file}"]
            load += [f"--task={route}", "--concurrency=8", "--duration=3s", "--json=-"]
            [step] = json.loads(output(*image.command(*load, volumes=[models])))["steps"]
            latency = step["latency_ms"]
            assert step["succeeded"] and not step["failed"], step
            print(
                f"\n{model}: {step['throughput']:.0f} requests a second, "
                f"median {latency['p50']:.1f} ms, p99 {latency['p99']:.1f} ms"
            )
            kinds.check(client, model)
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.skipif(
    not os.environ.get("NDSERVE_TEST_HUB"),
    reason="it downloads 23 MB from huggingface.co: set NDSERVE_TEST_HUB=1",
)
def test_a_hub_model_is_downloaded_once_into_a_new_volume(image, tmp_path):
    cache = image.make_volume(tmp_path / "cache", CACHE)
    arguments = "serve", "hf://Xenova/all-MiniLM-L6-v2", "--set=file=onnx/model_quantized.onnx"
    # These say how this machine reaches the hub.
    names = "HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"
    route = {name: os.environ[name] for name in names if name in os.environ}

    def start(mode, **variables):
        """Give the model's answer, and when each file in the cache was written."""
        volumes = [f"{cache}:{CACHE}:{mode}"]
        with image.serving(tmp_path / "log", *arguments, volumes=volumes, **variables) as client:
            answer = client.post("/models/all-MiniLM-L6-v2/predict", json={"inputs": "Hello"})
        states = answer.raise_for_status().json()["outputs"]["last_hidden_state"]["data"]
        return states, {path: path.stat().st_mtime_ns for path in cache.glob("hub/*/blobs/*")}

    states, files = first = start("rw", **route)
    assert np.shape(states) == (1, 3, 384)
    assert sum(path.stat().st_size for path in files) > 20_000_000
    assert start("rw", **route) == first
    assert start("ro", HF_HUB_OFFLINE=1) == first
