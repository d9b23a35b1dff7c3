"""The generator's sums, against NumPy and against servers whose behaviour is known."""

import threading
import time
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from ndserve.cli.load.report import Report, Step
from ndserve.cli.load.runner import Load, find_highest_passing, run_step
from ndserve.cli.load.stats import Histogram, StepStats
from ndserve.cli.load.target import TargetOptions, find_target
from tests.cli.load.scripted import reply, scripted


def measure(server, load, on_progress=lambda elapsed, stats: None, timeout=60):
    target = find_target(TargetOptions(url=server.url, model="m", timeout=timeout))
    step, stopped = run_step(target, load, on_progress)
    assert stopped is None
    return step


@pytest.mark.parametrize("count", [1, 2, 99, 100, 1000, 50_000])
def test_percentiles_are_within_a_quarter_percent_of_numpys(count):
    seconds = np.random.default_rng(count).lognormal(-4, 1.5, count)
    histogram = Histogram()
    for part in np.array_split(seconds, 7):
        histogram.add(part.tolist())
    got = histogram.summarize()
    want = np.quantile(seconds, [0, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 1], method="inverted_cdf")
    figures = got.min, got.p50, got.p75, got.p90, got.p95, got.p99, got.p999, got.max, got.mean
    np.testing.assert_allclose(figures, 1e3 * np.append(want, seconds.mean()), 0.0025, 1e-4)


def test_a_long_run_keeps_a_short_timeline_that_loses_nothing():
    stats, ticks = StepStats(), 500
    tracemalloc.start()
    for tick in range(1, ticks + 1):
        stats.new_latencies += [0.01] * 100
        stats.failures["503"] += 1
        stats.flush(tick / 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    timeline = stats.finish_timeline()
    assert peak < 6e6 and 60 <= len(timeline) <= 120
    assert {part.throughput for part in timeline} == {200}
    assert (timeline[-1].second, sum(part.failed for part in timeline)) == (ticks / 2, ticks)


def test_every_answer_is_counted_once_under_its_own_kind():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
    answers = [
        ("ok", reply()),
        ("503", reply(503, b"{}", "Retry-After: 1")),
        ("ok", chunked),
        ("429", reply(429, b"{}", "Connection: close")),
        ("ok", b"HTTP/1.1 103 Early Hints\r\n\r\n" + reply()),
        ("connection", b""),
        ("302", reply(302, b"", "Location: /ml")),
        ("connection", b"this is not HTTP"),
    ]
    with scripted(lambda number: answers[number % len(answers)][1]) as server:
        step = measure(server, Load(len(answers), 0.3))
    sent = Counter(answers[n % len(answers)][0] for n in range(1, len(server.requests)))
    assert len(sent) == 5 and sent == {"ok": step.succeeded, **step.failures}


def test_a_fixed_rate_sends_its_requests_evenly_and_retries_none():
    arrivals = []
    with scripted(lambda number: arrivals.append(time.perf_counter()) or reply(503)) as server:
        before = time.perf_counter()
        step = measure(server, Load(8, 0.4, rate=100))
    assert (step.failures, step.succeeded, step.latency_ms) == ({"503": 40}, 0, None)
    assert len(arrivals) == 40
    assert all(moment >= before + n / 100 for n, moment in enumerate(arrivals))


def test_a_stall_is_charged_to_every_request_that_it_held_up():
    with scripted(lambda number: time.sleep(0.5 * (number == 1)) or reply()) as server:
        step = measure(server, Load(1, 0.5, rate=40))
    # Request n was due at n / 40 s and could not leave before 0.5 s. Timed from its sending, only
    # the first would be slow.
    assert step.succeeded == 20 and step.latency_ms.p50 >= 249 and step.latency_ms.max >= 500


def test_requests_that_time_out_or_never_leave_are_failures():
    over = threading.Event()
    with scripted(lambda number: over.wait(60) and b"") as server:
        step = measure(server, Load(2, 0.2, rate=100), timeout=1.5)
        over.set()
    assert step.failures == {"timeout": 2, "unsent": 18}


def spin(elapsed, stats):
    until = time.thread_time() + 0.3
    while elapsed and time.thread_time() < until:
        pass


@pytest.mark.parametrize(
    ("load", "hindrance", "words"),
    [
        (Load(1, 0.01), spin, "ran or waited for a core"),
        (Load(32, 0.3, rate=100), lambda elapsed, _: time.sleep(0.2 * bool(elapsed)), "ms late"),
    ],
)
def test_a_generator_that_cannot_keep_up_says_so(load, hindrance, words):
    with scripted(lambda number: reply()) as server:
        assert words in measure(server, load, hindrance).warning


def test_too_few_connections_for_a_rate_are_named():
    with scripted(lambda number: time.sleep(0.2) or reply()) as server:
        assert "Raise --concurrency" in measure(server, Load(2, 0.2, rate=20)).warning


def test_steps_share_a_warning_only_if_its_cause_is_the_same():
    warnings = {10: "9.5 ms late", 20: None, 30: "64 are too few", 40: "12.0 ms late"}
    steps = [Step(64, rate, 1, 1, 0, {}, 1, None, text, []) for rate, text in warnings.items()]
    report = Report(url="", model="m", version="1", request="", started="", steps=steps)
    assert [text for _, text in report.list_remarks()] == [
        "at 40 a second, 12.0 ms late. Likewise at 10 a second",
        "at 30 a second, 64 are too few",
    ]


def test_a_slow_server_brings_no_warning():
    with scripted(lambda number: time.sleep(0.5) or reply()) as server:
        assert measure(server, Load(2, 0.1)).warning is None


@pytest.mark.parametrize("limit", np.random.default_rng(0).uniform(40, 1200, 10))
def test_the_search_ends_just_below_the_limit(limit):
    found = find_highest_passing(lambda rate: rate <= limit, 1000)
    assert found == 1000 if limit > 1000 else 0.95 * limit <= found <= limit
    assert find_highest_passing(lambda rate: False, limit) is None
