"""Live figures and the load test."""

import pytest
from playwright.sync_api import expect
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from tests.console.actions import card, cells, press
from tests.console.repository import ODD_MODEL


def test_two_readings_give_the_rate_latency_and_batch_size_of_one_model(visit):
    registry = CollectorRegistry()
    ours = {"namespace": "ndserve", "registry": registry}
    requests = Counter("requests", "", ["route", "model", "code"], **ours)
    latency = Histogram("request_seconds", "", ["route", "model"], **ours)
    batch_rows = Histogram("batch_rows", "", ["model"], **ours)

    def count(route, model, status, seconds):
        requests.labels(route, model, status).inc()
        latency.labels(route, model).observe(seconds)

    count("predict", ODD_MODEL, 200, 9)
    batch_rows.labels(ODD_MODEL).observe(64)
    before = generate_latest(registry).decode()
    for route, status, seconds, times in [
        ("predict", 200, 0.002, 90),
        ("infer", 200, 0.04, 6),
        ("predict", 503, 0.04, 4),
        ("metadata", 200, 5, 50),
    ]:
        for _ in range(times):
            count(route, ODD_MODEL, status, seconds)
            count(route, "other", status, 1)
    for rows in 2, 6:
        batch_rows.labels(ODD_MODEL).observe(rows)
    rates = visit().evaluate(
        """async ([model, ...texts]) => {
            const { ratesBetween, readCounters } = await import("./console/metrics.js");
            return ratesBetween(...texts.map(text => readCounters(text, model)), 4);
        }""",
        [ODD_MODEL, before, generate_latest(registry).decode()],
    )
    # The 99th of 100 is the 9th of the 10 in the bucket from 25 to 50 ms.
    assert rates == pytest.approx(
        {"rate": 25, "failures": 1, "meanMs": 5.8, "p99Ms": 47.5, "batchRows": 4}
    )


def test_a_load_test_gives_its_curve_and_moves_the_live_figures(visit):
    page = visit("regression", "traffic")
    page.get_by_label("Connections", exact=True).fill("1, 3")
    page.get_by_label("Seconds each").fill("0.2")
    with page.expect_response("**/load-test") as response:
        press(page, "Start")
    steps = response.value.json()["steps"]
    assert [step["concurrency"] for step in steps] == [1, 3]
    for step, row in zip(steps, cells(page, "Load test"), strict=True):
        figures = step["concurrency"], step["throughput"], step["latency_ms"]["p50"]
        assert [float(x.replace(",", "")) for x in row[:3]] == pytest.approx(figures, rel=0.01)
    curve = page.get_by_role("img", name="Requests a second, by connections")
    expect(curve.locator("circle")).to_have_count(2)
    for title in "Latency, ms", "Rows in a batch":
        points = card(page, "Live").get_by_role("img", name=title).locator("circle")
        expect(points.first).to_be_visible()


def test_a_load_test_past_the_bounds_is_told_the_allowed_range(visit):
    page = visit("regression", "traffic", logs=[400])
    for connections, seconds, words in [
        ("0", "1", "a load test takes from 1 to 256 connections, not 0"),
        ("1, 999", "1", "a load test takes from 1 to 256 connections, not 999"),
        ("1", "0.05", "a load test takes from 0.1 to 60 seconds for each level, not 0.05"),
        ("1 2", "60", "2 levels would take 120 s, and a load test may take 60 s in all"),
    ]:
        page.get_by_label("Connections", exact=True).fill(connections)
        page.get_by_label("Seconds each").fill(seconds)
        press(page, "Start")
        expect(card(page, "Load test").get_by_role("alert")).to_have_text(words)


def test_the_focus_goes_from_start_to_stop_and_back(visit):
    page = visit("regression", "traffic")
    start, stop = (page.get_by_role("button", name=name) for name in ("Start", "Stop"))
    # The request is held back, so the server is not left with a test to end.
    held = []
    with page.route("**/load-test", lambda route: held.append(route)):
        with page.expect_request("**/load-test"):
            start.press("Enter")
        expect(stop).to_be_focused()
        with page.expect_event("requestfailed"):
            page.keyboard.press("Enter")
        held[0].abort()
    expect(card(page, "Load test")).to_contain_text("The test was stopped.")
    expect(start).to_be_focused()
