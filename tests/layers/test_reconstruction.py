"""An autoencoder's extra outputs, against tests/reference/reconstruction.py."""

import json

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import InputError, ModelError, Network, layers
from ndserve.layers._distributions import DRAWS, make_draws
from ndserve.loading.models import open_model, start
from tests.reference.reconstruction import LOSSES, Vae
from tests.support.graphs import random_stack
from tests.support.paths import MODELS, shared
from tests.support.zips import LAYERS, activation, dense, layer, normalizer, stack, write_zip

from .harness import assert_close

NAMES = REBUILT, ERROR, LIKELIHOOD = [
    "reconstruction",
    "reconstruction_error",
    "reconstruction_log_probability",
]
X = np.random.default_rng(0).uniform(0.05, 0.95, (5, 6))
GAUSSIAN = [("Gaussian", 6, "TanH")]


def loss(name, **fields):
    return {"@class": f"org.nd4j.linalg.lossfunctions.impl.Loss{name}", **fields}


def distribution(kind, function):
    fields = {"activationFn": activation(function)}
    if kind in LOSSES:
        fields["lossFunction"] = loss(kind)
    name = "LossFunctionWrapper" if kind in LOSSES else f"{kind}ReconstructionDistribution"
    return {"@class": f"{LAYERS}variational.{name}", **fields}


def write_vae(folder, parts, **changes):
    vae, [whole, *more] = (
        Vae(np.random.default_rng(1), parts),
        [distribution(*p[::2]) for p in parts],
    )
    if more:
        whole = {
            "@class": f"{LAYERS}variational.CompositeReconstructionDistribution",
            "reconstructionDistributions": [whole, *more],
            "distributionSizes": [size for _, size, _ in parts],
        }
    sizes = {"nin": 6, "nout": 2, "encoderLayerSizes": [5], "decoderLayerSizes": [5]}
    config = layer(
        "variational.VariationalAutoencoder", "TanH", outputDistribution=whole | changes, **sizes
    )
    return vae, write_zip(folder / "vae.zip", stack(config), list(vae.flatten()))


def write_stack(folder, saved, **extra):
    """Gives the function that the zip computes, from 6 features through 3 and back."""
    random = np.random.default_rng(2)
    a, b, c, d = arrays = [random.normal(size=shape) for shape in [(6, 3), 3, (3, 6), 6]]
    config = stack(dense(6, 3), layer("OutputLayer", "Sigmoid", nin=3, nout=6, **saved))
    flat = np.concatenate([array.ravel("F") for array in arrays])
    path = write_zip(folder / "stack.zip", config, list(flat), **extra)
    return (lambda x: 1 / (1 + np.exp(-((x @ a + b) @ c + d)))), path


def export(path):
    open_model(path, {})[2].export(path.with_suffix(".onnx"))
    return path.with_suffix(".onnx")


def ask(source, name, inputs=X):
    return ndserve.load(source).predict(inputs, outputs=[name])[name]


def list_offered(path):
    return [extra["name"] for extra in open_model(path, {})[2].source.extra_outputs]


def write_network(folder, network):
    network.export(folder / "net.onnx")
    return folder / "net.onnx"


@pytest.mark.parametrize(
    "parts",
    [
        GAUSSIAN,
        [("Bernoulli", 6, "Sigmoid")],
        [("Exponential", 6, "TanH")],
        [("Bernoulli", 1, "Sigmoid"), ("Gaussian", 2, "Identity"), ("MSE", 3, "TanH")],
    ],
    ids=lambda parts: "+".join(part[0] for part in parts),
)
def test_a_distribution_gives_its_mean_and_its_log_probability(parts, tmp_path):
    vae, path = write_vae(tmp_path, parts)
    mean, deviation = vae.integrate(X)
    for source in path, export(path):
        assert list(ndserve.load(source).predict(X)) == ["output"]
        got = ndserve.load(source).predict(X, outputs=["output", *NAMES])
        assert_close(got["output"], vae.encode(X)[0])
        assert_close(got[REBUILT], vae.reconstruct(X))
        assert_close(got[ERROR], np.mean((X - vae.reconstruct(X)) ** 2, axis=1))
        # This is the standard error of 2,000 random draws.
        assert (abs(got[LIKELIHOOD] - mean) < deviation / 2000**0.5).all()


@pytest.mark.parametrize(
    "parts", [[("BinaryXENT", 6, "Sigmoid")], [("MSE", 2, "TanH"), ("MCXENT", 4, "Softmax")]]
)
def test_a_wrapped_loss_gives_the_error_and_no_probability(parts, tmp_path):
    vae, path = write_vae(tmp_path, parts)
    assert_close(ask(path, REBUILT), vae.reconstruct(X))
    assert_close(ask(path, ERROR), vae.sum_losses(X))
    assert list_offered(path) == [REBUILT, ERROR]
    with pytest.raises(InputError, match="has a loss and no distribution"):
        ask(path, LIKELIHOOD)


