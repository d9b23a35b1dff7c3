"""compose.yaml as Compose reads it, and the files that it hands to Prometheus and Grafana."""

import json
from pathlib import Path, PurePosixPath

import yaml

from tests.deploy.support import CACHE, COMPOSE_VARIABLES, compose


def mounted(service):
    """The host's files by their paths inside the container."""
    volumes = compose()["services"][service]["volumes"]
    return {
        PurePosixPath(volume["target"]): Path(volume["source"])
        for volume in volumes
        if volume["type"] == "bind"
    }


def address(service):
    [port] = compose()["services"][service]["ports"]
    return f"{service}:{port['target']}"


def only_file_in(folder, service):
    [file] = [source for path, source in mounted(service).items() if str(path.parent) == folder]
    return file


def test_ports_stay_on_loopback_and_mounted_files_exist():
    for name, service in compose()["services"].items():
        assert [port.get("host_ip") for port in service["ports"]] == ["127.0.0.1"]
        assert all(source.exists() for source in mounted(name).values())


def test_the_server_may_drain_before_it_is_killed():
    service = compose()["services"]["ndserve"]
    grace = float(service["stop_grace_period"].removesuffix("s"))
    assert float(service["environment"]["NDSERVE_DRAIN_SECONDS"]) < grace


def test_a_hub_model_gets_its_token_and_a_named_volume():
    config = compose(SERVE="hf://acme/net --set file=a.onnx", HF_TOKEN="a-token")
    service = config["services"]["ndserve"]
    assert service["command"] == ["serve", "hf://acme/net", "--set", "file=a.onnx"]
    assert service["environment"]["HF_TOKEN"] == "a-token"
    [volume] = [volume for volume in service["volumes"] if volume["target"] == CACHE]
    assert volume["source"] in config["volumes"] and not volume.get("read_only")


def test_prometheus_finds_the_server_its_key_and_the_rules():
    files, folder = mounted("prometheus"), PurePosixPath("/etc/prometheus")
    config = yaml.safe_load(files[folder / "prometheus.yml"].read_text())
    [job] = config["scrape_configs"]
    [secret] = compose()["services"]["prometheus"]["secrets"]
    assert job["static_configs"] == [{"targets": [address("ndserve")]}]
    assert job["authorization"]["credentials_file"] == secret["target"]
    variable = compose()["secrets"][secret["source"]]["environment"]
    server_key = compose()["services"]["ndserve"]["environment"]["NDSERVE_API_KEY"]
    assert server_key == COMPOSE_VARIABLES[variable]
    [rules] = config["rule_files"]
    assert folder / rules in files


def test_grafana_finds_prometheus_and_the_dashboard():
    def provisioned(kind):
        file = only_file_in(f"/etc/grafana/provisioning/{kind}", "grafana")
        return yaml.safe_load(file.read_text())

    [source] = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://{address('prometheus')}"
    [provider] = provisioned("dashboards")["providers"]
    assert json.loads(only_file_in(provider["options"]["path"], "grafana").read_text())["panels"]
