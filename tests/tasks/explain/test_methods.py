"""The three methods against closed forms and the NumPy reference."""

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import layers as L
from ndserve.core.errors import InputError
from tests import reference
from tests.support.graphs import random_stack, write_onnx

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 3))


def close(got, expected, tolerance=1e-4):
    assert got.shape == expected.shape
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(got, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def dense(n_out, activation="identity", **settings):
    network = random_stack([L.Dense(n_out, activation, name="dense")], (3,))
    weights = network.get_weights()
    return ndserve.load(network, settings=settings), weights["dense/W"], weights["dense/b"]


def differences(function, x, step=1e-6):
    """Of a function of a batch that gives one number for each row."""
    slopes = np.zeros(x.shape)
    for index in np.ndindex(x.shape[1:]):
        nudge = np.zeros(x.shape)
        nudge[(slice(None), *index)] = step
        slopes[(slice(None), *index)] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return slopes


def test_a_linear_network_has_closed_forms():
    model, W, b = dense(5)
    best = (X @ W + b).argmax(axis=1)
    found = model.explain(X)
    assert [target["index"] for target in found.targets] == best[:, None].tolist()
    close(np.array([target["value"] for target in found.targets]), (X @ W + b).max(axis=1))
    close(found["input"], X * W.T[best])
    close(model.explain(X, method="saliency")["input"], abs(W.T[best]))
    close(
        model.explain(X, method="saliency", target=2, baseline=1)["input"], abs((X - 1) * W[:, 2])
    )


@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_saliency_survives_a_saturated_softmax(scale):
    model, W, b = dense(4, "softmax")
    logits = scale * X @ W + b
    for target in range(4):
        others = np.where(np.arange(4) == target, -np.inf, logits)
        rivals = np.exp(others - others.max(axis=1, keepdims=True))
        expected = W[:, target] - rivals / rivals.sum(axis=1, keepdims=True) @ W.T
        found = model.explain(scale * X, method="saliency", target=target)
        close(found["input"], abs(expected), 1e-3)
        assert found.score == "log_odds"


@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_a_steep_sigmoid_is_found_on_the_path(scale):
    """Whatever its steepness, a sigmoid shares its change out as the logit's terms do."""
    model, W, b = dense(1, "sigmoid", labels=["no", "yes"])
    x, start = scale * X, -0.7 * scale * X
    p, before = ((1 + np.tanh((v @ W + b) / 2)) / 2 for v in (x, start))
    terms = (x - start) * W.T
    expected = terms / terms.sum(axis=1, keepdims=True) * (p - before)
    close(model.explain(x, target="yes", baseline=start)["input"], expected, 0.02)
    close(model.explain(x, target="no", baseline=start)["input"], -expected, 0.02)
    found = model.explain(x, method="saliency")
    close(found["input"], abs(np.tile(W.T, (4, 1))))
    assert [t["label"] for t in found.targets] == ["yes" if v > 0.5 else "no" for v in p]


@pytest.mark.parametrize("channels_last", [False, True])
def test_only_a_boxs_probabilities_are_taken_as_log_odds(channels_last):
    x = RANDOM.normal(size=(1, 1, 1, 14) if channels_last else (1, 14, 1, 1))
    stack = [L.Yolo2Output(((1, 1), (2, 3)), channels_last=channels_last)]
    model = ndserve.load(random_stack(stack, x.shape[1:]))
    found = [model.explain(x, method="saliency", target=7 + field) for field in range(5)]
    assert [one.score == "log_odds" for one in found] == [True, True, False, False, True]
    slopes = np.array([one["input"].sum() for one in found])
    close(slopes, np.array([1, 1, *np.exp(x.flat[9:11]) * [2, 3], 1]))


@pytest.mark.parametrize(("last", "factor"), [("Concat<axis = 1>(p, x)", 1), ("Mul(p, five)", 5)])
def test_what_is_not_all_probabilities_is_taken_as_it_is(tmp_path, last, factor):
    text = (
        f"g (float[N, 3] x) => (float[N, ?] y) <float five = {{5}}> {{p = Sigmoid(x) y = {last}}}"
    )
    model = ndserve.load(write_onnx(tmp_path / "mixed.onnx", text))
    found, p = model.explain(X, method="saliency", target=0), 1 / (1 + np.exp(-X))
    assert found.score == "output"
    close(found["x"], factor * p * (1 - p) * [1, 0, 0])


def test_the_answer_admits_a_sum_that_falls_short():
    model, _, _ = dense(1, "sigmoid")
    [check] = model.explain(3000 * X[:1], baseline=-2100 * X[:1], steps=4).completeness
    assert (check["steps"], abs(check["change"])) == (4, pytest.approx(1))
    assert check["error"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_deep_network_agrees_with_the_reference(activation):
    stack = [L.Dense(8, activation), L.Dense(8, activation), L.Dense(3, "softmax")]
    network, x = random_stack(stack, (3,)), 4 * X
    model = ndserve.load(network)

    def score(values):
        return reference.run_stack(stack, network.get_weights(), {"input": values})["output"][:, 1]

    points = (np.arange(2000)[:, None, None] + 0.5) / 2000 * x
    expected = x * differences(score, points.reshape(-1, 3)).reshape(points.shape).mean(axis=0)
    found = model.explain(x, target=1)
    close(found["input"], expected, 0.03)
    np.testing.assert_allclose(found["input"].sum(axis=1), score(x) - score(0 * x), rtol=0.02)
    odds = differences(lambda values: np.log(score(values) / (1 - score(values))), x)
    close(model.explain(x, method="saliency", target=1)["input"], abs(odds))


def test_a_sequence_is_explained_at_its_last_real_step():
    stack = [L.LSTM(4), L.RnnOutput(2, "tanh")]
    network, x = random_stack(stack, (3, None)), RANDOM.normal(size=(2, 3, 5))
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    model, inputs = ndserve.load(network), {"input": x, "input_mask": mask}

    def score(values):
        answer = reference.run_stack(stack, network.get_weights(), inputs | {"input": values})
        return answer["output"][[0, 1], 1, [4, 2]]

    found = model.explain(inputs, method="saliency", target=1)
    assert [target["index"] for target in found.targets] == [[1, 4], [1, 2]]
    expected = abs(differences(score, x))
    close(found["input"], expected)
    close(found.shares["input"], expected.sum(axis=1) / expected.sum(axis=(1, 2))[:, None])
    found = model.explain(inputs, target=1)
    np.testing.assert_allclose(found["input"].sum(axis=(1, 2)), score(x) - score(0 * x), rtol=0.02)
    assert not found["input"][1, :, 3:].any()
    assert not model.explain(x, target=(0, 1))["input"][:, :, 2:].any()


@pytest.mark.parametrize(
    ("stack", "shape", "indices"),
    [
        ([L.LSTM(4), L.RnnOutput(2)], (3, 6), [[1, 5], [1, 3]]),
        ([L.LSTM(1), L.Dropout()], (3, 6), [[0, 5], [0, 3]]),
        ([L.LSTM(6, channels_last=True), L.ActivationLayer("tanh")], (6, 3), [[5, 1], [3, 1]]),
        ([L.Conv1D(3, 2, 2), L.RnnOutput(2)], (3, None), [[1, 2], [1, 1]]),
        ([L.LastTimeStep(L.LSTM(4)), L.RepeatVector(3), L.LSTM(2)], (3, None), [[1, 2], [1, 2]]),
    ],
)
def test_an_index_is_a_class_in_a_sequence_of_any_length(stack, shape, indices):
    x = RANDOM.normal(size=(2, *(size or 6 for size in shape)))
    inputs = {"input": x, "input_mask": [[1] * 6, [1] * 4 + [0] * 2]}
    model = ndserve.load(random_stack(stack, shape))
    for output in "output", model.metadata["layers"][-1]["name"]:
        found = model.explain(inputs, method="saliency", target=min(indices[0]), output=output)
        assert [target["index"] for target in found.targets] == indices


@pytest.mark.parametrize("shape", [(2, 4), (2, 1, 4)])
def test_each_token_gets_its_own_part(shape):
    stack = [L.EmbeddingSequence(9, 3, name="table"), L.GlobalPooling("sum"), L.Dense(2, name="d")]
    network = random_stack(stack, (None,))
    weights, model = network.get_weights(), ndserve.load(network)
    tokens, mask = np.array([[1, 8, 0, 1], [5, 2, 7, 7]]), np.array([[1, 1, 1, 1], [1, 1, 0, 0]])
    expected = (weights["table/W"] @ weights["d/W"])[tokens, 1] * mask
    inputs = {"input": tokens.reshape(shape), "input_mask": mask}
    found = model.explain(inputs, target=1)
    close(found["input"], expected.reshape(shape))
    close(found.shares["input"], abs(expected) / abs(expected).sum(axis=1, keepdims=True))
    close(model.explain(inputs, method="saliency", target=1)["input"], abs(expected).reshape(shape))
    with pytest.raises(InputError, match="tokens take no baseline"):
        model.explain(inputs, baseline=0)


def test_tokens_keep_their_places_through_folded_time():
    stack = [
        L.TimeDistributed(L.Embedding(9, 3), name="table"),
        L.GlobalPooling("sum"),
        L.Dense(2, name="d"),
    ]
    network, tokens = random_stack(stack, (1, None)), np.array([[[1, 8, 0]], [[5, 2, 7]]])
    weights = network.get_weights()
    expected = (weights["table/W"] @ weights["d/W"])[tokens, 0]
    close(ndserve.load(network).explain(tokens, target=0)["input"], expected)


def test_an_input_may_hold_a_token_beside_measurements():
    x = L.Input((3,))
    looked_up = L.Embedding(9, 2, name="table")(L.Subset(0, 0)(x))
    network = ndserve.Network(x, L.Dense(1, name="d")(L.Merge()(looked_up, L.Subset(1, 2)(x))))
    network.randomize_weights(1)
    table, W = network.get_weights()["table/W"], network.get_weights()["d/W"][:, 0]
    expected = np.array([[table[7] @ W[:2], 0.5 * W[2], -2 * W[3]]])
    close(ndserve.load(network).explain([[7, 0.5, -2]])["input"], expected)


@pytest.mark.parametrize("opset", [11, 21])
def test_an_onnx_embedding_is_found_and_its_mask_is_held(tmp_path, opset):
    path = write_onnx(
        tmp_path / "text.onnx",
        """g (int64[N, 3] ids, int64[N, 3] keep) => (float[N, 2] p)
            <float[4, 1] table = {1, -2, 3, 5}, float[3, 2] W = {1, 0, 1, 0, 2, 0}> {
            rows = Gather(table, ids)
            flat = Flatten(rows)
            kept = Cast<to = 1>(keep)
            masked = Mul(flat, kept)
            logits = MatMul(masked, W)
            p = Softmax(logits)
        }""",
    )
    model = onnx.load(path)
    model.opset_import[0].version = opset
    onnx.save(model, path)
    inputs = {"ids": [[3, 2, 1]], "keep": [[1, 0, 1]]}
    found = ndserve.load(path).explain(inputs, method="saliency")
    assert list(found) == ["ids"]
    close(found["ids"], np.array([[5, 0, 4]]))
    close(found.shares["ids"], np.array([[5, 0, 4]]) / 9)
    change = 1 / (1 + np.exp(-1)) - 0.5
    close(ndserve.load(path).explain(inputs)["ids"], np.array([[5, 0, -4]]) * change, 0.01)


def test_several_inputs_and_outputs():
    a, b = L.Input((3,), name="a"), L.Input((2,), name="b")
    outputs = [L.Dense(2, name="first")(a), L.Dense(4, name="second")(L.Merge()(a, b))]
    network = ndserve.Network([a, b], outputs)
    network.randomize_weights(1)
    weights, model, inputs = network.get_weights(), ndserve.load(network), {"a": X, "b": X[:, :2]}
    found = model.explain(inputs, target=1)
    close(found["a"], X * weights["first/W"][:, 1])
    assert not found["b"].any()
    found = model.explain(inputs, output="second", target=3, baseline={"b": [1, 2]})
    close(found["a"], X * weights["second/W"][:3, 3])
    close(found["b"], (X[:, :2] - [1, 2]) * weights["second/W"][3:, 3])


def test_a_vector_with_no_batch_axis_is_one_row(tmp_path):
    path = write_onnx(tmp_path / "g.onnx", "g (float[3] x) => (float[3] y) {y = Softmax(x)}")
    found, x = ndserve.load(path).explain(X[0], target=2), X[0]
    assert [target["index"] for target in found.targets] == [[2]]
    assert found["x"].sum() == pytest.approx(np.exp(x[2]) / np.exp(x).sum() - 1 / 3, rel=0.02)


def test_rows_that_mix_are_explained_together(tmp_path):
    path = write_onnx(
        tmp_path / "mixing.onnx",
        """g (float[N, 3] x) => (float[N, 3] y) <int64[1] rows = {0}> {
            total = ReduceSum(x, rows)
            y = Mul(x, total)
        }""",
    )
    found, total = ndserve.load(path).explain(X, target=0), X[:, 0].sum()
    close(found["x"], X * [total, 0, 0])
    [check] = found.completeness
    assert check["change"] == pytest.approx(total**2, rel=1e-5)


@pytest.mark.parametrize("channels_last", [False, True])
def test_grad_cam_after_global_pooling_is_the_class_activation_map(channels_last):
    layout = {"channels_last": channels_last}
    stack = [
        L.Conv2D(4, 1, name="conv", **layout),
        L.ActivationLayer("relu", name="rectified"),
        L.GlobalPooling("avg", **layout),
        L.Dense(3, name="d"),
    ]
    x = RANDOM.normal(size=(2, 5, 6, 2) if channels_last else (2, 2, 5, 6))
    network, axis = random_stack(stack, x.shape[1:]), 3 if channels_last else 1
    weights = network.get_weights()
    pixels = np.moveaxis(x, axis, -1)
    maps = np.maximum(pixels @ weights["conv/W"].reshape(4, 2).T + weights["conv/b"], 0)
    for target in range(3):
        heat = np.maximum(maps @ weights["d/W"][:, target] / 30, 0)
        found = ndserve.load(network).explain(x, method="grad_cam", target=target)
        assert found.layer == "rectified"
        np.testing.assert_allclose(found["input"], np.stack([heat] * 2, axis), atol=1e-6)


def test_grad_cam_finds_an_onnx_map_behind_a_pooled_head(tmp_path):
    path = write_onnx(
        tmp_path / "cnn.onnx",
        """g (float[N, 1, 2, 4] x) => (float[N, 2] y)
            <float[1, 1, 1, 2] W = {1, 1}, float[2, 1, 1, 1] V = {4, -1}> {
            conv = Conv<strides = [1, 2]>(x, W)
            gate = Sigmoid(conv)
            swish = Mul(conv, gate)
            pooled = GlobalAveragePool(swish)
            head = Conv(pooled, V)
            y = Flatten(head)
        }""",
    )
    found = ndserve.load(path).explain([[[[20, 20, 0, 0], [0, 0, 40, 40]]]], method="grad_cam")
    assert found.layer == "swish"
    close(found["x"], np.array([[[[40, 30, 10, 0], [0, 20, 60, 80]]]]))


@pytest.mark.parametrize("turned", [False, True])
def test_grad_cam_reads_an_onnx_sequences_layout_off_its_graph(tmp_path, turned):
    path = write_onnx(
        tmp_path / "series.onnx",
        f"""g (float[N, 2, 2] x) => (float[N, 1, 1] y) <float[1, 2, 1] W = {{2, 4}}> {{
            first = {"Transpose<perm = [0, 2, 1]>" if turned else "Identity"}(x)
            conv = Conv(first, W)
            y = GlobalAveragePool(conv)
        }}""",
    )
    found = ndserve.load(path).explain([[[1, 10], [100, 1000]]], method="grad_cam")["x"]
    close(found, np.array([[[21, 21], [2100, 2100]] if turned else [[201, 2010], [201, 2010]]]))


def test_grad_cam_over_tokens_honours_the_mask():
    stack = [
        L.EmbeddingSequence(9, 6, name="table"),
        L.Conv1D(3, 1, name="conv"),
        L.GlobalPooling("sum"),
        L.Dense(2, name="d"),
    ]
    network, tokens = random_stack(stack, (None,)), np.array([[1, 8, 0, 2, 3, 4, 5, 6]])
    w, mask = network.get_weights(), np.array([[1] * 6 + [0] * 2])
    maps = w["table/W"][tokens] @ w["conv/W"].reshape(3, 6).T + w["conv/b"]
    model, inputs = ndserve.load(network), {"input": tokens, "input_mask": mask}
    found = [model.explain(inputs, method="grad_cam", target=n)["input"] for n in (0, 1)]
    close(np.stack(found, -1), np.maximum(maps @ w["d/W"] * 6 / 8, 0) * mask[..., None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "grad_cam"}, "grad_cam needs a convolution, and there is none before 'output'"),
        ({"method": "grad_cam", "layer": "dense"}, r"'dense' has shape \[4, 3\]"),
        ({"method": "grad_cam", "layer": "dens"}, "did you mean 'dense'"),
        ({"target": "cot"}, "unknown label 'cot' .did you mean 'cat'"),
        ({"target": 3}, "index is '3'; the last is 2"),
        ({"target": (0, 0)}, "the last is 2"),
        ({"target": -1}, "expected an index"),
        ({"target": 1.5}, "expected a label, an index or 'box:K'"),
        ({"target": "box:0"}, "not a detector's output"),
        ({"output": "dens"}, "unknown output 'dens'"),
        ({"baseline": [1, 2]}, r"broadcast to \[4, 3\]"),
        ({"baseline": "black"}, "must be finite numbers"),
        ({"baseline": {"x": 1}}, "unknown input 'x'"),
        ({"steps": 10**6}, "expected 4 to 8192"),
        ({"steps": np.array([5, 6])}, "expected 4 to 8192"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        dense(3, labels=["cat", "dog", "eel"])[0].explain(X, **options)


def test_a_jump_at_zero_is_admitted_and_a_baseline_beside_it_helps():
    network = random_stack([L.MaskZero(L.LastTimeStep(L.LSTM(4)))], (3, None))
    model, x = ndserve.load(network), np.ones((1, 3, 4)) * [1, -2, 3, 0]
    assert model.explain(x, steps=64).completeness[0]["error"] > 0.02
    assert model.explain(x, baseline=0.001 * x).completeness[0]["error"] < 0.02


def test_nan_has_no_explanation():
    with pytest.raises(InputError, match="holds NaN"):
        dense(3)[0].explain([[1, np.nan, 3]])
