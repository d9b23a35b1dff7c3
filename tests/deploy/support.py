"""Outside programs, and the deployment files as those programs read them."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import httpx
import pytest
import trustme
import yaml

from tests.support.manual import blocks
from tests.support.paths import ROOT
from tests.support.server import wait_until

DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
[CACHE] = re.findall(r"\bHF_HOME=(\S+)", DOCKERFILE)
OVERLAYS = ("base", "gpu", "mine", "from-hub")
COMPOSE_VARIABLES = {"API_KEY": "a-key-for-the-tests", "GRAFANA_PASSWORD": "a-password"}


def tool(name):
    folders = [Path(sys.executable).parent, ROOT / ".ci/tools/bin", os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or pytest.skip(f"needs {name}, which .ci/run installs")


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


@contextmanager
def running(command, log, client, path, stop=subprocess.Popen.kill):
    """A server's process, once `client` gets a 200 for `path`."""
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)

    def ready():
        assert process.poll() is None, log.read_text()[-4000:]
        try:
            return client.get(path).status_code == 200
        except httpx.TransportError:
            return False

    try:
        wait_until(ready)
        yield process
    finally:
        stop(process)
        process.wait(60)


def write_certificate(folder, name):
    """Write ca.pem, and cert.pem and key.pem for the host `name`."""
    authority = trustme.CA()
    issued = authority.issue_cert(name)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")


def image_variables():
    return dict(re.findall(r"\b(NDSERVE_\w+)=(\S+)", DOCKERFILE))


@cache
def compose(**variables):
    command = [tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--format=json"]
    env = {"PATH": os.environ["PATH"], **COMPOSE_VARIABLES, **variables}
    return json.loads(output(*command, env=env))


@cache
def manifests(overlay):
    """An overlay's objects by kind. `mine` and `from-hub` are those that the manual shows."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(DEPLOY / "kubernetes", Path(name, "kubernetes")))
        for text in blocks("deployment.md", "yaml", "Kubernetes"):
            path = folder / text.splitlines()[0].removeprefix("# deploy/kubernetes/")
            path.parent.mkdir()
            path.write_text(text)
        built = output(tool("kubectl"), "kustomize", folder / overlay)
    return {item["kind"]: item for item in yaml.safe_load_all(built)}


def pod(overlay):
    return manifests(overlay)["Deployment"]["spec"]["template"]["spec"]


def container(overlay):
    [only] = pod(overlay)["containers"]
    return only


def pod_variables(overlay):
    """The container's variables. Each that comes from a Secret is given the name of its key."""
    return {
        item["name"]: item.get("value") or f"the-{item['valueFrom']['secretKeyRef']['key']}-secret"
        for item in container(overlay)["env"]
    }
