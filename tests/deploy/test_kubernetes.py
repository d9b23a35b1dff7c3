"""The manifests: accepted by a real kube-apiserver, and consistent where it does not look."""

import json
import re
import ssl

import httpx
import pytest
import yaml

from tests.deploy.support import (
    CACHE,
    DEPLOY,
    DOCKERFILE,
    OVERLAYS,
    container,
    free_ports,
    manifests,
    pod,
    pod_variables,
    run,
    running,
    tool,
    write_certificate,
)
from tests.support.paths import ROOT
from tests.support.server import wait_until

TOKEN = "a-token-for-the-tests"
each_overlay = pytest.mark.parametrize("overlay", OVERLAYS)


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    """A dry run of `kubectl apply`, in a namespace held to the `restricted` pod standard."""
    etcd, apiserver, kubectl = map(tool, ("etcd", "kube-apiserver", "kubectl"))
    folder = tmp_path_factory.mktemp("cluster")
    store_port, peer_port, port = free_ports(3)
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{peer_port}"
    address = f"https://127.0.0.1:{port}"
    write_certificate(folder, "127.0.0.1")
    (folder / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    etcd_command = [
        etcd,
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    apiserver_command = [
        apiserver,
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--tls-cert-file={folder}/cert.pem",
        f"--tls-private-key-file={folder}/key.pem",
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={folder}/key.pem",
        f"--service-account-signing-key-file={folder}/key.pem",
        f"--service-account-issuer={address}",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]
    kubectl_command = [
        kubectl,
        f"--kubeconfig={folder}/kubeconfig",
        f"--cache-dir={folder}/cache",
        f"--server={address}",
        f"--certificate-authority={folder}/ca.pem",
        f"--token={TOKEN}",
        "--namespace=ndserve",
        "--warnings-as-errors",
        *"apply --server-side --validate=strict --filename=-".split(),
    ]
    with (
        httpx.Client(base_url=store, trust_env=False) as store_client,
        httpx.Client(
            base_url=address,
            verify=ssl.create_default_context(cafile=folder / "ca.pem"),
            headers={"authorization": f"Bearer {TOKEN}"},
            timeout=60,
            trust_env=False,
        ) as client,
        running(etcd_command, folder / "etcd.log", store_client, "/health"),
        running(apiserver_command, folder / "apiserver.log", client, "/readyz"),
    ):
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"metadata": {"name": "ndserve", "labels": labels}}
        client.post("/api/v1/namespaces", json=namespace).raise_for_status()
        yield lambda objects, dry_run="server": run(
            *kubectl_command, f"--dry-run={dry_run}", input=yaml.safe_dump_all(objects)
        )


@each_overlay
def test_the_api_server_accepts_it_without_a_warning(overlay, apply):
    result = apply(manifests(overlay).values())
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("serverside-applied") == len(manifests(overlay))


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ('"readinessProbe"', '"readynessProbe"', "readynessProbe"),
        ('"runAsNonRoot": true', '"runAsNonRoot": false', "PodSecurity"),
    ],
)
def test_the_api_server_would_notice_a_mistake(right, wrong, complaint, apply):
    result = apply([json.loads(json.dumps(manifests("base")["Deployment"]).replace(right, wrong))])
    assert result.returncode != 0
    assert complaint in result.stderr


def test_kserves_own_schemas_accept_the_runtime_and_its_examples(apply):
    schemas = sorted((ROOT / ".ci/tools/kserve").glob("*.yaml"))
    if not schemas:
        pytest.skip("needs KServe's schemas, which .ci/run fetches")
    installed = apply([yaml.load(path.read_text(), yaml.CSafeLoader) for path in schemas], "none")
    assert installed.stdout.count("serverside-applied") == 2, installed.stderr
    names = "runtime", "service", "onnx-service"
    texts = [(DEPLOY / f"kserve/{name}.yaml").read_text() for name in names]
    # The new kinds take a moment to be served.
    wait_until(lambda: apply(map(yaml.safe_load, texts)).returncode == 0, 60)
    misspelt = apply([yaml.safe_load(texts[0].replace("autoSelect", "autoselect"))])
    assert misspelt.returncode != 0 and "autoselect" in misspelt.stderr


@each_overlay
def test_every_selector_and_port_finds_the_pod(overlay):
    specs = {kind: item["spec"] for kind, item in manifests(overlay).items()}
    labels = specs["Deployment"]["template"]["metadata"]["labels"]
    for selector in (
        specs["Service"]["selector"],
        specs["PodDisruptionBudget"]["selector"]["matchLabels"],
        specs["NetworkPolicy"]["podSelector"]["matchLabels"],
        pod(overlay)["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ):
        assert selector and selector.items() <= labels.items()
    [port] = container(overlay)["ports"]
    probes = [value for key, value in container(overlay).items() if key.endswith("Probe")]
    assert {
        *(item["targetPort"] for item in specs["Service"]["ports"]),
        *(item["port"] for rule in specs["NetworkPolicy"]["ingress"] for item in rule["ports"]),
        *(probe["httpGet"]["port"] for probe in probes),
    } == {port["name"]}


@each_overlay
def test_either_the_autoscaler_or_the_deployment_owns_the_count(overlay):
    deployment = manifests(overlay)["Deployment"]
    autoscaler = manifests(overlay).get("HorizontalPodAutoscaler")
    assert ("replicas" in deployment["spec"]) == (autoscaler is None)
    if autoscaler:
        assert autoscaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]


@each_overlay
def test_a_pod_may_finish_its_requests_before_it_is_killed(overlay):
    variables = pod_variables(overlay)
    drain = float(variables["NDSERVE_DRAIN_SECONDS"])
    sleep = container(overlay)["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert float(variables["NDSERVE_DEADLINE_SECONDS"]) < drain
    assert sleep + drain < pod(overlay)["terminationGracePeriodSeconds"]


@each_overlay
def test_the_pod_suits_the_image(overlay):
    assert pod(overlay)["enableServiceLinks"] is False
    assert f"\nUSER {pod(overlay)['securityContext']['runAsUser']}:" in DOCKERFILE
    assert "/tmp" in [mount["mountPath"] for mount in container(overlay)["volumeMounts"]]
    target = "cuda" if "nvidia.com/gpu" in container(overlay)["resources"]["limits"] else "cpu"
    assert target in container(overlay)["image"].rpartition(":")[2]
    assert re.search(rf"^FROM \S+ AS {target}$", DOCKERFILE, re.MULTILINE)


def test_the_hub_component_gives_the_images_cache_a_claim_that_the_pod_can_write_to():
    [mount] = [x for x in container("from-hub")["volumeMounts"] if x["mountPath"] == CACHE]
    [volume] = [x for x in pod("from-hub")["volumes"] if x["name"] == mount["name"]]
    claim = manifests("from-hub")["PersistentVolumeClaim"]["metadata"]["name"]
    assert volume["persistentVolumeClaim"] == {"claimName": claim} and not mount.get("readOnly")
    security = pod("from-hub")["securityContext"]
    assert security["fsGroup"] == security["runAsGroup"]


@each_overlay
def test_only_the_hub_component_lets_a_pod_call_out(overlay):
    policy = manifests(overlay)["NetworkPolicy"]["spec"]
    assert "Egress" in policy["policyTypes"]
    ports = {item["port"] for rule in policy.get("egress", []) for item in rule["ports"]}
    assert ports == ({53, 443} if overlay == "from-hub" else set())
