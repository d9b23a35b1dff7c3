import os
import subprocess
import sys

import numpy as np
import pytest
from fastapi.testclient import TestClient
from huggingface_hub import constants

from ndserve import ModelError, create_app, load
from tests.loading.mock_hub import running_hub
from tests.loading.saved_folders import (
    read_scale,
    write_hub_folder,
    write_scaler,
    write_texts,
    write_weights,
)
from tests.support.checks import close
from tests.support.encoders import write_encoder
from tests.support.full_disk import limit_files
from tests.support.graphs import write_look_up
from tests.support.server import CAPPED, COMMAND, serving

QUANTIZED = "onnx/model_quantized.onnx"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It has acme/net. The client reads its variables on import, so its constants are set too."""
    with running_hub() as hub:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        home, template = tmp_path / "home", "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": home,
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, str(value))
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + template,
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        hub.publish("acme/net", write_hub_folder(tmp_path / "net"))
        yield hub


def test_only_the_needed_files_are_downloaded_and_only_once(hub):
    for _ in range(2):
        model = load("hf://acme/net")
        assert (model.metadata["name"], read_scale(model)) == ("net", 1)
    assert hub.downloads == ["config.json", "onnx/model.onnx"]


def test_a_text_model_brings_its_tokenizer_and_its_pooling(hub, tmp_path):
    encoder = write_encoder(tmp_path / "encoder", pooling="max")
    hub.publish("acme/encoder", encoder.folder)
    close(load("hf://acme/encoder").embed("the old house")[0], encoder.embed("the old house"))


def test_the_client_reports_nothing(hub):
    load("hf://acme/net")
    assert all("acme/net" in path for path in hub.requests)
    assert not any("agent/" in agent or "torch/" in agent for agent in hub.agents)
    assert constants.HF_HUB_DISABLE_TELEMETRY


def test_file_chooses_what_is_downloaded(hub, tmp_path):
    assert read_scale(load("hf://acme/net", settings={"file": QUANTIZED})) == 2
    texts = {"model.toml": f'file = "{QUANTIZED}"', "labels.txt": "a\nb"}
    hub.publish("acme/net", write_texts(tmp_path / "net", texts))
    model = load("hf://acme/net")
    assert (read_scale(model), model.metadata["labels"]) == (2, ["a", "b"])
    assert hub.downloads == ["config.json", QUANTIZED, "model.toml", "labels.txt"]


def test_external_data_is_downloaded(hub, tmp_path):
    write_look_up(tmp_path / "split/onnx")
    hub.publish("acme/split", tmp_path / "split")
    assert load("hf://acme/split").predict(np.array([7]))["y"].tolist() == [7.5]


def test_a_revision_is_a_branch_or_a_commit(hub, tmp_path):
    write_scaler(tmp_path / "net/model.onnx", 5)
    commit = hub.publish("acme/net", tmp_path / "net", "refs/pr/1")
    scales = [read_scale(load(f"hf://acme/net{end}")) for end in ("@refs/pr/1", f"@{commit}", "")]
    assert scales == [5, 5, 1]


def test_a_snapshot_in_the_cache_is_a_model_folder(hub, tmp_path):
    load("hf://acme/net")
    [snapshot] = tmp_path.glob("home/hub/*/snapshots/*")
    assert (snapshot / "onnx/model.onnx").is_symlink()
    assert [load(path).metadata["name"] for path in (snapshot, snapshot / "onnx")] == ["net", "net"]


def test_the_cache_serves_when_the_hub_is_away(hub, caplog):
    load("hf://acme/net")
    hub.shutdown()
    hub.server_close()
    assert read_scale(load("hf://acme/net")) == 1
    assert "The cached copy is used" in caplog.text
    with pytest.raises(ModelError, match=r"cannot download hf://acme/net.*no complete copy"):
        load("hf://acme/net", settings={"file": QUANTIZED})


def test_offline_mode_uses_only_the_cache(hub, monkeypatch):
    load("hf://acme/net")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_scale(load("hf://acme/net")) == 1
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE is set"):
        load("hf://acme/other")
    assert not hub.requests


def test_a_failed_update_leaves_the_older_copy_in_use(hub, tmp_path):
    load("hf://acme/net")
    write_scaler(tmp_path / "net/onnx/model.onnx", 5)
    hub.publish("acme/net", tmp_path / "net")
    hub.broken = "model.onnx"
    assert read_scale(load("hf://acme/net")) == 1
    hub.broken = None
    assert read_scale(load("hf://acme/net")) == 5


def test_a_full_cache_is_named_and_keeps_the_older_copy(hub, tmp_path, caplog):
    problem = f"cannot download hf://acme/net into {tmp_path}/home/hub: File too large"
    with pytest.raises(ModelError, match=problem), limit_files(20):
        load("hf://acme/net")
    assert read_scale(load("hf://acme/net")) == 1
    write_scaler(tmp_path / "net/onnx/model.onnx", 5)
    hub.publish("acme/net", tmp_path / "net")
    with limit_files(20):
        older = load("hf://acme/net")
    assert read_scale(older) == 1 and problem in caplog.text
    assert read_scale(load("hf://acme/net")) == 5


def test_a_graph_whose_weights_did_not_fit_is_no_complete_copy(hub, tmp_path):
    write_look_up(tmp_path / "split/onnx")
    name = f"hf://acme/split@{hub.publish('acme/split', tmp_path / 'split')}"
    room = (tmp_path / "split/onnx/model.onnx").stat().st_size
    with pytest.raises(ModelError, match=r"too large.*no complete copy"), limit_files(room):
        load(name)
    assert load(name).predict(np.array([7]))["y"].tolist() == [7.5]


def test_a_gated_repository_needs_the_token(hub, monkeypatch):
    hub.token = "secret"
    with pytest.raises(ModelError, match=r"is gated.*HF_TOKEN"):
        load("hf://acme/net")
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert read_scale(load("hf://acme/net")) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme/missing", "hf://acme/missing does not exist"),
        ("acme/net@v9", "has no revision 'v9'"),
        ("acme/weights", "(?s)another environment.*\noptimum-cli .* acme/weights weights\n"),
        ("acme/ranker", "ranker --task text-classification --library-name transformers ranker\n"),
        ("acme/embedder", "\nhf download acme/embedder --local-dir embedder\n.* embedder/onnx\n"),
        ("acme/variant", f'\nfile = "{QUANTIZED}"$'),
    ],
)
def test_a_repository_that_cannot_serve_says_why(hub, tmp_path, name, message):
    hub.publish("acme/weights", write_weights(tmp_path / "other"))
    (tmp_path / "other/modules.json").write_text("[]")
    hub.publish("acme/embedder", tmp_path / "other")
    config = '{"architectures": ["BertForSequenceClassification"]}'
    (tmp_path / "other/config.json").write_text(config)
    hub.publish("acme/ranker", tmp_path / "other")
    write_scaler(tmp_path / "other" / QUANTIZED)
    hub.publish("acme/variant", tmp_path / "other")
    with pytest.raises(ModelError, match=message):
        load(f"hf://{name}")
    assert not hub.downloads


@pytest.mark.parametrize(
    "name", ["", "net", "a/b/c", "a/b@", "../b", "a/b@../c", "a/b c", "a--b/c"]
)
def test_a_malformed_name_is_refused_before_any_request(hub, name):
    with pytest.raises(ModelError, match="expected hf://OWNER/NAME"):
        load(f"hf://{name}")
    assert not hub.requests


@pytest.mark.parametrize(
    "line",
    ["inspect {}", "run {} x.npy", "export {} -o out.onnx", "explain {} x.npy -o out.npz"],
)
def test_each_command_takes_a_name(hub, ndserve, line):
    code, text = ndserve(line.format("hf://acme/net"), "--set", f"file={QUANTIZED}")
    assert (code, hub.downloads) == (0, ["config.json", QUANTIZED]), text


def test_no_route_reaches_the_hub(hub):
    app = create_app("hf://acme/net", settings={"file": QUANTIZED}, admin_keys=["key"])
    hub.requests.clear()
    with TestClient(app, headers={"authorization": "Bearer key"}) as client:
        assert client.post("/v2/repository/models/net/load").status_code == 200
        for name in ("other", "hf:", "hf:%2F%2Facme%2Fnet"):
            assert client.post(f"/v2/repository/models/{name}/load").status_code in (400, 404)
        answer = client.post("/models/net/predict", json={"inputs": [[1, 1]]}).json()
    assert answer["outputs"]["y"]["data"] == [[2, 2]]
    assert not hub.requests


def test_workers_share_one_download(hub):
    arguments = "hf://acme/net", "--workers", 2, "--set", f"file={QUANTIZED}"
    with serving(*arguments, prefix=CAPPED) as server:
        assert server.predict("net", {"x": np.float32([[1, 1]])})["y"].tolist() == [[2, 2]]
        assert hub.url not in server.logged
    assert hub.downloads == ["config.json", QUANTIZED]
    assert sum("/tree/" in path for path in hub.requests) <= 1
    assert sum("/revision/" in path for path in hub.requests) <= 2


def test_a_supervisor_reports_a_failed_download(hub):
    command = [*COMMAND, "serve", "hf://acme/missing", "--port", "0", "--workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith("ndserve: error: hf://acme/missing does not exist")


def test_a_local_model_does_not_import_the_client(tmp_path):
    script = (
        "import ndserve, sys; ndserve.load(sys.argv[1]); print('huggingface_hub' in sys.modules)"
    )
    command = [sys.executable, "-c", script, write_hub_folder(tmp_path)]
    assert subprocess.check_output(command, text=True, timeout=60) == "False\n"


@pytest.mark.skipif(
    not os.environ.get("NDSERVE_TEST_HUB"),
    reason="it downloads 23 MB from huggingface.co: set NDSERVE_TEST_HUB=1",
)
def test_the_real_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    model = load("hf://Xenova/all-MiniLM-L6-v2", settings={"file": QUANTIZED})
    ids = np.array([[101, 7592, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    assert model.predict(inputs)["last_hidden_state"].shape == (1, 3, 384)
    assert [path.name for path in tmp_path.rglob("*.onnx")] == ["model_quantized.onnx"]
    with pytest.raises(ModelError, match="optimum-cli export onnx --model microsoft/resnet-50"):
        load("hf://microsoft/resnet-50")
