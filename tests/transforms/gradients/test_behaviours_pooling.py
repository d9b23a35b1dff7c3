"""How each kind of pooling shares an epsilon among the cells that it pooled."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ndserve import layers
from tests.transforms.gradients.behaviours import assert_close, backward, drawn, gradient

every_rank = pytest.mark.parametrize("axes", [1, 2, 3])


def along_a_line(axes, x, epsilon, *, kernel, stride=None, padding=0, dilation=1, **fields):
    """Windows of any rank that lie along the last axis, so that one line of numbers tells all."""
    kind = (layers.Pooling1D, layers.Pooling2D, layers.Pooling3D)[axes - 1]
    ones, zeros = (1,) * (axes - 1), (0,) * (axes - 1)
    geometry = {"kernel_size": kernel, "stride": stride or kernel, "dilation": dilation}
    sizes = {name: (*ones, size) for name, size in geometry.items()}
    layer = kind(**sizes, padding=(*zeros, padding), **fields)
    return gradient(layer, *(np.reshape(a, (1, 1, *ones, -1)) for a in (x, epsilon))).ravel()


@every_rank
def test_max_pooling_sends_each_epsilon_to_its_windows_largest(axes):
    assert_array_equal(along_a_line(axes, [1, 4, 3, 2, 9], [5, 7], kernel=2), [0, 5, 7, 0, 0])


@every_rank
def test_max_pooling_adds_up_where_windows_overlap(axes):
    got = along_a_line(axes, [1, 4, 3, 2], [5, 7, 11], kernel=2, stride=1)
    assert_array_equal(got, [0, 12, 11, 0])


@every_rank
def test_max_pooling_gives_a_tie_to_the_first(axes):
    got = along_a_line(axes, [1, 4, 4, 0, 0, 0], [5, 7], kernel=3)
    assert_array_equal(got, [0, 5, 0, 7, 0, 0])


def test_max_pooling_looks_for_the_first_of_a_tie_row_by_row():
    got = gradient(layers.Pooling2D(), [[[[1, 4], [4, 4]]]], [[[[5]]]])
    assert_array_equal(got[0, 0], [[0, 5], [0, 0]])


@every_rank
def test_max_pooling_never_picks_the_padding_of_same_mode(axes):
    assert_array_equal(along_a_line(axes, [-1, -4, -3], [5, 7], kernel=2, mode="same"), [5, 0, 7])


@every_rank
def test_dilated_pooling_skips_the_cells_between(axes):
    got = along_a_line(axes, [1, 9, 3, 2], [5, 7], kernel=2, stride=1, dilation=2)
    assert_array_equal(got, [0, 7, 5, 0])


@every_rank
def test_average_pooling_shares_each_epsilon_among_the_real_cells(axes):
    got = along_a_line(axes, drawn(3), [6, 8], kernel=2, padding=1, pooling_type="avg")
    assert_close(got, np.array([6, 4, 4]))


@every_rank
def test_average_pooling_that_counts_the_padding_loses_the_paddings_share(axes):
    fields = {"pooling_type": "avg", "avg_pool_include_pad_in_divisor": True}
    got = along_a_line(axes, drawn(3), [6, 8], kernel=2, padding=1, **fields)
    assert_close(got, np.array([3, 4, 4]))


@every_rank
def test_sum_pooling_gives_every_cell_the_whole_epsilon(axes):
    got = along_a_line(axes, drawn(3), [6, 8], kernel=2, stride=1, pooling_type="sum")
    assert_close(got, np.array([6, 14, 8]))


@every_rank
def test_pnorm_pooling_shares_by_size_and_sign_and_gives_a_window_of_zeros_nothing(axes):
    got = along_a_line(axes, [3, -4, 0, 0], [10, 7], kernel=2, pooling_type="pnorm")
    assert_close(got, np.array([6, -8, 0, 0]))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("pooling_type", ["max", "avg"])
@pytest.mark.parametrize("axes", [2, 3])
def test_windows_over_every_axis_keep_rows_and_channels_apart(axes, pooling_type, channels_last):
    kernel = (2, 3, 4)[:axes]
    x, epsilon = drawn(2, 3, *(2 * k for k in kernel)), drawn(2, 3, *[2] * axes)
    want = np.zeros_like(x)
    for at in np.ndindex(epsilon.shape):
        window = (*at[:2], *(slice(i * k, i * k + k) for i, k in zip(at[2:], kernel, strict=True)))
        cells = x[window]
        want[window] = epsilon[at] * (
            cells == cells.max() if pooling_type == "max" else 1 / cells.size
        )
    if channels_last:
        x, epsilon, want = (np.moveaxis(a, 1, -1) for a in (x, epsilon, want))
    kind = layers.Pooling2D if axes == 2 else layers.Pooling3D
    layer = kind(pooling_type=pooling_type, kernel_size=kernel, channels_last=channels_last)
    assert_close(gradient(layer, x, epsilon), want)


# Two rows with epsilons of 30 and 18. What is masked is the largest of its row.
_CELLS, _MASK = [[3, -4, 9, 9], [-1, 9, -2, -2]], [[1, 1, 0, 0], [1, 0, 1, 1]]
_SHARES = {
    "max": [[30, 0, 0, 0], [18, 0, 0, 0]],
    "avg": [[15, 15, 0, 0], [6, 0, 6, 6]],
    "sum": [[30, 30, 0, 0], [18, 0, 18, 18]],
    "pnorm": [[18, -24, 0, 0], [-6, 0, -12, -12]],
}
every_type = pytest.mark.parametrize("pooling_type", _SHARES)


def pooled_under_a_mask(shape, mask_shape, **fields):
    x, mask = np.reshape(_CELLS, shape), np.reshape(_MASK, mask_shape)
    return gradient(layers.GlobalPooling(**fields), x, [[30], [18]], mask).reshape(2, 4)


@every_type
def test_masked_global_pooling_over_time_shares_among_the_unmasked_steps(pooling_type):
    got = pooled_under_a_mask((2, 1, 4), (2, 4), pooling_type=pooling_type)
    assert_close(got, np.array(_SHARES[pooling_type]))


@every_type
@pytest.mark.parametrize("shape", [(2, 1, 4, 1), (2, 1, 1, 4), (2, 1, 2, 2)], ids=str)
def test_masked_global_pooling_over_images_shares_among_the_unmasked_cells(pooling_type, shape):
    got = pooled_under_a_mask(shape, shape, pooling_type=pooling_type)
    assert_close(got, np.array(_SHARES[pooling_type]))


@pytest.mark.parametrize("shapes", [[(2, 1, 4), (2, 4)], [(2, 1, 2, 2)] * 2], ids=["time", "image"])
def test_masked_global_pnorm_pooling_weighs_by_the_power_below_p(shapes):
    got = pooled_under_a_mask(*shapes, pooling_type="pnorm", pnorm=3)
    first, second = 30 / 91 ** (2 / 3), 18 / 17 ** (2 / 3)
    assert_close(got, np.array([[9, -16, 0, 0], [-1, 0, -4, -4]]) * [[first], [second]])


@pytest.mark.parametrize("shapes", [[(1, 1, 4), (1, 4)], [(1, 1, 2, 2)] * 2], ids=["time", "image"])
def test_masked_global_max_pooling_gives_a_tie_to_the_first_that_is_unmasked(shapes):
    x, mask = np.reshape([7, 2, 7, 7], shapes[0]), np.reshape([0, 1, 1, 1], shapes[1])
    assert_array_equal(gradient(layers.GlobalPooling(), x, [[5]], mask).ravel(), [0, 0, 5, 0])


def test_a_mask_of_image_rows_covers_every_channel_and_divides_by_its_own_sum():
    layer, mask = layers.GlobalPooling(pooling_type="avg"), np.reshape([1, 0, 1], (1, 1, 3, 1))
    got = gradient(layer, drawn(1, 2, 3, 2), [[6, 8]], mask)
    assert_close(got, np.array([[[[3, 3], [0, 0], [3, 3]], [[4, 4], [0, 0], [4, 4]]]]))


@pytest.mark.parametrize("axes", [1, 2])
def test_a_mask_shrinks_with_the_windows_before_it_is_pooled_under(axes):
    kind, ones = (layers.Pooling1D, layers.Pooling2D)[axes - 1], (1,) * (axes - 1)
    stack = [
        kind(pooling_type="sum", kernel_size=(*ones, 2)),
        layers.GlobalPooling(pooling_type="avg"),
    ]
    mask = np.reshape([1, 1, 1, 0, 0, 0], (1, 6) if axes == 1 else (1, 1, 1, 6))
    got = backward(stack, drawn(1, 1, *ones, 6), [[8]], mask=mask)["input"]
    assert_close(got.ravel(), np.array([4, 4, 4, 4, 0, 0]))


def test_averaged_embeddings_collect_a_share_for_each_unmasked_use_of_a_token():
    embedding = layers.EmbeddingSequence(n_in=4, n_out=2, has_bias=False, name="words")
    stack = [embedding, layers.GlobalPooling(pooling_type="avg")]
    options = {"mask": [[1, 1, 1, 0]], "weights": {"words/W": drawn(4, 2)}, "wrt": "words/W"}
    got = backward(stack, [[2, 0, 2, 3]], [[3, 6]], **options)["words/W"]
    assert_close(got, np.array([[1, 2], [0, 0], [2, 4], [0, 0]]))
