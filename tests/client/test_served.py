"""The clients against a real server, with TLS and a key."""

import asyncio
import doctest
import inspect
import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trustme

import ndserve
from tests.support.boxes import iou
from tests.support.encoders import write_encoder
from tests.support.graphs import recurrent_network, write_onnx
from tests.support.manual import blocks
from tests.support.paths import MODELS, ROOT
from tests.support.server import serving
from tests.support.zips import write_affine

ODD_NAME = "größe 100% #1?"
PICTURE = (MODELS / "shapes/sample.png").read_bytes()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    models, keys = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("keys")
    for version in (1, 2):
        (models / f"affine/{version}").mkdir(parents=True)
        write_affine(models / f"affine/{version}/model.zip", scale=version)
    (models / "affine/labels.txt").write_text("cat\ndog")
    write_affine(models / f"{ODD_NAME}.zip")
    recurrent_network().export(models / "rnn.onnx")
    write_onnx(
        models / "pair.onnx",
        "g (float[N,2] x) => (float[N,2] a, float[N,2] b) { a = Relu(x) b = Neg(x) }",
    )
    authority = trustme.CA()
    authority.cert_pem.write_to_path(keys / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(keys / "own.pem")
    flags = "--api-key", "secret", "--tls-cert", keys / "own.pem", "--tls-key", keys / "own.pem"
    trust = ssl.create_default_context(cafile=keys / "ca.pem")
    with serving(models, MODELS, *flags, verify=trust, headers={"x-api-key": "secret"}) as server:
        yield str(server.base_url), keys / "ca.pem"


@pytest.fixture
def client(connect, served):
    return connect(served[0], api_key="secret\n", verify=served[1])


def test_any_real_array_goes_in_and_a_writable_one_comes_out(client):
    x = np.array([[1, 2], [3, 4]])
    for given in (x.tolist(), x.astype(">f8"), np.asfortranarray(x, "f2"), {"input": x}):
        [(name, y)] = client.predict("affine", given).items()
        assert (name, y.dtype, y.tolist()) == ("output", "float32", [[12, 24], [16, 28]])
        assert y.flags.writeable
    assert client.predict("affine", x, version=1)["output"].tolist() == [[11, 22], [13, 24]]
    assert client.predict(ODD_NAME, x[:1])["output"].tolist() == [[12, 24]]


def test_masks_layers_and_state(client):
    x = np.random.default_rng(0).normal(size=(1, 3, 4))
    masked = client.predict("rnn", {"input": x, "input_mask": [[1, 1, 1, 0]]}, outputs="memory")
    assert masked["memory"].any(axis=1).tolist() == [[True, True, True, False]]
    assert masked.state is None
    head = client.predict("rnn", x[..., :3], state={})
    tail = client.predict("rnn", x[..., 3:], state=head.state)
    whole = client.predict("rnn", x)
    np.testing.assert_allclose(tail["output"], whole["output"][..., 3:], atol=1e-6)
    with pytest.raises(ndserve.StateConflict):
        client.predict("rnn", x, state=head.state | {"version": "7"})


def test_detect_finds_what_was_drawn(client):
    [found] = client.detect("shapes", PICTURE)
    drawn = {x["label"]: x["box"] for x in json.loads((MODELS / "shapes/sample.json").read_text())}
    assert sorted(box.label for box in found) == sorted(drawn)
    assert all(type(x) is ndserve.Detection and iou(x.box, drawn[x.label]) > 0.85 for x in found)
    assert client.detect("shapes", PICTURE, threshold=1) == [[]]
    assert client.predict("shapes", PICTURE, outputs=["output"])["output"].shape == (1, 16, 6, 6)


def test_classify_ranks_each_row(client):
    cat, dog = ndserve.Classification("cat", 0, 30), ndserve.Classification("dog", 1, 22)
    assert client.classify("affine", [[10, 1]]) == [[cat, dog]]
    assert client.classify("affine", [[10, 1], [0, 1]], top=1) == [[cat], [dog]]
    assert client.classify("pair", [[1, 2]], top=1, output="b")[0][0].score == -1
    with pytest.raises(ndserve.InputError, match="'a', 'b'; pass one as output="):
        client.classify("pair", [[1, 2]], top=1)


def test_models_metadata_and_readiness(client):
    assert client.ready() is True
    assert {model["name"]: model["state"] for model in client.models()}[ODD_NAME] == "ready"
    assert [client.metadata("affine", version=v)["version"] for v in (None, "1")] == ["2", "1"]


@pytest.mark.parametrize(
    ("name", "inputs", "options", "error", "message"),
    [
        ("affine", [[1, 2, 3]], {}, ndserve.InputError, r"expected \[-1, 2\]"),
        ("affine", np.zeros((0, 2)), {}, ndserve.InputError, "no size of zero"),
        ("affine", [[1], [2, 3]], {}, ndserve.InputError, "ragged"),
        ("shapes", "photo.jpg", {}, ndserve.InputError, "the picture's own bytes"),
        ("shapes", b"text", {}, ndserve.InputError, "JPEG"),
        ("affine", np.zeros((70_000, 2)), {}, ndserve.TooLarge, "max-rows"),
        ("afine", [[1, 2]], {}, ndserve.NotFound, "afine"),
        ("..", [[1, 2]], {}, ndserve.NotFound, "no model can be named"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_mistake_is_typed_and_explained(client, name, inputs, options, error, message):
    with pytest.raises(error, match=message):
        client.predict(name, inputs, **options)


def test_the_key_and_the_certificate_are_checked(connect, served):
    with pytest.raises(ndserve.Unauthorized):
        connect(served[0], api_key="wrong", verify=False).models()
    with pytest.raises(ndserve.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        connect(served[0], api_key="secret").models()


def test_the_manual_runs_with_no_runtime_or_web_framework(served):
    script = "\n".join(blocks("python.md", "python", "The Python client"))
    script = script.replace('"http://127.0.0.1:8080"', f'"{served[0]}", api_key="secret"')
    script += "\nimport sys; print({'onnxruntime', 'onnx', 'fastapi'} & set(sys.modules))"
    env = os.environ | {"SSL_CERT_FILE": str(served[1]), "no_proxy": "127.0.0.1"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=env, text=True)
    assert "triangle" in printed
    assert printed.endswith("set()\n")


def test_the_examples_in_the_docstrings_run(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    methods = [method for name, method in vars(ndserve.Client).items() if name[0] != "_"]
    write_encoder(tmp_path / "encoder")
    write_encoder(tmp_path / "reranker", "rerank")
    with serving(MODELS, tmp_path) as server:
        url = str(server.base_url)
        for owner in (ndserve.Client, ndserve.AsyncClient, *methods):
            text = owner.__doc__.replace("http://127.0.0.1:8080", url)
            with ndserve.Client(url) as client:
                names = {"asyncio": asyncio, "client": client, "ndserve": ndserve, "np": np}
                test = doctest.DocTestParser().get_doctest(text, names | {"Path": Path}, "", "", 0)
                failed, tried = doctest.DocTestRunner(verbose=False).run(test)
            assert tried and not failed, owner


def test_the_twins_have_the_same_methods():
    def methods(twin):
        names = {name for name in dir(twin) if name[0] != "_"} - {"close", "aclose"}
        return {name: inspect.signature(getattr(twin, name)) for name in names}

    assert methods(ndserve.Client) == methods(ndserve.AsyncClient)
