"""Signals, and two workers that have to look like one server."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import raw
from tests.support.graphs import write_spinner
from tests.support.raw import FOR_EVER, spin
from tests.support.server import CAPPED, COMMAND, serving, wait_until
from tests.support.zips import normalizer, write_affine

pytestmark = pytest.mark.slow

X = {"dtype": "float32", "shape": [1, 2], "data": [1, 0]}
ONE_USE = {"connection": "close"}


def is_refused(server):
    try:
        raw.connect(server).close()
    except ConnectionError:
        return True
    return False


def in_each_worker(server, name="affine"):
    """What each answers: the scale of its weights, or a status. The other is stopped meanwhile."""
    answers = []
    for other in reversed(server.workers().values()):
        os.kill(other, signal.SIGSTOP)
        try:
            response = server.post(f"/models/{name}/predict", json=X)
        finally:
            os.kill(other, signal.SIGCONT)
        scale = response.is_success and response.json()["outputs"]["output"]["data"][0][0] - 10
        answers.append(scale or response.status_code)
    return answers


def order(server, action, name="affine"):
    return server.post(f"/v2/repository/models/{name}/{action}")


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_what_can_be_finished_in_time(tmp_path, workers):
    write_affine(write_spinner(tmp_path / "spinner.onnx").with_name("affine.zip"))
    request = raw.post("/models/affine/predict", X)
    with ExitStack() as stack:
        flags = "--drain-seconds", 4, "--workers", workers
        server = stack.enter_context(serving(tmp_path, *flags, prefix=CAPPED))
        endless, uploading = (stack.enter_context(raw.connect(server)) for _ in range(2))
        endless.sendall(spin(FOR_EVER))
        uploading.sendall(request[:-5])
        wait_until(lambda: server.metric("queue_requests") and server.metric("queue_bytes") > 60)
        server.process.terminate()
        wait_until(lambda: is_refused(server))
        uploading.sendall(request[-5:])
        assert raw.answer(uploading)[0] == 200
        assert raw.answer(endless)[0] == 503
        assert server.process.wait(60) == 0


def test_two_workers_act_as_one_and_the_dead_are_replaced(tmp_path):
    write_affine(tmp_path / "affine.zip", 1)
    write_affine(tmp_path / "spare.zip", 1)
    with serving(tmp_path, "--workers", 2, headers=ONE_USE) as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        assert in_each_worker(server) == [1, 1]
        write_affine(tmp_path / "affine.zip", 2)
        assert order(server, "load").is_success and order(server, "unload", "spare").is_success
        assert (in_each_worker(server), in_each_worker(server, "spare")) == ([2, 2], [404, 404])

        os.kill(server.workers()[0], signal.SIGKILL)
        wait_until(lambda: server.metric("worker_restarts_total") == 1)
        assert server.get("/v2/health/ready").is_success
        wait_until(lambda: server.metric("workers") == 2)
        assert (in_each_worker(server), in_each_worker(server, "spare")) == ([2, 2], [404, 404])
        assert server.metric("requests_total", route="predict", code="200") == 6

        # A replacement that cannot load what the other still serves takes no requests.
        (tmp_path / "affine.zip").write_bytes(b"PK")
        assert order(server, "load").status_code == 400
        os.kill(server.workers()[1], signal.SIGKILL)
        wait_until(lambda: server.metric("loads_total", outcome="failed") >= 3)
        assert all(server.post("/models/affine/predict", json=X).is_success for _ in range(30))
        assert (server.metric("workers"), server.metric("model_stale")) == (1, 1)
        write_affine(tmp_path / "affine.zip", 3)
        assert order(server, "load").is_success
        wait_until(lambda: server.metric("workers") == 2)
        assert in_each_worker(server) == [3, 3]

        server.process.kill()
        wait_until(lambda: is_refused(server))


@pytest.mark.parametrize(
    ("flags", "env", "says"),
    [
        ("--workers 2 missing", {}, "missing does not exist"),
        ("--tls-cert missing.pem", {}, "--tls-cert"),
        ("--cors-origin example.com", {}, "expected https://HOST"),
        ("--max-rows 1.5", {}, "expected a positive whole number"),
        ("", {"NDSERVE_API_KEY": ""}, "a key is empty"),
        ("", {"NDSERVE_ADMIN_KEY": ""}, "check --admin-key, NDSERVE_ADMIN_KEY"),
    ],
)
def test_a_wrong_option_ends_the_server_with_one_message(flags, env, says):
    command = [*COMMAND, "serve", "--port=0", "--log-level=error", *flags.split()]
    ended = subprocess.run(command, env=os.environ | env, capture_output=True, timeout=120)
    [line] = ended.stderr.decode().splitlines()
    assert ended.returncode and says in line


def replace_worker(server, index):
    old = server.workers()[index]
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: server.workers()[index] != old)


@pytest.mark.parametrize("damage", ["cut", "deleted", "unscaled"])
def test_readiness_ends_when_no_worker_can_load_what_was_served(tmp_path, damage):
    model = write_affine(tmp_path / "affine/model.zip")
    scaler = model.with_name("normalizer.bin")
    scaler.write_bytes(normalizer("STANDARDIZE", b"\0", [0, 0], [2, 2]))
    write_affine(tmp_path / "other.zip")
    with serving(tmp_path, "--workers", 2, headers=ONE_USE) as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        assert order(server, "load").is_success
        if damage == "cut":
            model.write_bytes(b"PK")
        else:
            (model if damage == "deleted" else scaler).unlink()
        for index in 0, 1:
            replace_worker(server, index)
        wait_until(lambda: server.metric("workers") == 2)
        assert in_each_worker(server, "other") == [2, 2]
        assert server.get("/v2/health/ready").status_code == 503
        assert server.states()["affine"]["state"] == "failed"

        write_affine(model)
        assert order(server, "unload" if damage == "deleted" else "load").is_success
        wait_until(lambda: server.get("/v2/health/ready").is_success, 10)


def test_a_lost_gpu_ends_the_process(tmp_path):
    (tmp_path / "loses.py").write_text(
        "import signal\n"
        "from ndserve.runtime import devices\n"
        "signal.signal(signal.SIGUSR1, lambda *_: devices.GPU_LOST.set())\n"
    )
    with serving(
        write_affine(tmp_path / "affine.zip"), "--plugin", tmp_path / "loses.py"
    ) as server:
        server.process.send_signal(signal.SIGUSR1)
        assert server.process.wait(30) == 1 and "the GPU has stopped working" in server.logged
