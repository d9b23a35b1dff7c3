"""A plug-in's steps, through every way of running a model. The network gives 2 * x + [10, 20]."""

import importlib
import io
import json
import subprocess
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import ndserve
from ndserve import InputError, ModelError, NdserveError, Network, Step, layers
from ndserve.loading.plugins import import_plugins
from tests.support.graphs import write_onnx
from tests.support.manual import blocks
from tests.support.paths import MODELS
from tests.support.server import COMMAND, pack, serving
from tests.support.zips import write_affine

MORE = """
import sys
import time


class Clip(Step, name="clip"):
    low: float = 0.0
    high: float = 1.0

    def apply(self, value):
        return np.clip(value, self.low, self.high)


class Fussy(Step, name="fussy"):
    def apply(self, value):
        if value.flat[0] == 1:
            raise InputError("one is not allowed")
        if value.flat[0] == 2:
            raise OSError("/a/secret/path")
        if value.flat[0] == 3:
            sys.exit()
        if value.flat[0] == 4:
            return "text"
        if value.flat[0] == 5:
            time.sleep(2)
        value += 0
        return value


class Centre(Step, name="centre"):
    def apply(self, value):
        value -= value.mean(axis=0)
        return value


class Pair(Step, name="pair"):
    independent_rows = True

    def apply(self, value):
        return value.reshape(-1, 2, 2).sum(axis=2)


class Halves(Step, name="halves"):
    def apply(self, value):
        return {"a": value[:, :1], "b": value[:, 1:]}


class Scaled(Step):
    name = "scaled"
    by: float = 1.0

    def __init__(self, by):
        self.factor = 100 * by

    def apply(self, value):
        return value * self.factor


class Count(Step, name="count"):
    takes = "file"

    def apply(self, value):
        return [len(value), 0]


class Ratio(Step, name="ratio"):
    takes = "arrays"

    def apply(self, value):
        return value["sum"] / value["product"]
"""
SETTINGS = {
    "clipped": """
        inputs.input.steps = [{name = "clip", high = 5}]
        outputs.output.steps = [{name = "clip", high = 25}]
    """,
    "before": 'inputs.input.steps = ["fussy"]',
    # The network gives 1 to 5 for the inputs -4.5 to -2.5.
    "after": 'outputs.output.steps = ["fussy"]',
    "centred": 'max_batch_size = 2\ninputs.input.steps = ["centre"]',
    "paired": 'max_batch_size = 2\ninputs.input.steps = ["pair"]',
    "counted": 'inputs.input.steps = ["count"]',
    "sound": 'inputs.input.steps = ["wav", "clip"]',
}


def wav(*samples):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.array(samples, "<i2").tobytes())
    return file.getvalue()


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "steps_of_the_manual.py"
    path.write_text("\n".join([*blocks("python.md", "python file=.*", "Processing steps"), MORE]))
    import_plugins([str(path)])
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory, plugin):
    folder = tmp_path_factory.mktemp("steps")
    for name, text in SETTINGS.items():
        write_affine(folder / name / "model.zip").with_name("model.toml").write_text(text)
    (folder / "sound/sample_input.wav").write_bytes(wav(16384, -5))
    np.save(folder / "sound/sample_output.npy", [[11, 20]])
    return folder


@pytest.fixture(scope="module")
def server(models, plugin):
    with serving(models, "--plugin", plugin) as server:
        yield server


def run(plugin, model, *arguments):
    command = [*COMMAND, "run", model, *arguments, "--plugin", plugin]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_way_of_running_applies_the_steps(server, models, plugin, tmp_path):
    x, want = np.float32([[-3, 1], [9, 9]]), [[10, 22], [20, 25]]
    assert ndserve.load(models / "clipped").predict(x)["output"].tolist() == want
    # A model without steps would be on the fast path, and parsed no more, after a few of these.
    for _ in range(20):
        assert server.predict("clipped", {"input": x})["output"].tolist() == want
    tensor = {"name": "input", "datatype": "FP32", "shape": [2, 2], "data": x.tolist()}
    answer = server.post("/v2/models/clipped/infer", json={"inputs": [tensor]}).json()
    assert answer["outputs"][0]["data"] == np.ravel(want).tolist()
    np.save(tmp_path / "x.npy", x)
    run(plugin, models / "clipped", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    assert np.load(tmp_path / "y.npz")["output"].tolist() == want
    assert server.get("/models/clipped").json()["inputs"][0]["steps"] == ["clip"]


@pytest.mark.parametrize(("model", "first"), [("before", float), ("after", lambda n: n / 2 - 5)])
def test_a_failure_is_that_requests_alone(server, model, first):
    def ask(n):
        return server.post(f"/models/{model}/predict", json={"inputs": [[first(n), 0]]})

    kinds = [1, 2, 3, 4, 6, 7, 8, 9] * 12
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, kinds))
    for n, answer in zip(kinds, answers, strict=True):
        if n == 1:
            assert (answer.status_code, answer.json()) == (400, {"error": "one is not allowed"})
        elif n <= 4:
            assert answer.status_code == 500
            assert "'fussy' failed" in answer.text and "secret" not in answer.text
        else:
            assert answer.json()["outputs"]["output"]["data"] == [[2 * first(n) + 10, 20]]
    assert "/a/secret/path" in server.logged