def test_a_wrapped_mae_is_a_sum_as_in_dl4j(tmp_path):
    vae, path = write_vae(tmp_path, [("MAE", 6, "Identity")])
    assert_close(ask(path, ERROR), abs(X - vae.reconstruct(X)).sum(axis=1))


def test_the_recorded_vae_agrees_with_dl4j():
    folder = shared("dl4j-pipelines/vae_anomaly")
    case = json.loads((folder / "case.json").read_text())
    got = ndserve.load(folder / "model.zip").predict(case["inputs"], outputs=NAMES)
    assert_close(got[REBUILT], np.array(case["reconstruction"]))
    np.testing.assert_allclose(got[LIKELIHOOD], case["log_probability"], rtol=0.005)


def test_requests_share_a_run_and_get_their_own_rows(tmp_path):
    engine = start(open_model(write_vae(tmp_path, GAUSSIAN)[1], {})[2], "vae", "1", "cpu")
    requests = [engine.make_request(X[rows], NAMES) for rows in (slice(2), slice(2, 5))]
    assert not engine.is_built(requests[0].variant)
    for request, joined in zip(requests, engine.run(requests), strict=True):
        for name, alone in engine.run([request])[0].items():
            assert_close(joined[name], alone)
    assert engine.can_batch(requests[0].variant)


@pytest.mark.parametrize("size", [1, 2, 40, 256])
def test_the_draws_have_the_moments_of_a_standard_normal(size):
    draws = make_draws(size)
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(draws.T @ draws / DRAWS, np.eye(size), atol=1e-9)
    assert np.mean(draws**4) == pytest.approx(3, abs=0.2)


def test_a_wide_decoder_takes_its_draws_one_at_a_time():
    vae = layers.VariationalAutoencoder(1, (2,), decoder_sizes=(5000,), loss="bernoulli")
    network = random_stack([vae], (5000,))
    network.set_weights({"layer0/pXZW": np.zeros((1, 5000)), "layer0/pXZb": np.zeros(5000)})
    assert_close(ask(network, LIKELIHOOD, np.ones((2, 5000))), np.full(2, 5000 * np.log(0.5)))


def test_autoencoder_layers_are_told_apart_by_name(tmp_path):
    random, x, flat, want = np.random.default_rng(3), X, [], {}
    for index, shape in enumerate([(6, 4), (4, 2)]):
        w, b, vb = (random.normal(size=size) for size in (shape, shape[1], shape[0]))
        flat += [*w.ravel("F"), *b, *vb]
        rebuilt = np.tanh(np.tanh(x @ w + b) @ w.T + vb)
        want[f"layer{index}/{REBUILT}"] = rebuilt
        want[f"layer{index}/{ERROR}"] = np.mean((x - rebuilt) ** 2, axis=1)
        x = np.tanh(x @ w + b)
    config = stack(*(layer("AutoEncoder", "TanH", nin=n, nout=n - 2) for n in (6, 4)))
    path = export(write_zip(tmp_path / "two.zip", config, flat))
    assert list_offered(path) == list(want)
    for name, values in want.items():
        assert_close(ask(path, name), values)


@pytest.mark.parametrize("name", LOSSES)
def test_a_stack_gives_its_own_loss(name, tmp_path):
    function, path = write_stack(tmp_path, {"lossFn": loss(name)})
    assert_close(ask(export(path), ERROR), LOSSES[name](X, function(X)))


@pytest.mark.parametrize(
    ("saved", "weights"),
    [
        ({"lossFn": loss("L2", weights={"shape": [1, 6], "data": [*range(6)]})}, np.arange(6)),
        ({"lossFn": {"L2": {"weights": [2] * 6}}}, 2),
        ({"lossFunction": "SQUARED_LOSS"}, 1 / 6),
        ({"lossFn": {"@class": "com.example.LossL1"}}, 1 / 6),
    ],
)
def test_weights_and_older_spellings_of_a_loss(saved, weights, tmp_path):
    function, path = write_stack(tmp_path, saved)
    assert_close(ask(path, ERROR), np.sum(weights * (X - function(X)) ** 2, axis=1))


def test_inspect_says_what_stands_in_for_an_unknown_loss(ndserve, tmp_path):
    _, path = write_stack(tmp_path, {"lossFn": {"@class": "com.example.Huber"}})
    assert "mse in place of the unknown 'com.example.Huber'" in ndserve("inspect", path)[1]


def test_run_gives_each_rows_error(ndserve, tmp_path):
    vae, path = write_vae(tmp_path, [("L2", 6, "TanH")])
    np.save("rows.npy", X)
    assert ndserve(f"run {path} rows.npy --layer {ERROR} -o out.npz")[0] == 0
    assert_close(np.load("out.npz")[ERROR], vae.sum_losses(X))


