"""Two replicas behind deploy/nginx.conf are restarted in turn, while sequences run across them."""

from contextlib import ExitStack

import httpx
import pytest

from ndserve import Network, layers
from tests.deploy.support import free_ports
from tests.reliability.mix import Mix
from tests.support import raw
from tests.support.load import traffic
from tests.support.nginx import nginx
from tests.support.server import serving, wait_until

pytestmark = pytest.mark.slow

CALLERS = 16


def test_no_request_fails_and_sequences_carry_on(tmp_path, long):
    summing = Network.stack([layers.SimpleRnn(1, activation="identity", name="sum")], (1, None))
    summing.set_weights({"sum/W": [[1]], "sum/RW": [[1]], "sum/b": [0]})
    mix = Mix(models := tmp_path / "models")
    summing.export(models / "summing.onnx")
    states, steps = [{} for _ in range(CALLERS)], [0] * CALLERS

    async def step(connection, caller):
        x = {"dtype": "float32", "shape": [1, 1], "data": [caller + 1]}
        body = {"inputs": {"input": x}, "state": states[caller]}
        answer = await connection.ask(raw.post("/models/summing/predict", body))
        assert answer.status == 200, answer
        states[caller], steps[caller] = answer.json()["state"], steps[caller] + 1
        assert answer.json()["outputs"]["output"]["data"] == [[steps[caller] * (caller + 1)]]

    front, *ports = free_ports(3)
    restarts = 20 if long else 2
    with ExitStack() as first, ExitStack() as second, nginx(tmp_path, [front, *ports]):

        def start(index):
            replica = serving(models, "--port", ports[index])
            return (first, second)[index].enter_context(replica)

        replicas = [start(0), start(1)]
        admin = f"http://127.0.0.1:{front}/v2/repository/index"
        assert httpx.post(admin, trust_env=False).status_code == 403
        with traffic(front, CALLERS, step) as running, mix.asking(front):

            def both_answer():
                counts = (x.metric("requests_total", model="summing", code="200") for x in replicas)
                return running.done() or min(counts) > 200

            for turn in range(restarts):
                wait_until(both_answer)
                (first, second)[turn % 2].close()
                assert replicas[turn % 2].process.returncode == 0
                replicas[turn % 2] = start(turn % 2)
            wait_until(both_answer)
    assert min(steps) > restarts
    print(f"{restarts} restarts, {CALLERS} sequences, {sum(steps):,} steps, {dict(mix.answered)}")