def test_a_slow_step_does_not_hold_up_the_deadline(server):
    answer = server.post("/models/before/predict?timeout=0.1", json={"inputs": [[5, 0]]})
    assert answer.status_code == 504


def test_python_gets_the_cause_of_a_failure(models):
    with pytest.raises(NdserveError, match="'fussy' failed: OSError: /a/secret") as raised:
        ndserve.load(models / "before").predict([[2, 0]])
    assert isinstance(raised.value.__cause__, OSError)


def test_a_step_sees_one_request_and_may_change_its_array(server, models):
    def ask(n):
        return server.predict("centred", {"input": np.float32([[n, 0], [n + 2, 0]])})["output"]

    with ThreadPoolExecutor(8) as pool:
        assert all(y.tolist() == [[8, 20], [12, 20]] for y in pool.map(ask, range(64)))
    x = np.float32([[1, 0], [3, 0]])
    ndserve.load(models / "centred").predict(x)
    assert x.tolist() == [[1, 0], [3, 0]]


@pytest.mark.parametrize("model", ["centred", "paired"])
def test_run_gives_the_same_rows_as_one_request(models, plugin, tmp_path, model):
    x = np.random.default_rng(0).integers(-9, 9, (8, 4 if model == "paired" else 2)).astype(float)
    given = x[:, ::2] + x[:, 1::2] if model == "paired" else x - x.mean(axis=0)
    np.save(tmp_path / "x.npy", x)
    np.savetxt(tmp_path / "x.csv", x, delimiter=",")
    for name in "x.npy", "x.csv":
        run(plugin, models / model, tmp_path / name, "-o", tmp_path / "y.npz")
        assert np.array_equal(np.load(tmp_path / "y.npz")["output"], 2 * given + [10, 20])


def test_a_step_reads_files(server, models, plugin, tmp_path):
    files, want = [wav(16384, -5), wav(0, 8192)], [[11, 20], [10, 20.5]]
    assert ndserve.load(models / "sound").predict(files[0])["output"].tolist() == want[:1]
    lone = server.post("/models/sound/predict", content=files[0])
    assert lone.json()["outputs"]["output"]["data"] == want[:1]
    form = server.post("/models/sound/predict", files=[("f", ("f", data)) for data in files])
    assert form.json()["outputs"]["output"]["data"] == want
    for number, data in enumerate(files):
        (tmp_path / f"{number}.wav").write_bytes(data)
    lines = run(plugin, models / "sound", tmp_path).splitlines()[1:]
    assert [[*map(float, line.split(",")[1:])] for line in lines] == want
    # An array skips the step that reads files, and passes the next.
    assert server.predict("sound", {"input": [[7, 0]]})["output"].tolist() == [[12, 20]]


@pytest.mark.parametrize(
    ("second", "message"), [(b"noise", "file 2 of 2: expected a WAV"), (wav(1), "shape [1, 1]")]
)
def test_a_wrong_file_is_named(server, second, message):
    files = [("f", ("f", data)) for data in (wav(1, 2), second)]
    answer = server.post("/models/sound/predict", files=files)
    assert answer.status_code == 400 and message in answer.text


def test_steps_may_fill_several_inputs_and_read_several_outputs(plugin, tmp_path):
    text = """g (float[N, 1] a, float[N, 1] b) => (float[N, 1] sum, float[N, 1] product)
        { sum = Add(a, b) product = Mul(a, b) }"""
    settings = {"inputs": {"a": {"steps": ["halves"]}}, "outputs": {"sum": {"steps": ["ratio"]}}}
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text), settings=settings)
    found = model.predict([[2, 4]], outputs="sum")
    assert {name: y.tolist() for name, y in found.items()} == {"sum": [[0.75]]}


def test_a_picture_is_prepared_before_the_steps(plugin):
    Image.new("L", (2, 2), 255).save(file := io.BytesIO(), "PNG")
    steps = [{"name": "clip", "low": 200, "high": 300}]
    settings = {"image": {"range": [0, 1]}, "inputs": {"input": {"steps": steps}}}
    model = ndserve.load(Network.stack([layers.CnnLoss()], (1, 2, 2)), settings=settings)
    assert model.predict(file.getvalue())["output"].ravel().tolist() == [200] * 4


def test_detect_reads_the_output_after_its_steps(plugin):
    picture = (MODELS / "shapes/sample.png").read_bytes()
    settings = {"outputs": {"output": {"steps": [{"name": "clip", "high": 0.75}]}}}
    [boxes] = ndserve.load(MODELS / "shapes", settings=settings).detect(picture)
    assert max(box.confidence for box in boxes) == 0.75


