"""Pictures arrive at five times the rate that the example detector can answer."""

import asyncio
import collections
import os
import time
from contextlib import nullcontext

import numpy as np
import pytest

from tests.deploy.support import tool
from tests.reliability.mix import Mix
from tests.support import raw
from tests.support.load import Connection, together
from tests.support.paths import MODELS
from tests.support.server import serving

pytestmark = pytest.mark.slow

DEADLINE = 1.0
PICTURE = (MODELS / "shapes/sample.png").read_bytes()
REQUEST = raw.post("/models/shapes/detect", PICTURE, "Content-Type: image/png")


async def closed_loop(port, connections, seconds):
    """Answers a second, from callers who each wait for theirs."""
    answers, started = 0, time.monotonic()

    async def caller(connection, _):
        nonlocal answers
        while time.monotonic() < started + seconds:
            status = (await connection.ask(REQUEST)).status
            answers += status == 200

    await together(port, connections, caller)
    return answers / (time.monotonic() - started)


async def open_loop(port, rate, seconds):
    """The waits by status, from callers who arrive on time whatever became of those before."""
    waits, idle, started = collections.defaultdict(list), [], time.monotonic()

    async def call(due):
        connection = idle.pop() if idle else Connection(port)
        answer = await connection.ask(REQUEST)
        waits[answer.status].append(time.monotonic() - due)
        idle.append(connection)
        if answer.status == 200:
            assert len(answer.json()["detections"][0]) == 3
        assert (answer.status == 503) == (b"retry-after" in answer.head)

    async with asyncio.TaskGroup() as calls:
        for due in started + np.arange(0, seconds, 1 / rate):
            await asyncio.sleep(due - time.monotonic())
            calls.create_task(call(due))
    for connection in idle:
        connection.close()
    return waits, time.monotonic() - started


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux, to pin the server")
def test_the_excess_is_refused_and_the_rest_is_served(tmp_path, long):
    one_core = [tool("taskset"), "--cpu-list", str(max(os.sched_getaffinity(0)))]
    mix, flags = Mix(tmp_path), ("--deadline-seconds", DEADLINE)
    with serving(MODELS / "shapes", tmp_path, *flags, prefix=one_core) as server:
        port = server.base_url.port
        with mix.asking(port, pause=0.1) if long else nullcontext():
            peak = max(asyncio.run(closed_loop(port, n, 5 if long else 0.5)) for n in (1, 4, 16))
            waits, seconds = asyncio.run(open_loop(port, 5 * peak, 60 if long else 2))
        assert asyncio.run(closed_loop(port, 1, 0.5)) > 0
    served = len(waits[200]) / seconds
    print(f"peak {peak:.0f}/s; under overload {served:.0f}/s, or {served / peak:.0%}")
    print(f"other models answered {dict(mix.answered)}")
    for status, times in sorted(waits.items()):
        median, most = np.percentile(times, [50, 100])
        print(f"{status}: {len(times):,} answers, median {median:.3f} s, longest {most:.3f} s")
    assert {200, 503} <= waits.keys() <= {200, 503, 504}
    # Times mean something only on a machine that does nothing else.
    if long:
        assert 504 not in waits and max(waits[200]) <= DEADLINE
        assert served > 0.8 * peak
