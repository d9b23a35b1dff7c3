import ssl

import pytest
import trustme

from ndserve import layers
from tests.support.graphs import random_stack, recurrent_network, write_onnx
from tests.support.paths import MODELS
from tests.support.server import serving
from tests.support.zips import write_affine


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    for version in 1, 2:
        write_affine(folder / f"affine/{version}/model.zip", version)
    random_stack([layers.EmbeddingSequence(5, 2)], (40,)).export(folder / "tokens.onnx")
    recurrent_network().export(folder / "sequence.onnx")
    graphs = {
        "pair <b>&é": """g (float16[N, 3] x, int64[N, 2] places, bool[N, 2] keep, double scale)
            => (float16[N, 2] y) {
                picked = GatherElements<axis = 1>(x, places)
                factor = Cast<to = 10>(scale)
                y = Where(keep, picked, factor)
            }""",
        "wide": "g (float[N, 70000] x) => (float y) {y = ReduceSum<keepdims = 0>(x)}",
        "sevens": """g (float[N, M] x) => (float[K, 77] y) {
                shape = Constant<value = int64[2] {-1, 77}>()
                y = Reshape(x, shape)
            }""",
    }
    for name, graph in graphs.items():
        write_onnx(folder / f"{name}.onnx", graph)
    return folder


@pytest.fixture(scope="package")
def server(folder):
    with serving(folder, MODELS / "digits", MODELS / "shapes", "--load-test") as server:
        yield server
        assert "Traceback" not in server.logged


@pytest.fixture(scope="package")
def guarded(folder, tmp_path_factory):
    """Two workers, with TLS and keys. `authority` is the file that vouches for them."""
    files = tmp_path_factory.mktemp("tls")
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.cert_pem.write_to_path(files / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        files / "own.pem"
    )
    flags = "--tls-cert", files / "own.pem", "--workers", 2
    env = {
        "NDSERVE_API_KEY": "callers-secret",
        "NDSERVE_ADMIN_KEY": "admins-secret",
        "NDSERVE_LOAD_TEST": "true",
    }
    client = {"verify": context, "headers": {"x-api-key": "admins-secret"}}
    with serving(folder / "affine", *flags, env=env, **client) as server:
        server.authority, server.context = files / "ca.pem", context
        yield server
