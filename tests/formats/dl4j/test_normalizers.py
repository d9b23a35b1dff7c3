import struct

import numpy as np
import pytest

import ndserve
from ndserve import ModelError
from tests.support.zips import dense, layer, normalizer, stack, utf, write_affine, write_zip

YES, NO = b"\1", b"\0"
STANDARDIZE = normalizer("STANDARDIZE", NO, [1, 2], [2, 4])


def doubles(*values):
    return struct.pack(f">{len(values)}d", *values)


def ints(*values):
    return struct.pack(f">{len(values)}i", *values)


def answer(path, x=((5, 6),), **settings):
    return ndserve.load(path, settings=settings).predict(np.array(x))["output"].ravel().tolist()


# The network is 2 * x + [10, 20], and the input is [5, 6].
@pytest.mark.parametrize(
    ("data", "want"),
    [
        (STANDARDIZE, [14, 22]),
        (normalizer("STANDARDIZE", YES, [1, 2], [2, 4], [100, 200], [10, 1]), [240, 222]),
        (normalizer("STANDARDIZE", NO, [5, 5], [0, 0]), [10, 200_020]),
        (normalizer("MIN_MAX", NO, doubles(-1, 1), [0, 0], [10, 3]), [10, 26]),
        (normalizer("MIN_MAX", YES, doubles(-1, 1), [0, 0], [10, 3], [1, 1], [3, 5]), [12, 55]),
        (normalizer("IMAGE_MIN_MAX", doubles(1, 3, 10)), [14, 24.4]),
        (normalizer("MULTI_STANDARDIZE", NO, ints(1, -1), [1, 2], [2, 4]), [14, 22]),
        (normalizer("MULTI_MIN_MAX", NO, ints(1, -1), doubles(0, 1), [0, 0], [10, 3]), [11, 24]),
        (
            normalizer(
                "MULTI_HYBRID",
                *(ints(1, 0, 2), [0, 0], [10, 3]),
                *(ints(1, 0, 1), [100, 200], [10, 1]),
                ints(1, 1),
                *(ints(1, 0, 2), doubles(0, 1), ints(0)),
            ),
            [210, 224],
        ),
    ],
    ids=range(9),
)
def test_each_type_scales_inputs_and_reverts_outputs(tmp_path, data, want):
    path = write_affine(tmp_path / "net.zip", normalizer=data)
    assert answer(path) == pytest.approx(want, rel=1e-6)
    assert answer(path, normalize=False) == [20, 32]


@pytest.mark.parametrize("name", ["normalizer.bin", "scaler.zip", "stats"])
@pytest.mark.parametrize("model", ["model.zip", "trained.bin"])
def test_a_normalizer_beside_the_zip_counts_whatever_it_is_called(tmp_path, name, model):
    path = write_affine(tmp_path / model)
    (tmp_path / name).write_bytes(STANDARDIZE)
    assert answer(path) == answer(tmp_path) == [14, 22]


def test_two_must_agree(tmp_path):
    write_affine(tmp_path / "model.zip", normalizer=STANDARDIZE)
    (tmp_path / "normalizer.bin").write_bytes(STANDARDIZE)
    assert answer(tmp_path) == [14, 22]
    (tmp_path / "normalizer.bin").write_bytes(normalizer("STANDARDIZE", NO, [0, 0], [2, 4]))
    with pytest.raises(ModelError, match="normalizers differ"):
        answer(tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (STANDARDIZE[:-3], "truncated"),
        (b"\xfe\xff" + STANDARDIZE, "starts with the bytes fe ff"),
        (b"\xac\xed\0\5", "Java object"),
        (normalizer("CUSTOM", utf("com.acme.Scaler")), "com.acme.Scaler"),
        (normalizer("STANDARDIZE", NO, [1, np.nan], [1, 1]), "NaN"),
        (normalizer("STANDARDIZE", NO, [1, 2, 3], [1, 1, 1]), "3 statistics"),
        (normalizer("MULTI_STANDARDIZE", NO, ints(2, -1), *[[1, 1]] * 4), "scales input 1"),
    ],
    ids=range(7),
)
def test_a_bad_one_is_refused_unless_switched_off(tmp_path, data, message):
    path = write_affine(tmp_path / "net.zip", normalizer=data)
    with pytest.raises(ModelError, match=message):
        answer(path)
    assert answer(path, normalize=False) == [20, 32]


def test_vgg16_subtracts_its_three_means(tmp_path):
    config = stack(layer("CnnLossLayer"))
    path = write_zip(tmp_path / "net.zip", config, normalizer=normalizer("IMAGE_VGG16"))
    assert answer(path, np.zeros((1, 3, 1, 1))) == pytest.approx([-103.939, -116.779, -123.68])


def test_statistics_apply_along_axis_1_and_leave_padding_at_zero(tmp_path):
    config = stack(layer("RnnLossLayer"))
    path = write_zip(tmp_path / "net.zip", config, normalizer=STANDARDIZE)
    assert answer(path, [[[3, 5], [6, 10]]]) == [1, 2, 1, 2]
    got = ndserve.load(path).predict({"input": [[[3, 5], [6, 10]]], "input_mask": [[1, 0]]})
    assert got["output"].ravel().tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("statistics", [[1, 2], [1, 1, 2, 2]])
def test_statistics_fit_either_form_of_an_input(tmp_path, statistics):
    flatten = {"cnnToFeedForward": {"inputHeight": 1, "inputWidth": 2, "numChannels": 2}}
    config = stack(dense(4, 1), preprocessors={"0": flatten})
    data = normalizer("STANDARDIZE", NO, statistics, [1] * len(statistics))
    path = write_zip(tmp_path / "net.zip", config, [1, 10, 100, 1000, 0], normalizer=data)
    assert answer(path, [[2, 3, 5, 6]]) == answer(path, [[[[2, 3]], [[5, 6]]]]) == [4321]


def test_model_toml_can_stand_in_for_a_normalizer_but_not_join_it(tmp_path):
    write_affine(tmp_path / "model.zip")
    text = "[inputs.input]\nmean = [1, 2]\nstd = [2, 4]\n[outputs.output]\nmin = 1\nmax = 3\n"
    (tmp_path / "model.toml").write_text(text)
    assert answer(tmp_path) == [29, 45]
    assert "standardize" in ndserve.load(tmp_path).metadata["scaling"]["inputs"]["input"]
    (tmp_path / "normalizer.bin").write_bytes(STANDARDIZE)
    with pytest.raises(ModelError, match=r"both the normalizer and model\.toml"):
        answer(tmp_path)
