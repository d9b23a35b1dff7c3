"""`--model-memory`, on a real server. Each model takes about 4.5 MiB."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

import ndserve
from ndserve.server.repository import loader, slot
from tests.runtime.engines import engine_of
from tests.support import raw
from tests.support.checks import assert_refused
from tests.support.graphs import write_onnx, write_spinner
from tests.support.load import traffic
from tests.support.server import serving, wait_until
from tests.support.slots import make_slot
from tests.support.zips import normalizer, write_affine

TABLE = "g (int64[N] x) => (float[N] y) { y = Gather(table, x) }"

ONE, TWO = "--model-memory=6MiB", "--model-memory=11MiB"


def add_ballast(path, value):
    """Such small weights stay in the graph, which counts four times."""
    model = onnx.load(path)
    values = np.full(4 * 1000, value, "float32")
    names = ["table", *(f"spare{n}" for n in range(64))]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name in names)
    onnx.save(model, path)


def write_constant(path, value):
    add_ballast(write_onnx(path, TABLE), value)


@pytest.fixture
def folder(tmp_path):
    for value, name in enumerate("abc"):
        write_constant(tmp_path / name / "model.onnx", value)
    return tmp_path


def ask(server, name, query=""):
    answer = server.post(f"/models/{name}/predict{query}", json={"inputs": [0]})
    assert answer.status_code == 200, answer.text
    return answer.json()["outputs"]["y"]["data"][0]


def list_loaded(server):
    return "".join(name for name, x in server.states().items() if x["state"] == "ready")


def test_models_load_on_demand_and_the_least_recently_used_leave(folder):
    with serving(folder, TWO, "--strict-ready") as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        assert {x["state"] for x in server.states().values()} == {"idle"}
        assert (
            server.get("/v2/models/a/ready").is_success
            and len(server.get("/v1/models").json()["data"]) == 3
        )
        assert [ask(server, name) for name in "abaaac"] == [0, 1, 0, 0, 0, 2]
        assert list_loaded(server) == "ac"
        assert (server.metric("loads_total"), server.metric("evictions_total", model="b")) == (3, 1)
        assert 8 << 20 < server.metric("model_resident_bytes") <= 11 << 20
        assert server.metric("model_ready") == 3
        # The connection's fast path had this model.
        assert [ask(server, name) for name in "aaabcaaa"] == [0, 0, 0, 1, 2, 0, 0, 0]
        rows = server.post("/v2/repository/index").json()
        assert [row["state"] for row in rows] == ["READY"] * 3


def test_metadata_and_statistics_outlive_an_eviction(folder):
    paths = "/models/a", "/v2/models/a", "/v2/models/a/config"
    with serving(folder, ONE) as server:
        before = [server.get(path).raise_for_status().json() for path in paths]
        assert list_loaded(server) == "a"
        assert [ask(server, name) for name in "aab"] == [0, 0, 1]
        assert [server.get(path).json() for path in paths] == before
        assert list_loaded(server) == "b"
        ask(server, "a")
        assert server.get("/v2/models/a/stats").json()["model_stats"][0]["inference_count"] == 3
        assert server.get("/models/c/sample").is_success
        assert server.post("/v2/repository/models/b/load").is_success and list_loaded(server) == "b"


def test_callers_share_one_load_and_each_keeps_its_own_deadline(folder, monkeypatch):
    read, reads = loader.read_blueprint, []

    def read_slowly(*arguments):
        reads.append(time.sleep(1))
        return read(*arguments)

    monkeypatch.setattr(loader, "read_blueprint", read_slowly)
    app = ndserve.create_app(folder, model_memory=6 << 20)
    with TestClient(app) as client, ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(ask, client, "b") for _ in range(8)]
        hurried = client.post("/models/b/predict?timeout=0.3", json={"inputs": [0]})
        assert_refused(hurried, 504, "0.3 s, as the model was loading")
        assert ([x.result() for x in answers], len(reads)) == ([1] * 8, 1)


def test_a_model_in_use_is_never_evicted(folder):
    add_ballast(write_spinner(folder / "spinner.onnx"), 0)
    write_affine(folder / "tiny.zip")
    with serving(folder, ONE) as server, ThreadPoolExecutor() as pool:
        with raw.connect(server) as connection:
            connection.sendall(raw.spin(raw.FOR_EVER))
            wait_until(lambda: list_loaded(server) == "spinner")
            refused = server.post("/models/b/predict?timeout=0.7", json={"inputs": [0]})
            assert_refused(refused, 503, "overloaded.*--model-memory")
            assert (list_loaded(server), server.metric("evictions_total")) == ("spinner", 0)
            # Loads that wait for room do not hold up one that fits.
            waiting = [pool.submit(ask, server, name) for name in "abc"]
            wait_until(lambda: server.metric("queue_requests") == 4)
            assert server.predict("tiny", {"input": [[0.0, 0.0]]})["output"].tolist() == [[10, 20]]
            assert not any(answer.done() for answer in waiting)
        assert [answer.result() for answer in waiting] == [0, 1, 2]


def test_neither_steady_traffic_nor_a_slow_sender_keeps_another_model_out(folder):
    request = raw.post("/models/a/predict", {"inputs": [0]})

    async def call(connection, _):
        assert (await connection.ask(request)).json()["outputs"]["y"]["data"] == [0]

    with serving(folder, ONE) as server, raw.connect(server) as slow:
        ask(server, "a")
        slow.sendall(request[:-3])
        with traffic(server.base_url.port, 16, call):
            assert [ask(server, name, "?timeout=20") for name in "bcb"] == [1, 2, 1]
        slow.sendall(request[-3:])
        assert raw.answer(slow)[0] == 200


@pytest.mark.parametrize(("budget", "shown"), [("0.5MiB", "524,288"), ("3MiB", "3,145,728")])
def test_a_model_that_cannot_fit_fails_with_both_sizes(folder, budget, shown):
    """The first is refused by its file's size, and the second once it has been read."""
    with serving(folder, "--model-memory", budget, "--strict-ready") as server:
        refused = server.post("/models/a/predict", json={"inputs": [0]})
        assert_refused(refused, 503, rf"needs \d,\d+,\d+ bytes.*--model-memory is {shown} bytes")
        assert server.states()["a"]["state"] == "failed"
        assert server.get("/v2/health/ready").status_code == 503


