"""Layers that only move values send each epsilon back to where its value came from."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndserve
from ndserve import layers
from tests.transforms.gradients.behaviours import backward, counting, drawn, gradient

ROW_SHAPES = [(5,), (5, 3), (5, 3, 2)]


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("row", ROW_SHAPES, ids=str)
def test_subset_fills_its_range_with_both_ends_and_zeroes_the_rest(row):
    epsilon, want = counting(2, 3, *row[1:]), np.zeros((2, *row))
    want[:, [1, 2, 3]] = epsilon
    assert_array_equal(gradient(layers.Subset(first=1, last=3), drawn(2, *row), epsilon), want)


@pytest.mark.parametrize("row", ROW_SHAPES, ids=str)
def test_unstack_fills_its_own_rows_and_zeroes_the_rest(row):
    epsilon, want = counting(2, *row), np.zeros((6, *row))
    want[[2, 3]] = epsilon
    unstack = layers.Unstack(index=1, stack_size=3)
    assert_array_equal(gradient(unstack, drawn(6, *row), epsilon), want)


def test_stack_returns_each_sequence_its_rows_without_the_padding():
    short, long = layers.Input((3, 2), name="short"), layers.Input((3, 4), name="long")
    model = ndserve.load(ndserve.Network([short, long], layers.Stack()(short, long)))
    epsilon = counting(4, 3, 4)
    got = model.backward({"short": drawn(2, 3, 2), "long": drawn(2, 3, 4)}, epsilon)
    assert_array_equal(got["short"], epsilon[:2, :, :2])
    assert_array_equal(got["long"], epsilon[2:])


def test_last_time_step_fills_the_final_step():
    got = gradient(layers.LastStep(), drawn(1, 2, 3), [[5, 7]])
    assert_array_equal(got, [[[0, 0, 5], [0, 0, 7]]])


def test_last_time_step_fills_each_rows_last_unmasked_step():
    mask = [[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 0]]
    got = gradient(layers.LastStep(), drawn(4, 1, 4), [[5], [6], [7], [8]], mask)
    assert_array_equal(got[:, 0], [[0, 0, 0, 5], [0, 6, 0, 0], [0, 0, 7, 0], [8, 0, 0, 0]])


def test_reversing_time_reverses_the_epsilons():
    got = gradient(layers.ReverseTimeSeries(), drawn(1, 2, 3), counting(1, 2, 3))
    assert_array_equal(got, [[[3, 2, 1], [6, 5, 4]]])


def test_reversing_time_under_a_mask_reverses_the_unmasked_epsilons():
    got = gradient(layers.ReverseTimeSeries(), drawn(1, 1, 5), counting(1, 1, 5), [[1, 1, 0, 1, 0]])
    assert_array_equal(got, [[[4, 2, 0, 1, 0]]])


def test_duplicating_over_time_sums_the_steps_and_gives_the_series_nothing():
    row, series = layers.Input((2,), name="row"), layers.Input((1, 3), name="series")
    repeated = layers.DuplicateToTimeSeries(input_name="series")(row)
    model = ndserve.load(ndserve.Network([row, series], repeated))
    got = model.backward({"row": drawn(1, 2), "series": drawn(1, 1, 3)}, counting(1, 2, 3))
    assert_array_equal(got["row"], [[6, 15]])
    assert_array_equal(got["series"], [[[0, 0, 0]]])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_cropping_surrounds_the_epsilons_with_zeros(axes, channels_last):
    kind = (layers.Cropping1D, layers.Cropping2D, layers.Cropping3D)[axes - 1]
    amounts = [(1, 2), (0, 3), (2, 0)][:axes]
    epsilon = counting(2, 3, *(4, 2, 5)[:axes])
    want = np.pad(epsilon, [(0, 0), (0, 0), *amounts])
    epsilon, want = (last(epsilon), last(want)) if channels_last else (epsilon, want)
    layer = kind(cropping=sum(amounts, ()), channels_last=channels_last)
    assert_array_equal(gradient(layer, drawn(*want.shape), epsilon), want)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_zero_padding_drops_the_epsilons_of_the_padding(axes, channels_last):
    kind = (layers.ZeroPadding1D, layers.ZeroPadding2D, layers.ZeroPadding3D)[axes - 1]
    amounts = [(1, 2), (0, 3), (2, 0)][:axes]
    want = counting(2, 3, *(4, 2, 5)[:axes])
    epsilon = np.pad(want, [(0, 0), (0, 0), *amounts], constant_values=-1)
    epsilon, want = (last(epsilon), last(want)) if channels_last else (epsilon, want)
    layer = kind(padding=sum(amounts, ()), channels_last=channels_last)
    assert_array_equal(gradient(layer, drawn(*want.shape), epsilon), want)


def test_pool_helper_zeroes_the_first_row_and_column_of_an_image_that_is_not_square():
    got = gradient(layers.PoolHelper(), drawn(1, 1, 3, 4), counting(1, 1, 2, 3))
    assert_array_equal(got[0, 0], [[0, 0, 0, 0], [0, 1, 2, 3], [0, 4, 5, 6]])


@pytest.mark.parametrize("channels_last", [False, True])
def test_space_to_depth_spreads_the_channels_back_over_each_block(channels_last):
    epsilon = counting(1, 8, 1, 2)
    want = np.array([[[[1, 5, 2, 6], [9, 13, 10, 14]], [[3, 7, 4, 8], [11, 15, 12, 16]]]])
    epsilon, want = (last(epsilon), last(want)) if channels_last else (epsilon, want)
    layer = layers.SpaceToDepth(block_size=2, channels_last=channels_last)
    assert_array_equal(gradient(layer, drawn(*want.shape), epsilon), want)


def test_space_to_batch_interleaves_the_rows_and_drops_the_padding():
    layer = layers.SpaceToBatch(blocks=2, padding=((0, 0), (1, 0)))
    got = gradient(layer, drawn(1, 1, 2, 3), counting(4, 1, 1, 2))
    assert_array_equal(got[0, 0], [[3, 2, 4], [7, 6, 8]])


@pytest.mark.parametrize("row", [(2, 3, 4), (2, 3, 4, 5)], ids=["cnn", "cnn3d"])
def test_cnn_to_feed_forward_gives_the_rows_their_shape_back(row):
    want = counting(2, *row)
    got = gradient(layers.Flatten(row_shape=row), drawn(2, *row), want.reshape(2, -1))
    assert_array_equal(got, want)


@pytest.mark.parametrize("row", [(2, 3, 4), (2, 3, 4, 5)], ids=["cnn", "cnn3d"])
def test_feed_forward_to_cnn_flattens_the_epsilons(row):
    epsilon = counting(2, *row)
    got = gradient(layers.Unflatten(row_shape=row), drawn(2, epsilon[0].size), epsilon)
    assert_array_equal(got, epsilon.reshape(2, -1))


def test_feed_forward_to_cnn_leaves_the_epsilons_of_an_image_as_they_are():
    epsilon = counting(2, 2, 3, 4)
    got = gradient(layers.Unflatten(row_shape=(2, 3, 4)), drawn(2, 2, 3, 4), epsilon)
    assert_array_equal(got, epsilon)


def test_tensorflow_cnn_to_feed_forward_reads_the_epsilons_with_channels_last():
    got = gradient(layers.TensorFlowFlatten(), drawn(1, 2, 2, 3), counting(1, 12))
    assert_array_equal(got[0], [[[1, 3, 5], [7, 9, 11]], [[2, 4, 6], [8, 10, 12]]])


def folded(sequences):
    """A row for each step of each sequence: all the first steps, then all the second."""
    return np.concatenate([sequences[:, :, t] for t in range(sequences.shape[2])])


sequences = pytest.mark.parametrize(("rows", "steps"), [(2, 3), (1, 3), (2, 1)])
layouts = pytest.mark.parametrize("channels_last", [False, True])


@sequences
@layouts
def test_rnn_to_feed_forward_gathers_the_rows_into_steps(rows, steps, channels_last):
    want = counting(rows, 4, steps)
    epsilon, want = folded(want), last(want) if channels_last else want
    layer = layers.RnnToFeedForward(channels_last=channels_last)
    assert_array_equal(gradient(layer, drawn(*want.shape), epsilon), want)


@sequences
@layouts
def test_rnn_to_cnn_gathers_the_images_into_steps(rows, steps, channels_last):
    want = counting(rows, 24, steps)
    epsilon, want = folded(want).reshape(-1, 2, 3, 4), last(want) if channels_last else want
    layer = layers.RnnToCnn(row_shape=(2, 3, 4), channels_last=channels_last)
    assert_array_equal(gradient(layer, drawn(*want.shape), epsilon), want)


@sequences
@layouts
def test_feed_forward_to_rnn_spreads_the_steps_into_rows(rows, steps, channels_last):
    epsilon = counting(rows, 4, steps)
    want, epsilon = folded(epsilon), last(epsilon) if channels_last else epsilon
    fold = layers.RnnToFeedForward(name="rows")
    stack = [fold, layers.FeedForwardToRnn(channels_last=channels_last)]
    assert_array_equal(backward(stack, drawn(rows, 4, steps), epsilon, wrt="rows")["rows"], want)


@sequences
@layouts
def test_cnn_to_rnn_spreads_the_steps_into_images(rows, steps, channels_last):
    epsilon = counting(rows, 24, steps)
    want, epsilon = folded(epsilon), last(epsilon) if channels_last else epsilon
    fold = layers.RnnToCnn(row_shape=(2, 3, 4), name="images")
    stack = [fold, layers.CnnToRnn(row_shape=(2, 3, 4), channels_last=channels_last)]
    got = backward(stack, drawn(rows, 24, steps), epsilon, wrt="images")["images"]
    assert_array_equal(got, want.reshape(-1, 2, 3, 4))


def test_reshape_gives_the_epsilons_the_inputs_shape():
    got = gradient(layers.Reshape(target_shape=(3, 2)), drawn(1, 2, 3), counting(1, 3, 2))
    assert_array_equal(got, [[[1, 2, 3], [4, 5, 6]]])


def test_reshape_refuses_epsilons_of_another_shape_though_their_number_fits():
    with pytest.raises(ndserve.InputError, match=r"\[1, 3, 2\]"):
        gradient(layers.Reshape(target_shape=(3, 2)), drawn(1, 2, 3), counting(1, 2, 3))


def test_permute_applies_the_inverse_permutation():
    want = counting(2, 3, 4, 5)
    layer = layers.Permute(permutation_indices=(2, 3, 1))
    assert_array_equal(gradient(layer, drawn(2, 3, 4, 5), want.transpose(0, 2, 3, 1)), want)


@pytest.mark.parametrize("arranged", [np.asfortranarray, lambda x: x.repeat(2, 3)[..., ::2]])
def test_the_order_of_the_epsilons_in_memory_plays_no_part(arranged):
    epsilon = counting(2, 2, 3, 4).astype(np.float32)
    got = gradient(layers.Unflatten(row_shape=(2, 3, 4)), drawn(2, 24), arranged(epsilon))
    assert_array_equal(got, counting(2, 24))


class SecondHalfUnlessAbsent(layers.Layer):
    """The last two channels of a row, or its first two if -1 marks those as absent."""

    def emit(self, g, x):
        first, second = x.slice(1, 0, 2), x.slice(1, 2, 4)
        return second.combine("Equal", -1.0).where(first, second)


def test_a_users_preprocessor_that_picks_channels_fills_those_that_it_picked():
    got = gradient(SecondHalfUnlessAbsent(), [[9, 9, 9, 9], [9, 9, -1, -1]], counting(2, 2))
    assert_array_equal(got, [[0, 0, 1, 2], [3, 4, 0, 0]])
