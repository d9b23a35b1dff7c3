"""The flags, variables, ports and paths in the deployment files are the server's own."""

import os
import re
import runpy
import ssl
import sys

import httpx
import pytest
import yaml

from tests.deploy.support import (
    DEPLOY,
    DOCKERFILE,
    OVERLAYS,
    compose,
    container,
    free_ports,
    image_variables,
    output,
    pod_variables,
    run,
    running,
    tool,
    write_certificate,
)
from tests.support.paths import MODELS, ROOT
from tests.support.server import COMMAND, serving


@pytest.fixture(scope="module")
def flags():
    """Each flag of `serve`, with its help."""
    _, *entries = re.split(r"^  (?=-)", output(*COMMAND, "serve", "--help"), flags=re.MULTILINE)
    return {entry.split()[0]: " ".join(entry.split()) for entry in entries}


def launch(name):
    """The arguments, variables and port of a deployment's container."""
    if name == "compose":
        service = compose()["services"]["ndserve"]
        variables = {name: value for name, value in service["environment"].items() if value}
        return service["command"], variables, service["ports"][0]["target"]
    return (
        container(name)["args"],
        pod_variables(name),
        container(name)["ports"][0]["containerPort"],
    )


def as_flags(variables):
    ours = set(variables) - {"HF_TOKEN"}
    return {"--" + name.removeprefix("NDSERVE_").lower().replace("_", "-") for name in ours}


def test_hadolint_passes_the_dockerfile():
    output(tool("hadolint"), ROOT / "Dockerfile")


def test_the_image_names_the_servers_variables_and_port(flags):
    assert image_variables()["NDSERVE_HOST"] == "0.0.0.0"
    assert as_flags(image_variables()) <= flags.keys()
    [port] = re.findall(r"^EXPOSE (\d+)$", DOCKERFILE, re.MULTILINE)
    assert f"({port})" in flags["--port"]
    assert runpy.run_path(str(DEPLOY / "healthcheck.py"))["DEFAULT_PORT"] == int(port)


def test_the_manual_names_the_servers_variables(flags):
    variables = re.findall(r"NDSERVE_(?!TEST_)[A-Z_]+", (ROOT / "docs/deployment.md").read_text())
    assert variables
    assert as_flags(variables) <= flags.keys()


@pytest.mark.parametrize("name", ["compose", *OVERLAYS])
def test_a_deployment_names_the_servers_flags_variables_and_port(name, flags):
    arguments, variables, port = launch(name)
    assert arguments[0] == "serve"
    assert {word.split("=")[0] for word in arguments if word.startswith("-")} <= flags.keys()
    assert as_flags(variables) <= flags.keys()
    assert f"({port})" in flags["--port"]


@pytest.mark.parametrize("name", ["compose", "mine"])
def test_the_server_runs_as_deployed_and_only_its_probes_need_no_key(name):
    (_, *arguments), variables, _ = launch(name)
    probes = [value for key, value in container("base").items() if key.endswith("Probe")]
    assert len(probes) == 3
    arguments = [MODELS if word == "/models" else word for word in arguments]
    key = {"authorization": f"Bearer {variables['NDSERVE_API_KEY']}"}
    with serving(*arguments, env=variables, wait=False) as server:
        server.headers.update(key)
        server.wait_for_loads()
        assert server.states()["digits"]["state"] == "ready"
        del server.headers["authorization"]
        assert server.get("/models").status_code == 401
        for probe in probes:
            assert server.get(probe["httpGet"]["path"]).status_code == 200


def health_check(port):
    variables = {"NDSERVE_HOST": "0.0.0.0", "NDSERVE_PORT": str(port)}
    return run(sys.executable, DEPLOY / "healthcheck.py", env=os.environ | variables)


def test_the_health_check_passes_with_tls_and_a_key_and_fails_once_the_server_is_gone(tmp_path):
    write_certificate(tmp_path, "models.example")
    [port] = free_ports(1)
    command = [*COMMAND, "serve", MODELS / "digits", f"--port={port}", "--api-key=a-key-of-ours"]
    command += [f"--tls-cert={tmp_path}/cert.pem", f"--tls-key={tmp_path}/key.pem"]
    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    trust.check_hostname = False
    with (
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False) as client,
        running(command, tmp_path / "log", client, "/v2/health/ready"),
    ):
        before = (tmp_path / "log").read_text()
        assert health_check(port).returncode == 0
        assert "WARNING" not in (tmp_path / "log").read_text().removeprefix(before)
    gone = health_check(port)
    assert gone.returncode == 1
    assert "no answer" in gone.stderr


@pytest.mark.parametrize(("whole", "code"), [(True, 0), (False, 1)])
def test_the_health_check_passes_only_if_a_model_serves(whole, code, tmp_path):
    content = (MODELS / "digits/model.zip").read_bytes()
    (tmp_path / "digits").mkdir()
    (tmp_path / "digits/model.zip").write_bytes(content if whole else content[:1000])
    with serving(tmp_path) as server:
        result = health_check(server.base_url.port)
    assert result.returncode == code
    assert ("answered 503" in result.stderr) != whole


@pytest.mark.parametrize("name", ["compose", "base", "kserve"])
def test_the_memory_limit_holds_the_sum_that_the_manual_gives(name):
    if name == "compose":
        service = compose()["services"]["ndserve"]
        variables, memory = service["environment"], int(service["mem_limit"])
    else:
        file = "kserve/runtime.yaml" if name == "kserve" else "kubernetes/base/deployment.yaml"
        spec = yaml.safe_load((DEPLOY / file).read_text())["spec"]
        [found] = spec.get("containers") or spec["template"]["spec"]["containers"]
        variables = {x["name"]: x.get("value") for x in found["env"]}
        memory = int(found["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
    manual = (ROOT / "docs/deployment.md").read_text()
    row = re.search(rf"(?i){name}.* \| (\d+) GiB \| (\d+) \| (\d+) MiB", manual)
    assert int(row[1]) << 30 == memory
    # Compose and the base serve every example unless they are told otherwise.
    assert name == "kserve" or int(row[2]) >= len(list(MODELS.glob("*/")))

    def read(limit):
        text = variables[f"NDSERVE_MAX_{limit}"]
        return int(text.removesuffix("MiB")) << 20 * text.endswith("MiB")

    queue, values = read("QUEUE_BYTES"), read("LIST_VALUES")
    decoding = 2 * max(17 * read("PIXELS"), 200 * values) + 100 * values
    each = queue + 17 / 16 * read("RUN_BYTES") + decoding
    assert (256 << 20) + 2 * queue + 4 * (int(row[3]) << 20) + int(row[2]) * each <= memory