def test_a_version_that_fails_gives_way_to_a_lower_one(tmp_path):
    for number in 1, 2, 3:
        write_constant(tmp_path / f"m/{number}/model.onnx", number)
    (tmp_path / "m/3/model.onnx").write_bytes(b"\x08\x07\x12")
    with serving(tmp_path, ONE) as server:
        assert [ask(server, "m", query) for query in ("", "?version=1", "")] == [2, 1, 2]
        assert [x["state"] for x in server.states()["m"]["versions"]] == ["failed", "ready", "idle"]


def test_watching_swaps_a_loaded_model_and_keeps_a_stale_one_in_memory(folder):
    with serving(folder, TWO, "--watch", "--watch-seconds", 0.05) as server:
        assert ask(server, "a") == 0
        write_constant(folder / "a/model.onnx", 7)
        write_constant(folder / "d/model.onnx", 8)
        wait_until(lambda: ask(server, "a") == 7 and "d" in server.states())
        assert list_loaded(server) == "a"
        (folder / "a/model.onnx").write_bytes(b"\x08\x07\x12")
        wait_until(lambda: server.states()["a"]["error"])
        assert [ask(server, name) for name in "bcda"] == [1, 2, 8, 7]
        shutil.rmtree(folder / "b")
        wait_until(lambda: "b" not in server.states())


