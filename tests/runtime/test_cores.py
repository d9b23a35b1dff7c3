import os

import numpy as np
import pytest

from ndserve import layers
from ndserve.runtime import cores, session
from ndserve.runtime.session import Stop
from tests.runtime.engines import engine_of
from tests.support.graphs import random_stack

V1 = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n"
PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "want", "shared"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2, 1),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8, 4),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 8, 4),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4, 2),
        ("0::/a/b\n", {"a/b/cpu.max": "250000 100000", "c/cpu.max": "100000 100000"}, 3, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "250000\n", **PERIOD}, 3, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", **PERIOD}, 8, 4),
    ],
)
def test_threads_follow_the_containers_limit(
    tmp_path, monkeypatch, membership, files, want, shared
):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert cores.count_threads() == want
    monkeypatch.setattr(cores, "_workers", 1)
    cores.share_cores(2)
    assert cores.count_threads() == shared


def test_a_small_graph_has_no_threads_until_a_run_is_long(monkeypatch):
    opened, options, clock = [], session.make_quiet_options, iter([0, 0, 0, 0.001, 0, 1])
    monkeypatch.setattr(session, "make_quiet_options", lambda n: opened.append(n) or options(n))
    monkeypatch.setattr(session, "count_threads", lambda: 3)
    monkeypatch.setattr(session, "thread_time", clock.__next__)
    engine = engine_of(random_stack([layers.Scale(2.0)], (2,)))
    request = engine.make_request(np.ones((1, 2), "float32"))
    for want in [1], [1, 3], [1, 3]:
        assert engine.run([request], Stop())[0]["output"].tolist() == [[2, 2]]
        # The second session is opened in the background, by one thread.
        session._WIDENING.submit(int).result()
        assert opened == want
