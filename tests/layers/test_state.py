"""A sequence fed in pieces with `state` gives what the reference gives for the whole."""

import numpy as np
import pytest

import ndserve
from ndserve import layers as L
from tests.support.sequences import CARRY_STATE, check_steps_and_chunks, fed_in_pieces, prepared

from .case import label, stack
from .drawing import C, T
from .harness import assert_close

LOOK_AHEAD = [
    L.Bidirectional(L.LSTM(2)),
    L.GravesBidirectionalLSTM(2),
    L.ReverseTimeSeries(),
    L.SelfAttention(2),
    L.RecurrentAttention(2),
    L.Conv1D(2, 3, mode="same"),
    L.Pooling1D("max", 2, 1, mode="same"),
]


@pytest.mark.parametrize("case", CARRY_STATE, ids=lambda case: case.name)
def test_steps_and_chunks_equal_the_whole(case, tmp_path):
    check_steps_and_chunks(case, tmp_path)


@pytest.mark.parametrize("case", CARRY_STATE, ids=lambda case: case.name)
def test_masked_chunks_equal_the_masked_whole(case, tmp_path):
    model, feeds, weights = prepared(case, tmp_path)
    time, cuts = 1 + case.shapes["input"].index(T), [2, 5]
    pieces = zip(
        np.split(feeds["input"], cuts, time), np.split(feeds["input_mask"], cuts, 1), strict=True
    )
    chunks = fed_in_pieces(model, ({"input": x, "input_mask": mask} for x, mask in pieces))
    whole = case.expected(weights, feeds)["output"]
    assert_close(np.concatenate(chunks, time), whole, case.tolerance)


@pytest.mark.parametrize("layer", LOOK_AHEAD, ids=label)
def test_a_network_that_looks_ahead_refuses_state(layer, tmp_path):
    model, feeds, _ = prepared(stack([L.LSTM(4), layer], (C, T)), tmp_path)
    with pytest.raises(ndserve.InputError, match=r"cannot take state.*layer1"):
        model.predict(feeds["input"], state={})


def test_a_network_with_nothing_to_remember_refuses_state(tmp_path):
    model, feeds, _ = prepared(stack(L.RnnOutput(2), (C, T)), tmp_path)
    with pytest.raises(ndserve.InputError, match="no recurrent layer"):
        model.predict(feeds["input"], state={})