def test_a_swap_with_no_room_for_both_never_costs_the_files_that_serve(folder):
    with serving(folder, ONE, "--watch", "--watch-seconds", 0.05) as server:
        assert ask(server, "a") == 0
        write_constant(folder / "a/model.onnx", np.nan)
        wait_until(lambda: "NaN" in (server.states()["a"]["error"] or ""))
        refused = server.post("/models/b/predict", json={"inputs": [0]})
        assert_refused(refused, 503, "'a' cannot be evicted")
        assert ask(server, "a") == 0
        write_constant(folder / "a/model.onnx", 7)
        wait_until(lambda: ask(server, "a") == 7)
        assert ask(server, "b") == 1


def test_files_that_change_during_a_load_or_are_away_for_a_while_serve_again(folder, monkeypatch):
    read = loader.read_blueprint

    def read_and_replace(*arguments):
        monkeypatch.undo()
        blueprint = read(*arguments)
        write_constant(folder / "a/model.onnx", 7)
        return blueprint

    monkeypatch.setattr(loader, "read_blueprint", read_and_replace)
    with TestClient(ndserve.create_app(folder, model_memory=6 << 20)) as client:
        assert ask(client, "a") == 7
        (folder / "b").rename(folder / ".away")
        assert_refused(client.post("/models/b/predict", json={"inputs": [0]}), 503, "are gone")
        (folder / ".away").rename(folder / "b")
        wait_until(lambda: client.get("/v2/models/b/ready").is_success)
        assert ask(client, "b") == 1


def test_an_evicted_model_comes_back_with_all_of_its_present_files_or_not_at_all(folder):
    model, scaler = write_affine(folder / "m/model.zip", 1), folder / "m/normalizer.bin"
    with serving(folder, "--model-memory=4.8MiB") as server:

        def evict_and_ask():
            ask(server, "a")
            assert list_loaded(server) == "a"
            return server.post("/models/m/predict", json={"inputs": [[4, 0]]})

        assert evict_and_ask().json()["outputs"]["output"]["data"] == [[14, 20]]
        write_affine(model, 3)
        scaler.write_bytes(normalizer("STANDARDIZE", b"\0", [0, 0], [2, 2]))
        assert evict_and_ask().json()["outputs"]["output"]["data"] == [[16, 20]]
        scaler.unlink()
        assert_refused(evict_and_ask(), 503, "held back, since the normalizer is gone")
        assert server.post("/v2/repository/models/m/load").is_success
        assert evict_and_ask().json()["outputs"]["output"]["data"] == [[22, 20]]


@pytest.mark.slow
def test_each_worker_has_the_budget(folder):
    with serving(folder, ONE, "--workers", 2, headers={"connection": "close"}) as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        assert [ask(server, name) for name in "abc" * 8] == [0, 1, 2] * 8
        assert server.get("/v2/health/ready").is_success and server.metric("evictions_total") > 0
        wait_until(lambda: 0 < server.metric("model_resident_bytes") <= 12 << 20)
        assert server.post("/v2/repository/models/c/load").is_success
        assert list_loaded(server) == "c"


@pytest.mark.parametrize("size", [0, -1, "2GiB"])
def test_a_budget_is_a_number_of_bytes(folder, size):
    with pytest.raises(ndserve.NdserveError, match="model_memory is"):
        ndserve.create_app(folder, model_memory=size)


def test_an_eviction_does_not_change_metadata_that_is_being_read(folder, monkeypatch):
    held, describe = make_slot(engine_of(folder / "a")), slot.describe_model
    expected, evicting = held.read_metadata(), threading.Thread(target=held.unload)

    def describe_during_an_eviction(engine):
        monkeypatch.undo()
        evicting.start()
        evicting.join(0.2)
        return describe(engine)

    monkeypatch.setattr(slot, "describe_model", describe_during_an_eviction)
    assert held.read_metadata() == expected
    evicting.join()
    assert (held.queue, held.read_metadata()) == (None, expected)
