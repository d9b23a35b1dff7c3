"""What `backward` takes and gives, whatever the layers."""

import numpy as np
import pytest

import ndserve
from ndserve import layers as L
from ndserve.core.errors import InputError, TooLarge
from ndserve.core.limits import Limits
from ndserve.formats.network import make_blueprint
from ndserve.loading.models import start
from tests import reference
from tests.runtime.engines import backward_request
from tests.support.checks import close
from tests.support.graphs import random_stack, recurrent_network
from tests.support.paths import MODELS
from tests.transforms.gradients.differences import assert_gradients, weighted_sum

RANDOM = np.random.default_rng(0)
X, EPSILON = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(4, 2))


def linear_pair():
    network = random_stack([L.Dense(5, name="first"), L.Dense(2, name="second")], (3,))
    weights = network.get_weights()
    return network, weights["first/W"], weights["second/W"]


def engine_of(network, settings=None, **limits):
    return start(make_blueprint(network, settings or {}), "m", "1", "cpu", Limits(**limits))


def test_gradients_come_by_name_in_the_order_asked():
    network, first, second = linear_pair()
    model = ndserve.load(network)
    assert list(model.backward(X, EPSILON)) == ["input"]
    got = model.backward(X, {"output": EPSILON}, wrt=["second/b", "first", "input", "first/W"])
    assert list(model.backward(X, EPSILON, wrt=np.array(list(got)))) == list(got)
    assert list(got) == ["second/b", "first", "input", "first/W"]
    close(got["second/b"], EPSILON.sum(0))
    close(got["first"], EPSILON @ second.T)
    close(got["input"], EPSILON @ second.T @ first.T)
    close(got["first/W"], X.T @ EPSILON @ second.T)


def test_an_epsilon_at_a_layer_adds_to_what_arrives_there():
    network, first, second = linear_pair()
    model, inner = ndserve.load(network), np.ones((4, 5))
    both = model.backward(X, {"first": inner, "output": EPSILON})
    close(both["input"], (inner + EPSILON @ second.T) @ first.T)
    alone = model.backward(X, {"first": inner}, wrt=["input", "second", "second/W"])
    close(alone["input"], inner @ first.T)
    np.testing.assert_array_equal(alone["second"], np.zeros((4, 2), np.float32), strict=True)
    np.testing.assert_array_equal(alone["second/W"], np.zeros((5, 2), np.float32), strict=True)


def test_a_layer_that_passes_its_input_on_has_a_gradient_of_its_own():
    x = L.Input((3,))
    kept, scaled = L.Dropout(name="kept")(x), L.Scale(5.0, name="scaled")(x)
    model = ndserve.load(ndserve.Network(x, [kept, scaled]))
    got = model.backward(X, {"kept": X, "scaled": X}, wrt=["kept", "input"])
    close(got["kept"], X)
    close(got["input"], 6 * X)
    close(model.backward(X, {"scaled": X})["input"], 5 * X)
    with pytest.raises(InputError, match="one unnamed epsilon, but the outputs are 'kept', 'sc"):
        model.backward(X, X)


def test_a_layer_between_transposes_that_cancel_has_its_gradient():
    stack = [L.Conv2D(2, 2, channels_last=True), L.Conv2D(3, 2, 1, channels_last=True)]
    network, random = random_stack(stack, (5, 6, 4)), np.random.default_rng(1)
    model, x, epsilon = (
        ndserve.load(network),
        np.ones((2, 5, 6, 4)),
        random.normal(size=(2, 3, 4, 3)),
    )
    weights = {name: network.get_weights()[f"layer1/{name}"] for name in "Wb"}
    assert_gradients(
        model.backward(x, epsilon, wrt="layer0"),
        lambda arrays: np.sum(epsilon * reference.forward(stack[1], weights, arrays.values())[0]),
        model.predict(x, outputs=["layer0"]),
        random,
    )


def test_gradients_are_in_the_callers_units():
    network, first, second = linear_pair()
    settings = {
        "inputs": {"input": {"mean": [1, 2, 3], "std": [2, 4, 8]}},
        "outputs": {"output": {"mean": [5, 6], "std": [3, 7]}},
    }
    got = ndserve.load(network, settings=settings).backward(X, EPSILON)
    close(got["input"], EPSILON * [3, 7] @ second.T @ first.T / [2, 4, 8])


def test_an_inputs_gradient_has_the_shape_that_was_sent():
    model, random = ndserve.load(MODELS / "digits"), np.random.default_rng(2)
    x, epsilon = random.uniform(size=(2, 784)), random.normal(size=(2, 10))
    flat = model.backward(x, epsilon)["input"]
    assert flat.shape == (2, 784)
    close(model.backward(x.reshape(2, 1, 28, 28), epsilon)["input"], flat.reshape(2, 1, 28, 28))


