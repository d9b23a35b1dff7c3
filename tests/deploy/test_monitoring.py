"""The dashboard and the alerts, against a real Prometheus that scrapes a real server."""

import json
import re
import shutil

import httpx
import pytest
import yaml

from tests.deploy.support import DEPLOY, free_ports, output, running, tool
from tests.support import raw
from tests.support.graphs import write_spinner
from tests.support.paths import ROOT
from tests.support.server import serving, wait_until

KEY = "a-key-for-the-tests"
ALERTS = DEPLOY / "prometheus/alerts.yml"
ALERT_TESTS = ROOT / "tests/deploy/alerts_test.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
VARIABLES = {"$job": "ndserve", "$model": ".*", "$__rate_interval": "5m"}


def call_with_every_outcome(server):
    def spin(steps, query=""):
        body = {"dtype": "int64", "shape": [1], "data": [steps]}
        return server.post(f"/models/spinner/predict{query}", json=body).status_code

    assert (spin(3), spin(raw.FOR_EVER, "?timeout=0.05")) == (200, 504)
    with raw.connect(server) as holding:
        holding.sendall(
            raw.post("/models/spinner/predict", bytes(990), f"X-API-Key: {KEY}", length=999)
        )
        wait_until(lambda: server.metric("queue_bytes") == 990)
        assert spin(3) == 503
    wait_until(lambda: server.metric("queue_bytes") == 0)


@pytest.fixture(scope="module")
def has_data(tmp_path_factory):
    """Waits until a query gives numbers, while the server is called."""
    program, folder = tool("prometheus"), tmp_path_factory.mktemp("prometheus")
    model, [port] = write_spinner(folder / "models/spinner.onnx"), free_ports(1)
    flags = "--api-key", KEY, "--max-queue-bytes", 1000
    with serving(model, *flags, headers={"x-api-key": KEY}) as server:
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        [job] = config["scrape_configs"]
        config["global"]["scrape_interval"] = "500ms"
        job["static_configs"] = [{"targets": [f"127.0.0.1:{server.base_url.port}"]}]
        job["authorization"]["credentials_file"] = str(folder / "key")
        (folder / "key").write_text(KEY)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(ALERTS, folder)
        command = [
            program,
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]

        def gives_numbers(query):
            answer = client.get("/api/v1/query", params={"query": query}).json()
            assert answer["status"] == "success", answer
            if any(series["value"][1] != "NaN" for series in answer["data"]["result"]):
                return True
            call_with_every_outcome(server)
            return False

        with (
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
            running(command, folder / "log", client, "/-/ready"),
        ):
            yield lambda query: wait_until(lambda: gives_numbers(query), 60)


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
@pytest.mark.slow
def test_each_panel_shows_data(has_data, panel):
    for target in panel["targets"]:
        assert has_data(re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], target["expr"]))


def test_the_dashboards_menus_have_choices(has_data):
    _, *menus = DASHBOARD["templating"]["list"]
    for menu in menus:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", menu["query"]).groups()
        assert has_data(f"count({series.replace('$job', 'ndserve')}) by ({label})")


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_each_alert_measures_something_that_the_server_has(has_data, rule):
    measured, _ = re.split(r"\s(?:==|>)\s", rule["expr"])
    assert has_data(measured)


def test_each_alert_fires_when_it_should():
    output(tool("promtool"), "test", "rules", ALERT_TESTS)
    tried = set(re.findall(r"alertname: (\w+)", ALERT_TESTS.read_text()))
    assert tried == {rule["alert"] for rule in RULES}
