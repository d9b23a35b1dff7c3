"""tritonclient over HTTP and gRPC. test_stock_clients.py runs this."""

import os
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf.json_format import ParseDict
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.stock_clients.common import (
    DTYPES,
    KEY,
    QUERY,
    TEXTS,
    assert_classified,
    assert_close,
    each_table,
    either_shape,
    extremes,
    load_expected,
    shape_columns,
)
from tests.support.paths import MODELS

ROW = np.array([[1, 2]], "float32")


class Caller:
    def __init__(self, way):
        self.way, self.is_grpc = way, way.startswith("grpc")
        self.module = tritonclient.grpc if self.is_grpc else tritonclient.http
        address = os.environ["GRPC_ADDRESS" if self.is_grpc else "HTTP_ADDRESS"]
        self.client = self.module.InferenceServerClient(address)
        self.form = {} if self.is_grpc else {"binary_data": way != "json"}

    def __getattr__(self, method):
        extra = {"as_json": True} if self.is_grpc and "metadata" in method else {}
        return partial(getattr(self.client, method), headers={"x-api-key": KEY}, **extra)

    def ask(self, model, arrays, outputs=(), class_count=0, **options):
        inputs = []
        for name, array in arrays.items():
            tensor = self.module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            inputs.append(tensor.set_data_from_numpy(array, **self.form))
        wanted = [
            self.module.InferRequestedOutput(name, class_count=class_count, **self.form)
            for name in outputs
        ]
        if self.way == "grpc-gzip":
            options["compression_algorithm"] = "gzip"
        elif self.way in ("gzip", "deflate"):
            options["request_compression_algorithm"] = self.way
            options["response_compression_algorithm"] = self.way
        return self.infer(model, inputs, outputs=wanted or None, **options)


@pytest.fixture(scope="module", params=["json", "binary", "gzip", "deflate", "grpc", "grpc-gzip"])
def caller(request):
    return Caller(request.param)


