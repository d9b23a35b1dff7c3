import doctest
import subprocess
import sys

import numpy as np
import pytest

import ndserve
from ndserve import InputError, ModelError, Network, layers
from tests.support.graphs import random_stack, recurrent_network
from tests.support.paths import MODELS


def test_sizes_are_inferred_and_weights_named_by_layer():
    stack = [
        layers.Conv2D(4, 3, name="edges"),
        layers.Pooling2D(),
        layers.Flatten(),
        layers.Dense(2),
    ]
    assert Network.stack(stack, (1, 8, 10)).weight_shapes == {
        "edges/b": (4,),
        "edges/W": (4, 1, 3, 3),
        "layer3/W": (48, 2),
        "layer3/b": (2,),
    }


def test_a_graph_keeps_its_names():
    left, right = layers.Input((1,), name="left"), layers.Input((1,), name="right")
    total = layers.Dense(1, name="total")(layers.Merge()([left, right]))
    network = Network(
        [left, right], [total, layers.ElementWise("product", name="both")(left, total)]
    )
    network.set_weights({"total/W": [[1], [10]], "total/b": [[100]]})
    got = ndserve.load(network).predict({"left": [[2]], "right": [[3]]})
    assert {name: array.item() for name, array in got.items()} == {"total": 132, "both": 264}


def test_a_wrong_weight_sets_nothing():
    network = Network.stack([layers.Dense(2)], (3,))
    with pytest.raises(ModelError, match=r"has shape \[2, 3\]; expected \[3, 2\]"):
        network.set_weights({"layer0/b": [0, 0], "layer0/W": np.zeros((2, 3))})
    with pytest.raises(ModelError, match="did you mean 'layer0/W'"):
        network.set_weights({"layer0/w": np.zeros((3, 2))})
    with pytest.raises(ModelError, match="not set: 'layer0/W', 'layer0/b'"):
        ndserve.load(network)


def shared_layer():
    x, dense = layers.Input((2,)), layers.Dense(2)
    return Network(x, dense(dense(x)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.Dense(0), "Dense: n_out=0"),
        (lambda: layers.Dense(2, "rleu"), "did you mean 'relu'"),
        (lambda: layers.Conv2D(2, 3, mode="valid"), "mode='valid'"),
        (lambda: Network.stack([layers.Dense(2)], (1, 4, 4)), "flatten it first"),
        (lambda: Network.stack([layers.Dense(2)], (None,)), "must be fixed"),
        (lambda: Network.stack([layers.Conv2D(2, (3, 3, 3))], (1, 4, 4)), "one number or 2"),
        (lambda: Network.stack([layers.Dropout(name="a")] * 2, (1,)), "'a' repeats"),
        (
            lambda: Network(layers.Input((1,)), layers.Dropout()(layers.Input((1,), "x"))),
            "not listed",
        ),
        (shared_layer, "cannot be shared"),
    ],
)
def test_a_mistake_is_named_when_the_network_is_written(build, message):
    with pytest.raises(ModelError, match=message):
        build()


def test_any_real_dtype_and_byte_order_gives_the_same_answer():
    model, x = ndserve.load(random_stack([layers.Dense(2)], (3,))), np.array([[1, 0, 1]])
    want = model.predict(x.astype("float32"))["output"]
    for dtype in (">f4", "f8", "f2", "u1", ">i8", "?"):
        np.testing.assert_array_equal(model.predict(x.astype(dtype))["output"], want)
    with pytest.raises(InputError, match="complex128"):
        model.predict(x * 1j)


@pytest.mark.parametrize("token", [-1, 5, 1.5, np.nan])
def test_a_token_outside_the_vocabulary_is_refused(token):
    model = ndserve.load(random_stack([layers.EmbeddingSequence(5, 2)], (None,)))
    with pytest.raises(InputError, match="whole numbers from 0 to 4"):
        model.predict([[1, token]])


def test_a_negative_index_inside_a_graph_does_not_wrap_around():
    model = ndserve.load(random_stack([layers.Subset(0, 0), layers.Embedding(5, 2)], (2,)))
    with pytest.raises(InputError, match="out of data bounds"):
        model.predict([[-1, 0.5]])


def test_a_step_without_a_time_axis_is_answered_without_one():
    model, x = ndserve.load(recurrent_network()), np.random.default_rng(0).normal(size=(2, 3, 4))
    state, steps = {}, []
    for step in range(4):
        result = model.predict(x[..., step], state=state)
        state, steps = result.state, [*steps, result["output"]]
    np.testing.assert_allclose(np.stack(steps, axis=2), model.predict(x)["output"], atol=1e-6)
    with pytest.raises(InputError, match="keeps its number of rows"):
        model.predict(x[:1], state=state)


def test_rows_fed_to_a_recurrent_layer_are_steps_too():
    model = ndserve.load(random_stack([layers.FeedForwardToRnn(), layers.LSTM(4)], (3,)))
    x = np.ones((2, 3))
    first = model.predict(x, state={})
    np.testing.assert_allclose(first["output"], model.predict(x)["output"][..., 0], strict=True)
    assert not np.allclose(model.predict(x, state=first.state)["output"], first["output"])


def test_large_weights_reach_the_body_of_a_scan():
    model = ndserve.load(random_stack([layers.LSTM(300)], (300, None)))
    x = np.random.default_rng(0).normal(size=(2, 300, 3))
    scanned = model.predict({"input": x, "input_mask": np.ones((2, 3))})["output"]
    np.testing.assert_allclose(scanned, model.predict(x)["output"], atol=1e-5)


def test_variants_are_bounded_and_rebuilt_on_demand():
    model = ndserve.load(Network.stack([layers.Shift(1.0) for _ in range(12)], (1,)))
    for index in [*range(12), 0]:
        assert model.predict([[0]], outputs=f"layer{index}")[f"layer{index}"].item() == index + 1
    assert len(model._engine._sessions) <= 7


def test_loading_imports_no_web_framework_and_switches_telemetry_off():
    script = f"""
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
import ndserve
assert "onnxruntime" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
ndserve.load({str(MODELS / "digits")!r})
print([name for name in ("fastapi", "starlette", "uvicorn") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(sys.modules[Network.__module__])
    assert attempted and not failed


def test_weights_beside_an_export_are_not_taken_for_a_normalizer(tmp_path):
    network = Network.stack([layers.Dense(3), layers.BatchNormalization()], (3,))
    network.randomize_weights()
    network.export(path := tmp_path / "model.onnx")
    as_torch = {f"bn.{name}": np.ones(3) for name in ("weight", "running_mean", "running_var")}
    for weights in network.get_weights(), as_torch:
        np.savez(tmp_path / "weights.npz", **weights)
        assert not ndserve.load(path).metadata["ignored"]
        np.savez(tmp_path / "weights.npz", input_mean=np.ones(3), **weights)
        with pytest.raises(ndserve.ModelError, match="may be a normalizer's statistics"):
            ndserve.load(path)