def test_the_built_in_steps_need_no_plugin(tmp_path):
    path, y = write_affine(tmp_path / "m.zip"), np.array([[0.0, 2.0]])
    for name, want in ("softmax", np.exp(y) / np.exp(y).sum()), ("sigmoid", 1 / (1 + np.exp(-y))):
        model = ndserve.load(path, settings={"outputs": {"output": {"steps": [name]}}})
        np.testing.assert_allclose(model.predict([[-5, -9]])["output"], want, rtol=1e-6)


def test_gradients_are_refused_by_the_steps_name(models):
    model = ndserve.load(models / "after")
    for call in model.explain, lambda x: model.backward(x, x):
        with pytest.raises(InputError, match="'fussy', and a step has no gradient"):
            call([[0.0, 0.0]])


@pytest.mark.parametrize(
    ("side", "steps", "message"),
    [
        ("input", ["clipp"], r"unknown step 'clipp' \(did you mean 'clip'.*--plugin"),
        ("input", [{"high": 1}], "unknown step ''"),
        ("input", [{"name": "clip", "hihg": 1}], "unknown option 'hihg'"),
        ("input", [{"name": "clip", "high": "x"}], "step 'clip': Expected `float`"),
        ("input", ["clip", "wav"], "only the first step of the first input"),
        ("output", ["wav"], "only the first step of the first input"),
    ],
)
def test_wrong_settings_are_refused_at_load(plugin, tmp_path, side, steps, message):
    with pytest.raises(ModelError, match=message):
        ndserve.load(
            write_affine(tmp_path / "m.zip"), settings={f"{side}s": {side: {"steps": steps}}}
        )


def test_two_steps_cannot_share_a_name(plugin):
    assert importlib.import_module(plugin.stem).Clip.name == "clip"
    with pytest.raises(ModelError, match="two steps are named 'clip'"):

        class Other(Step, name="clip"):
            apply = abs


def test_an_export_keeps_its_steps_and_needs_their_plugin(models, plugin, tmp_path):
    export = tmp_path / "e.onnx"
    command = [*COMMAND, "export", models / "clipped", "-o", export, "--plugin", plugin]
    subprocess.run(command, check=True, capture_output=True)
    assert ndserve.load(export).predict([[9, 9]])["output"].tolist() == [[20, 25]]
    done = subprocess.run([*COMMAND, "inspect", export], capture_output=True, text=True)
    assert done.returncode == 1 and "unknown step 'clip'" in done.stderr


def test_the_revision_covers_the_plugins_file(models, plugin, tmp_path):
    (changed := tmp_path / plugin.name).write_text(plugin.read_text().replace("1.0", "2.0"))
    command = [*COMMAND, "inspect", models / "clipped", "--json", "--plugin"]
    first, second = (json.loads(subprocess.check_output([*command, x])) for x in (plugin, changed))
    assert first["revision"] != second["revision"]


@pytest.mark.parametrize("model", ["before", "after"])
def test_failed_steps_keep_no_arrays(server, model):
    x = np.full((60_000, 2), 2 if model == "before" else -4, np.float64)
    body, before = {"inputs": pack(x)}, server.metric("memory_bytes")
    for _ in range(150):
        assert server.send_msgpack(f"/models/{model}/predict", body).status_code == 500
    assert server.metric("memory_bytes") - before < 150 * x.nbytes / 4


def test_a_file_that_starts_as_json_does_is_a_file_under_a_type_of_its_own(server):
    def ask(media_type):
        answer = server.post(
            "/models/counted/predict", content=b"[1,2]", headers={"content-type": media_type}
        )
        return answer.json()["outputs"]["output"]["data"]

    assert (ask("application/octet-stream"), ask("text/plain")) == ([[20, 20]], [[12, 24]])


def test_an_input_that_a_step_fills_passes_its_own_steps(plugin, tmp_path):
    text = "g (float[N, 1] a, float[N, 1] b) => (float[N, 1] y) { y = Add(a, b) }"
    settings = {
        "inputs": {"a": {"steps": [{"name": "scaled", "by": 2}]}, "b": {"steps": ["halves"]}}
    }
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text), settings=settings)
    assert model.predict({"b": [[1, 2]]})["y"].item() == 202


def test_a_built_in_activation_is_not_applied_twice(tmp_path):
    path = write_affine(tmp_path / "m.zip")
    output = {"steps": ["softmax"], "activation": "softmax"}
    client = TestClient(ndserve.create_app(path, settings={"outputs": {"output": output}}))
    [[best]] = client.post("/models/m/predict?top=1", json=[[-5, -9]]).json()["top"]["output"]
    assert best["score"] == pytest.approx(np.exp(2) / (1 + np.exp(2)))
    with pytest.raises(ModelError, match="last step is a softmax already"):
        ndserve.load(path, settings={"outputs": {"output": output | {"activation": "sigmoid"}}})


def test_a_step_needs_an_apply_method():
    with pytest.raises(ModelError, match="no `apply` method"):

        class Idle(Step, name="idle"):
            pass