@pytest.mark.parametrize("fits_labels", [False, True])
def test_both_are_in_scaled_units(fits_labels, tmp_path):
    statistics = [[1] * 6, [2] * 6, *[[3] * 6, [4] * 6] * fits_labels]
    saved = normalizer("STANDARDIZE", bytes([fits_labels]), *statistics)
    function, path = write_stack(tmp_path, {"lossFn": loss("L2")}, normalizer=saved)
    rebuilt, labels = function((X - 1) / 2), (X - 3) / 4 if fits_labels else (X - 1) / 2
    assert_close(ask(path, REBUILT), rebuilt)
    assert_close(ask(path, ERROR), LOSSES["L2"](labels, rebuilt))


@pytest.mark.parametrize("last", [False, True])
def test_a_sequence_adds_up_its_unmasked_steps(last):
    ends = layers.RnnOutput(3, "sigmoid", channels_last=last, loss="mape")
    model = ndserve.load(
        random_stack([layers.LSTM(2, channels_last=last), ends], (None, 3) if last else (3, None))
    )
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    # This loss divides by the padding's zeros.
    x = X.reshape(2, 3, 5) * mask[:, None]
    inputs = {"input": x.swapaxes(1, 2) if last else x, "input_mask": mask}
    got = model.predict(inputs, outputs=["output", ERROR])
    y = got["output"].swapaxes(1, 2) if last else got["output"]
    want = [LOSSES["MAPE"](x[[i], :, :n], y[[i], :, :n]).sum() for i, n in enumerate([5, 2])]
    assert_close(got[ERROR], np.array(want))


def test_a_size_that_does_not_come_back_is_refused():
    halves = [layers.Conv2D(2, 3, stride=2), layers.Deconv2D(1, 3, stride=2)]
    model = ndserve.load(random_stack(halves, (1, None, None)))
    x = X[:, :5].reshape(1, 1, 5, 5)
    got = model.predict(x, outputs=["output", ERROR])
    assert_close(got[ERROR], ((x - got["output"]) ** 2).sum(axis=(1, 2, 3)))
    with pytest.raises(InputError, match="an output of the input's shape"):
        model.predict(X.reshape(1, 1, 5, 6), outputs=[ERROR])


@pytest.mark.parametrize(
    ("stacked", "shape"),
    [
        ([layers.Dense(6, "softmax")], (6,)),
        ([layers.RnnOutput(6, "softmax")], (6, None)),
        ([layers.Dense(5)], (6,)),
        ([layers.Conv2D(1, 3)], (1, None, None)),
        ([layers.VariationalAutoencoder(6, (4,), decoder_sizes=(4, 12))], (6,)),
    ],
)
def test_other_networks_offer_nothing(stacked, shape, tmp_path):
    assert list_offered(write_network(tmp_path, random_stack(stacked, shape))) == []
    assert list_offered(MODELS / "digits") == []


def test_a_layer_keeps_its_own_name(tmp_path):
    network = random_stack([layers.Dense(2, name=REBUILT), layers.Dense(6)], (6,))
    assert list_offered(write_network(tmp_path, network)) == [f"layer1/{REBUILT}", ERROR]
    assert ask(network, REBUILT).shape == (5, 2)


def test_a_distribution_that_cannot_be_read_stops_nothing_else(tmp_path):
    vae, path = write_vae(tmp_path, GAUSSIAN, activationFn={"@class": "com.example.Mine"})
    assert_close(ask(path, "output"), vae.encode(X)[0])
    with pytest.raises(InputError, match=r"com\.example\.Mine.*plug-in"):
        ask(path, REBUILT)


def test_a_misspelt_loss_is_refused():
    with pytest.raises(ModelError, match="'mse'"):
        Network.stack([layers.Dense(2, loss="mes")], (2,))


def make_old(path):
    """Version 0.1.0 wrote no losses, and no weights that the graph does not read."""
    model = onnx.load(path)
    record = json.loads(model.metadata_props[0].value)
    del record["network"]["losses"]
    assert record["format"] == 1 and "loss" not in json.dumps(record["network"])
    model.metadata_props[0].value = json.dumps(record)
    read = {name for node in model.graph.node for name in node.input}
    for tensor in [x for x in model.graph.initializer if x.name not in read]:
        model.graph.initializer.remove(tensor)
    onnx.save(model, path)
    return path


def test_an_older_export_loads_and_names_the_cure(tmp_path):
    vae, path = write_vae(tmp_path, GAUSSIAN)
    old, old_stack = (make_old(export(x)) for x in (path, write_stack(tmp_path, {})[1]))
    assert_close(ask(old, "output"), vae.encode(X)[0])
    assert list_offered(old) == []
    # Exporting it again cannot bring the decoder back.
    for source, name in [
        *((old, name) for name in NAMES),
        (export(old), ERROR),
        (old_stack, ERROR),
    ]:
        with pytest.raises(InputError, match="export it again from the zip"):
            ask(source, name)