@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [
        ((3,), (0,), {}),
        ((3, 4, 5), (0, 2, 3), {"lock_gamma_beta": True}),
        ((3, 4, 5), (0, 1, 2), {"channels_last": True}),
    ],
)
def test_batch_statistics_replace_the_stored_ones(shape, axes, options):
    layer = L.BatchNormalization(eps=0.01, name="norm", **options)
    network, random = random_stack([layer], shape), np.random.default_rng(3)
    x, epsilon = random.normal(size=(2, 6, *shape))

    def total(arrays):
        own = {"norm/mean": arrays["input"].mean(axes), "norm/var": arrays["input"].var(axes)}
        return weighted_sum({"output": epsilon}, reference.run_stack([layer], arrays | own, arrays))

    arrays = {"input": x, **network.get_weights()}
    got = ndserve.load(network).backward(x, epsilon, wrt=list(arrays), batch_statistics=True)
    assert_gradients(got, total, arrays, random)
    assert not got["norm/mean"].any() and not got["norm/var"].any()


def test_an_export_gives_the_gradients_of_its_source(tmp_path):
    network, random = recurrent_network(), np.random.default_rng(4)
    network.export(tmp_path / "model.onnx")
    inputs = {"input": random.normal(size=(2, 3, 6)), "input_mask": np.tri(2, 6, 3)}
    epsilon, wrt = random.normal(size=(2, 2, 6)), ["input", "memory", *network.weight_shapes]
    source, export = (
        ndserve.load(model).backward(inputs, epsilon, wrt=wrt)
        for model in (network, tmp_path / "model.onnx")
    )
    for name in wrt:
        assert source[name].any()
        np.testing.assert_array_equal(export[name], source[name])


@pytest.mark.parametrize(
    ("epsilons", "wrt", "message"),
    [
        (EPSILON.T, None, r"epsilon of 'output' has shape \[2, 4\]; expected \[4, 2\]"),
        (EPSILON[:1], None, r"has shape \[1, 2\]; expected \[4, 2\]"),
        (np.ones((5, 2)), None, r"has shape \[5, 2\]; expected \[4, 2\]"),
        (np.ones((0, 2)), None, r"has shape \[0, 2\]; expected \[4, 2\]"),
        (1.0, None, r"has shape \[\]; expected \[4, 2\]"),
        ({"first": EPSILON}, None, r"epsilon of 'first' has shape \[4, 2\]; expected \[4, 5\]"),
        ({}, None, "got no epsilon"),
        ({"outptu": EPSILON}, None, "unknown output 'outptu' .did you mean 'output'"),
        ([["a"]], None, "the epsilon of 'output' has dtype"),
        (EPSILON, [], "wrt is empty"),
        (EPSILON, 3, "wrt is 3; expected names"),
        (EPSILON, ["first/w"], "'first/w' .did you mean 'first/W'"),
        (EPSILON, ["input_mask"], "unknown input, layer or parameter 'input_mask'"),
    ],
)
def test_a_wrong_request_is_refused(epsilons, wrt, message):
    with pytest.raises(InputError, match=message):
        ndserve.load(linear_pair()[0]).backward(X, epsilons, wrt=wrt)


@pytest.mark.parametrize("wrt", [None, ["input"]])
def test_tokens_are_refused_with_the_layer_to_ask_for(wrt):
    model = ndserve.load(random_stack([L.Embedding(9, 2, name="words")], (1,)))
    with pytest.raises(InputError, match=r"'input' holds whole numbers.* embedding layer 'words'"):
        model.backward([[3]], [[1, 2]], wrt=wrt)


@pytest.mark.parametrize("settings", [{}, {"batching": True}])
@pytest.mark.parametrize(
    ("wrt", "batch_statistics", "batches"),
    [(["input", "first"], False, True), (["first/b"], False, False), (["input"], True, False)],
)
def test_gradients_that_sum_over_rows_are_never_batched(settings, wrt, batch_statistics, batches):
    engine = engine_of(linear_pair()[0], settings)
    request = backward_request(engine, X, EPSILON, wrt, batch_statistics)
    assert not engine.is_built(request.variant)
    engine.run([request])
    assert engine.can_batch(request.variant) is batches


def test_requests_share_a_run():
    network, first, second = linear_pair()
    engine, parts = engine_of(network), [slice(0, 1), slice(1, 4)]
    answers = engine.run([backward_request(engine, X[rows], EPSILON[rows]) for rows in parts])
    for rows, answer in zip(parts, answers, strict=True):
        close(answer["input"], EPSILON[rows] @ second.T @ first.T)


def test_the_memory_limit_holds():
    engine = engine_of(
        random_stack([L.Upsampling2D(64), L.GlobalPooling()], (1, None, None)),
        max_run_bytes=8 << 20,
    )
    with pytest.raises(TooLarge, match="--max-run-bytes"):
        engine.run([backward_request(engine, np.ones((1, 1, 64, 64)), [[1]])])


def test_memory_is_linear_in_the_number_of_steps():
    """Each step attends to all, so keeping what the steps compute would take 64 MB and more."""
    engine = engine_of(random_stack([L.RecurrentAttention(4, 4)], (2, None)), max_run_bytes=8 << 20)
    x = np.random.default_rng(5).normal(size=(1, 2, 2000))
    [answer] = engine.run([backward_request(engine, x, np.ones((1, 4, 2000)))])
    assert answer["input"].all()
