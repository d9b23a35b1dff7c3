"""Overload, deadlines and callers who leave. A run that never ends stands in for a slow one."""

import pytest

from tests.support import raw
from tests.support.graphs import write_spinner
from tests.support.raw import FOR_EVER, spin
from tests.support.server import CAPPED, serving, wait_until
from tests.support.zips import write_affine


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = write_spinner(tmp_path_factory.mktemp("queues") / "spinner.onnx").parent
    write_affine(folder / "affine.zip")
    flags = "--max-queue 3 --max-queue-bytes 100k --deadline-seconds 600".split()
    with serving(folder, *flags, prefix=CAPPED) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    wait_until(lambda: running.metric("queue_requests") == running.metric("queue_bytes") == 0)


def queued(server, request):
    before, connection = server.metric("queue_requests"), raw.connect(server)
    connection.sendall(request)
    wait_until(lambda: server.metric("queue_requests") == before + 1)
    return connection


def test_a_full_queue_refuses_and_starves_no_other_model(server):
    with queued(server, spin(FOR_EVER)), queued(server, spin(1)), queued(server, spin(1)):
        response = server.post("/models/spinner/predict", json={})
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "--max-queue" in response.json()["error"]
        assert server.predict("affine", {"input": [[1.0, 2.0]]})["output"].tolist() == [[12, 24]]


def test_the_work_of_callers_who_left_is_dropped_or_stopped(server):
    runs = server.metric("batch_rows_count", model="spinner")
    first, second = queued(server, spin(FOR_EVER)), queued(server, spin(FOR_EVER))
    with queued(server, spin(7)) as third:
        second.close()
        wait_until(lambda: server.metric("queue_requests") == 2)
        first.close()
        assert raw.answer(third)[1]["outputs"]["count"]["data"] == [7]
    assert server.metric("batch_rows_count", model="spinner") == runs + 2
    assert server.metric("errors_total", reason="abandoned") >= 2


def test_a_missed_deadline_is_a_504_and_frees_the_model(server):
    with raw.connect(server) as connection:
        connection.sendall(spin(FOR_EVER, "?timeout=0.2"))
        assert raw.answer(connection) == (
            504,
            {"error": "there was no answer within the deadline of 0.2 s"},
        )
        connection.sendall(spin(3))
        assert raw.answer(connection)[0] == 200


def test_bytes_are_held_from_their_arrival(server):
    with raw.connect(server) as unfinished:
        unfinished.sendall(raw.post("/models/affine/predict", bytes(70_000), length=90_000))
        wait_until(lambda: server.metric("queue_bytes") == 70_000)
        assert server.metric("queue_requests") == 0
        response = server.post("/models/affine/predict", content=bytes(40_000))
        assert response.status_code == 503 and "--max-queue-bytes" in response.text
