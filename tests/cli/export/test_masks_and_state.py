"""With `--masks` and `--state`, bare onnxruntime gives the masked and step-by-step answers."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from ndserve import layers, load
from ndserve.loading.models import open_model
from tests import reference
from tests.layers.harness import assert_close
from tests.oracle import fixtures
from tests.oracle.case import Case, case_folders
from tests.oracle.jvm import LATEST
from tests.oracle.tolerance import difference
from tests.support.graphs import random_stack, write_onnx
from tests.support.paths import shared

RECURRENT = [layers.LSTM(4, name="memory"), layers.SimpleRnn(2, name="last")]
X = np.random.default_rng(0).normal(size=(2, 3, 5))
MASK = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]])


def open_bare(path):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]

    def run(feeds):
        floats = {x.name: np.asarray(feeds[x.name], "float32") for x in session.get_inputs()}
        return dict(zip(names, session.run(names, floats), strict=True))

    return run, {x.name: x.shape for x in session.get_inputs()}


def run_in_steps(path, steps):
    run, shapes = open_bare(path)
    rows = len(next(iter(steps[0].values())))
    state = {k: np.zeros((rows, shape[1])) for k, shape in shapes.items() if "state/" in k}
    for step in steps:
        yield (answer := run(step | state))
        state = {name: answer[f"next_{name}"] for name in state}


def test_masks_and_state_go_together_and_stay_optional_in_ndserve(ndserve):
    network = random_stack(RECURRENT, (3, None))
    network.export("plain.onnx")
    assert ndserve("export plain.onnx -o both.onnx --masks --state")[0] == 0
    states = ["state/memory/h", "state/memory/c", "state/last/h"]
    assert list(open_bare("both.onnx")[1]) == ["input", "input_mask", *states]
    feeds = {"input": X, "input_mask": MASK}
    want = reference.run_stack(RECURRENT, network.get_weights(), feeds)["output"]
    pieces = [{k: x[..., part] for k, x in feeds.items()} for part in (slice(2), slice(2, 5))]
    answers = [answer["output"] for answer in run_in_steps("both.onnx", pieces)]
    assert_close(np.concatenate(answers, axis=2), want)

    model = load("both.onnx")
    assert_close(model.predict(feeds)["output"], want)
    state = model.predict(pieces[0], state={}).state
    assert_close(model.predict(pieces[1], state=state)["output"], want[..., 2:])
    np.testing.assert_array_equal(model.predict(X)["output"], load(network).predict(X)["output"])


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_size": 3},
        {"kernel_size": 2, "stride": 2, "mode": "same"},
        {"kernel_size": 2, "stride": 3, "padding": 1},
        {"kernel_size": 2, "dilation": 2, "padding": 1},
    ],
)
def test_one_graph_takes_a_pictures_mask_in_every_shape(window, last, tmp_path):
    stack = [
        layers.Conv2D(2, channels_last=last, **window),
        layers.Pooling2D("max", 2, channels_last=last),
        layers.GlobalPooling("avg", channels_last=last),
    ]
    network = random_stack(stack, (None, None, 3) if last else (3, None, None))
    network.export(tmp_path / "net.onnx", masks=True)
    run, random = open_bare(tmp_path / "net.onnx")[0], np.random.default_rng(1)
    for height, width in (9, 8), (9, 1), (1, 8), (1, 1):
        mask = np.ones((2, 1, height, width))
        mask[1, :, 3:] = mask[1, :, :, 3:] = 0
        feeds = {"input": random.normal(size=(2, 3, 9, 8)), "input_mask": mask}
        feeds = {name: np.moveaxis(x, 1, -1 if last else 1) for name, x in feeds.items()}
        want = reference.run_stack(stack, network.get_weights(), feeds)["output"]
        assert_close(run(feeds)["output"], want)


def test_the_recorded_cases_agree_with_dl4j(tmp_path):
    fixtures.unpack(LATEST, tmp_path / "cases")
    path, masked, stepped = tmp_path / "export.onnx", 0, 0
    for case in map(Case.load, case_folders(tmp_path / "cases")):
        inputs, masks, steps = map(case.group, ("input", "mask", "step_output"))
        if case.description.misfit_mask or not (steps or case.group("masked_output")):
            continue
        shapes = {name: {"shape": [-1, *x.shape[1:]]} for name, x in inputs.items() if x.ndim == 4}
        blueprint = open_model(case.model, {"inputs": shapes})[2]
        if blueprint.normalizer.outputs:
            continue
        pairs, offered = [], {x.name for x in blueprint.card.signature.inputs if x.optional}
        masks = {f"{name}_mask": mask for name, mask in masks.items()}
        if case.group("masked_output") and offered and offered <= masks.keys():
            blueprint.export(path, masks=True)
            got, masked = open_bare(path)[0](inputs | masks), masked + 1
            pairs += [(got[name], y) for name, y in case.group("masked_output").items()]
        if steps:
            blueprint.export(path, state=True)
            axes, first = case.description.time_axes, case.description.inputs[0]
            length, stepped = inputs[first].shape[axes[first]], stepped + 1
            pieces = [{k: x.take([t], axes[k]) for k, x in inputs.items()} for t in range(length)]
            answers = list(run_in_steps(path, pieces))
            pairs += [(np.concatenate([y[k] for y in answers], axes[k]), steps[k]) for k in steps]
        assert [difference(*pair) for pair in pairs] == [None] * len(pairs), case.folder.name
    assert masked > 30 and stepped > 10


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("bilstm_padding_scaled_too", "--set scale_padding=true"),
        ("sequence_csv_files", ""),
        ("word2vec_sentence_cnn", ""),
    ],
)
def test_the_pipelines_agree_with_dl4j(ndserve, name, flags):
    folder = shared(f"dl4j-pipelines/{name}")
    case = json.loads((folder / "case.json").read_text())
    assert ndserve(f"export -o out.onnx --masks {flags}", folder / "model.zip")[0] == 0
    for got in open_bare("out.onnx")[0](case["inputs"]), load("out.onnx").predict(case["inputs"]):
        for output, want in case["outputs"].items():
            assert_close(got[output], np.array(want))


def test_a_mask_that_only_attention_reads_is_exported(tmp_path):
    stack = [layers.RecurrentAttention(4), layers.RnnOutput(2)]
    network, feeds = random_stack(stack, (3, 5)), {"input": X, "input_mask": MASK}
    network.export(tmp_path / "net.onnx", masks=True)
    want = reference.run_stack(stack, network.get_weights(), feeds)["output"]
    assert_close(open_bare(tmp_path / "net.onnx")[0](feeds)["output"], want)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.zip --masks", "--masks: this network has no mask"),
        ("net.zip --state", "--state: this network cannot take state: it has no recurrent layer"),
        ("both_ways.onnx --state", "--state: this network cannot take state: layer 'layer0'"),
        ("foreign.onnx --masks", "--masks: this model is an ONNX graph"),
        ("foreign.onnx --state", "--state: this model is an ONNX graph"),
        ("both_ways.onnx --masks --precision int8 --calibrate x.npy", "--masks is for float32"),
        ("both_ways.onnx --state --precision int8 --calibrate x.npy", "--state is for float32"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused_by_name(ndserve, tmp_path, line, message):
    random_stack([layers.Bidirectional(layers.LSTM(2))], (3, None)).export("both_ways.onnx")
    write_onnx(tmp_path / "foreign.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    code, text = ndserve(f"export {line} -o out.onnx")
    assert code and message in text
    assert not (tmp_path / "out.onnx").exists()