def test_health_and_metadata(caller):
    assert caller.client.is_server_live() and caller.client.is_server_ready()
    assert caller.is_model_ready("affine") and caller.is_model_ready("affine", "1")
    assert not caller.is_model_ready("affine", "3") and not caller.is_model_ready("none")
    assert caller.get_server_metadata()["name"] == "ndserve"
    metadata = caller.get_model_metadata("affine")
    assert metadata["versions"] == ["1", "2"]
    [x] = metadata["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("input", "FP32", [-1, 2])


@pytest.mark.parametrize("datatype", DTYPES)
def test_every_datatype_with_several_inputs_and_outputs(caller, datatype):
    a, b = extremes(datatype)
    for outputs in (), ("d", "c"):
        result = caller.ask(f"swap-{datatype}", {"b": b, "a": a}, outputs)
        for got, want in (result.as_numpy("c"), b), (result.as_numpy("d"), a):
            np.testing.assert_array_equal(got, want, strict=True)
    assert caller.ask(f"swap-{datatype}", {"a": a, "b": b}, ["d"]).as_numpy("c") is None


@pytest.mark.parametrize("way", ["binary", "grpc"])
def test_bfloat16_and_pictures_as_bytes(way):
    result = Caller(way).ask("affine", {"input": ROW.astype(ml_dtypes.bfloat16)})
    assert result.as_numpy("output").tolist() == [[12, 24]]
    pictures = np.array([(MODELS / "digits/sample.png").read_bytes()] * 2, object)
    result = Caller(way).ask("digits", {"input": pictures})
    assert result.as_numpy("output").argmax(axis=1).tolist() == [3, 3]


@either_shape
def test_texts_as_bytes(caller, shape):
    texts = np.array([text.encode() for text in TEXTS], object).reshape(shape)
    result = caller.ask("embedder", {"text": texts}, ["embeddings"])
    assert_close(result.as_numpy("embeddings"), load_expected()["vectors"])


def test_pairs_as_bytes(caller):
    pairs = np.array([[QUERY, text] for text in TEXTS], object)
    result = caller.ask("reranker", {"text": pairs})
    assert_close(result.as_numpy("logits"), load_expected()["logits"])


@pytest.mark.parametrize("way", ["binary", "grpc"])
def test_bytes_that_are_no_text_are_refused_by_row(way):
    with pytest.raises(InferenceServerException, match=r"\b1\b.*UTF-8"):
        Caller(way).ask("embedder", {"text": np.array([b"hello", b"caf\xe9"], object)})


@each_table
@either_shape
def test_a_tensor_for_each_column_gives_labels_as_strings(caller, model, shape):
    names = "output_label", "output_probability"
    for outputs in (), names:
        result = caller.ask(model, shape_columns(model, shape), outputs)
        assert_classified(model, *map(result.as_numpy, names))


def test_strings_are_described_as_bytes(caller):
    metadata = caller.get_model_metadata("pipeline")
    assert [x["datatype"] for x in metadata["inputs"]] == ["FP32", "BYTES", "FP32", "INT64"]
    assert [x["datatype"] for x in metadata["outputs"]] == ["BYTES", "FP32"]


def test_classification_gives_a_table_models_own_labels(caller):
    name = "output_probability"
    best = caller.ask("pipeline", shape_columns("pipeline", -1), [name], 1).as_numpy(name)
    texts = [x.decode() if isinstance(x, bytes) else x for x in best.ravel()]
    assert [x.split(":")[2] for x in texts] == load_expected()["pipeline_labels"].tolist()


@either_shape
def test_a_column_that_is_missing_or_short_is_refused_by_name(caller, shape):
    columns = shape_columns("pipeline", shape)
    with pytest.raises(InferenceServerException, match="plan"):
        caller.ask("pipeline", columns | {"plan": columns["plan"][:2]})
    columns["vists"] = columns.pop("visits")
    with pytest.raises(InferenceServerException, match=r"visits.*vists"):
        caller.ask("pipeline", columns)


def test_the_numbers_are_those_of_our_own_routes(caller):
    saved = np.load(os.environ["DIGITS"])
    result = caller.ask("digits", {"input": saved["x"]}, ["output"])
    np.testing.assert_array_equal(result.as_numpy("output"), saved["want"])


def test_versions_ids_and_classification(caller):
    result = caller.ask("affine", {"input": ROW}, model_version="1", request_id="mine")
    assert result.as_numpy("output").tolist() == [[11, 22]]
    answer = result.get_response(as_json=True) if caller.is_grpc else result.get_response()
    assert (answer["id"], answer["model_version"]) == ("mine", "1")
    rows = np.array([[1, 2], [30.25, 0]], "float32")
    classes = caller.ask("affine", {"input": rows}, ["output"], 2).as_numpy("output")
    assert classes.astype(str).tolist() == [
        ["24.0:1:right", "12.0:0:left"],
        ["70.5:0:left", "20.0:1:right"],
    ]


def test_masks_and_state(caller):
    x = np.array([[[1, 2, 3]]], "float32")
    masked = caller.ask("summing", {"input": x, "input_mask": np.array([[True, True, False]])})
    assert masked.as_numpy("output").tolist() == [[[1, 3, 0]]]
    first = caller.ask("summing", {"input": x}, ["output"], parameters={"state": True})
    state = {name: first.as_numpy(name) for name in ("state/sum/h", "state/version")}
    assert caller.ask("summing", {"input": x} | state).as_numpy("output").tolist() == [[[7, 9, 12]]]
    with pytest.raises(InferenceServerException, match="from version '9'"):
        caller.ask("summing", {"input": x} | state | {"state/version": np.array([b"9"], object)})


@pytest.mark.parametrize(
    ("model", "arrays", "options", "says"),
    [
        ("afine", {"input": ROW}, {}, "did you mean 'affine'"),
        ("affine", {"input": ROW}, {"model_version": "3"}, "unknown version"),
        ("affine", {"x": ROW}, {}, "unknown input 'x'"),
        ("affine", {"input": ROW.T}, {}, r"\[2, 1\]; expected \[-1, 2\]"),
        ("affine", {"input": ROW}, {"outputs": ["y"]}, "unknown output 'y'"),
        ("summing", {"input": ROW[None]}, {"sequence_id": 5}, "sequence_id is not supported"),
    ],
)
def test_an_error_arrives_with_its_message(caller, model, arrays, options, says):
    with pytest.raises(InferenceServerException, match=says):
        caller.ask(model, arrays, **options)


def test_a_key_is_needed(caller):
    with pytest.raises(InferenceServerException, match="needs an API key"):
        caller.client.get_model_metadata("affine")


def test_the_extensions_over_http():
    caller = Caller("binary")
    config = caller.get_model_config("digits")
    assert config["max_batch_size"] > 0 and config["output"][0]["dims"] == [10]
    caller.unload_model("affine")
    assert not caller.is_model_ready("affine")
    caller.load_model("affine")
    assert {"READY"} == {row["state"] for row in caller.get_model_repository_index()}
    caller.ask("affine", {"input": ROW})
    counts = caller.get_inference_statistics("affine")["model_stats"]
    assert [(x["version"], x["inference_count"]) for x in counts] == [("1", 0), ("2", 1)]


def test_grpc_describes_what_http_does():
    """Triton's own messages read both answers, which checks the numbers of our fields."""
    grpc, http = Caller("grpc"), Caller("binary")

    def assert_same(message, fields):
        assert message == ParseDict(fields, type(message)())

    extensions = set(http.get_server_metadata()["extensions"]) - {"binary_tensor_data"}
    assert set(grpc.get_server_metadata()["extensions"]) == extensions
    rows = http.get_model_repository_index()
    assert_same(grpc.get_model_repository_index(), {"models": rows})
    for model in ((row["name"], row["version"]) for row in rows):
        assert_same(grpc.get_model_config(*model).config, http.get_model_config(*model))
    grpc.ask("affine", {"input": ROW.repeat(3, axis=0)})
    for model in (), ("affine",), ("affine", "2"):
        assert_same(grpc.get_inference_statistics(*model), http.get_inference_statistics(*model))


def test_the_repository_over_grpc():
    caller = Caller("grpc")
    caller.unload_model("affine", unload_dependents=True)
    rows = [row for row in caller.get_model_repository_index().models if row.name == "affine"]
    assert {(row.state, row.reason) for row in rows} == {("UNAVAILABLE", "unloaded")}
    with pytest.raises(InferenceServerException, match=r"'config', 'file:1/m'.*cannot be uploaded"):
        caller.load_model("affine", config="{}", files={"file:1/m": b"\xff"})
    with pytest.raises(InferenceServerException, match=r"PERMISSION_DENIED.*admin key"):
        caller.client.load_model("affine", headers={"x-api-key": "another-key"})
    caller.load_model("affine")
    assert caller.is_model_ready("affine")
