"""Sizes that DL4J rejects: refused when the network is built, or else when they arrive."""

import numpy as np
import pytest

import ndserve
from ndserve import layers as L

from .case import label

# A layer, a shape that runs, and one that does not. The axes where they differ are left free.
BAD_SIZES = [
    (L.Conv1D(2, 4), (3, 4), (3, 3)),
    (L.Conv1D(2, 3, 2, mode="strict"), (3, 7), (3, 8)),
    (L.Conv2D(2, 3, 2, mode="strict"), (3, 7, 9), (3, 8, 9)),
    (L.Conv2D(2, 3, 2, padding=1, mode="strict"), (3, 7, 9), (3, 7, 10)),
    (L.Conv2D(2, 3, dilation=2), (3, 5, 6), (3, 4, 6)),
    (L.Conv2D(2, 5, padding=1, channels_last=True), (4, 3, 6), (4, 2, 6)),
    # ConvolutionUtils.getSameModeTopLeftPadding refuses a negative padding.
    (L.Conv2D(2, 1, 3, mode="same"), (3, 8, 7), (3, 9, 7)),
    (L.Conv3D(2, 2, 2, mode="strict"), (3, 4, 6, 8), (3, 5, 6, 8)),
    (L.DepthwiseConv2D(6, 3), (3, 3, 4), (3, 2, 4)),
    (L.SeparableConv2D(2, 3, 2, mode="strict"), (3, 5, 7), (3, 5, 6)),
    (L.Deconv2D(2, 2, padding=2), (3, 4, 5), (3, 3, 5)),
    (L.Pooling1D("max", 3), (3, 3), (3, 2)),
    (L.Pooling2D("avg", 3), (3, 3, 4), (3, 3, 2)),
    (L.Pooling3D("max", 2, mode="strict"), (3, 4, 6, 8), (3, 4, 6, 7)),
    (L.Cropping1D((2, 1)), (3, 4), (3, 3)),
    (L.Cropping2D((0, 0, 2, 2)), (3, 4, 5), (3, 4, 4)),
    (L.PoolHelper(), (3, 2, 4), (3, 1, 4)),
    (L.SpaceToDepth(2), (3, 4, 6), (3, 4, 5)),
    (L.SpaceToBatch((2, 3)), (3, 4, 6), (3, 4, 4)),
    (L.Flatten((3, 4, 6)), (3, 4, 6), (3, 6, 4)),
    (L.Reshape((-1, 4)), (3, 4), (3, 5)),
    (L.Unflatten((2, 3, 4)), (24,), (25,)),
    (L.RnnToCnn((2, 3, 4)), (24, 5), (23, 5)),
    (L.Subset(2, 4), (5,), (4,)),
    (L.Dense(2, n_in=3), (3,), (4,)),
    (L.LSTM(2, n_in=3), (3, 5), (4, 5)),
    (L.EmbeddingSequence(5, 2, input_length=4), (4,), (5,)),
    (L.LocallyConnected1D(2, 2, input_size=5), (3, 5), (3, 4)),
    (L.Yolo2Output(((1.0, 1.0), (2.0, 2.0))), (14, 3, 4), (15, 3, 4)),
]

# A vertex, and the second input's shape that does and does not go with a first of [3, 5].
BAD_PAIRS = [
    (L.Merge(), (2, 5), (2, 6)),
    (L.ElementWise(), (3, 5), (3, 6)),
    (L.L2Distance(), (3, 5), (3, 6)),
    (L.Stack(), (3, 7), (4, 7)),
]

NEVER_RUN = [
    (L.Dense(2), (3, 5)),
    (L.LSTM(2), (3, 4, 5)),
    (L.Conv2D(2, 2), (3, 5)),
    (L.Conv2D(2, 2, mode="causal"), (3, 5, 6)),
    (L.DepthwiseConv2D(4, 2), (3, 5, 6)),
    (L.GlobalPooling(), (3,)),
    (L.Permute((1, 1)), (3, 5)),
]


def loaded(network):
    network.randomize_weights()
    return ndserve.load(network, device="cpu")


def free_where_they_differ(good, bad):
    return [size if size == other else None for size, other in zip(good, bad, strict=True)]


def ones(shape):
    return np.ones((2, *shape), np.float32)


def assert_refused_before_running(model, inputs):
    with pytest.raises(ndserve.InputError, match="has shape"):
        model.predict(inputs)


@pytest.mark.parametrize(
    ("layer", "shape"), [(layer, bad) for layer, _, bad in BAD_SIZES] + NEVER_RUN, ids=label
)
def test_a_fixed_size_is_refused_when_built(layer, shape):
    with pytest.raises(ndserve.ModelError, match="layer0"):
        ndserve.Network.stack([layer], shape)


@pytest.mark.parametrize(("layer", "good", "bad"), BAD_SIZES, ids=label)
def test_a_free_size_is_refused_when_it_arrives(layer, good, bad):
    model = loaded(ndserve.Network.stack([layer], free_where_they_differ(good, bad)))
    assert_refused_before_running(model, ones(bad))
    assert np.isfinite(model.predict(ones(good))["output"]).all()


@pytest.mark.parametrize(("vertex", "good", "bad"), BAD_PAIRS, ids=label)
def test_inputs_that_do_not_match_are_refused(vertex, good, bad):
    def network(shape):
        inputs = [L.Input((3, 5), "a"), L.Input(shape, "b")]
        return ndserve.Network(inputs, vertex(inputs))

    with pytest.raises(ndserve.ModelError, match="layer0"):
        network(bad)
    model = loaded(network(free_where_they_differ(good, bad)))
    assert_refused_before_running(model, {"a": ones((3, 5)), "b": ones(bad)})
    assert np.isfinite(model.predict({"a": ones((3, 5)), "b": ones(good)})["layer0"]).all()


def test_rows_that_do_not_split_evenly_are_refused():
    model = loaded(ndserve.Network.stack([L.Unstack(0, 3)], (4,)))
    assert_refused_before_running(model, ones((4,)))


@pytest.mark.parametrize("token", [-1, 5, 1.5])
def test_a_token_outside_the_table_is_refused(token):
    model = loaded(ndserve.Network.stack([L.EmbeddingSequence(5, 2)], (None,)))
    with pytest.raises(ndserve.InputError, match="0 to 4"):
        model.predict([[0, token]])
