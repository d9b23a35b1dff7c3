import json
import shutil
import tomllib
import tracemalloc

import numpy as np
import pytest

from ndserve import InputError, ModelError, layers, load
from ndserve.processing import words
from tests.support.paths import SHARED
from tests.support.server import serving
from tests.support.words import (
    SIZE,
    STATED,
    TABLE,
    TEXTS,
    as_binary,
    as_text,
    list_word2vec_entries,
    look_up,
    make_cnn,
    make_rnn,
    run_cnn,
    run_rnn,
    write_entries,
    write_folder,
)
from tests.support.zips import dense, stack, write_zip

CASE = SHARED / "dl4j-pipelines" / "word2vec_sentence_cnn"
IMAGE = (1, None, None)


def predict(folder, texts, **text):
    [output] = load(folder, settings={"text": text}).predict(texts).values()
    return output


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-5, strict=False)
    assert np.shape(got) == np.shape(expected)


def pad(rows, length=None):
    length = length or max(map(len, rows))
    return np.array([np.pad(row, [(0, length - len(row)), (0, 0)]) for row in rows])


@pytest.fixture
def echo(tmp_path):
    """A network that gives its input, as [rows, words, values]."""
    write_folder(tmp_path, [layers.Dropout()], (None, SIZE))
    return tmp_path


@pytest.mark.parametrize(
    ("shape", "layout", "arrange"),
    [
        ((None, SIZE), None, lambda x: x),
        ((SIZE, None), None, lambda x: x.swapaxes(1, 2)),
        ((1, None, SIZE), None, lambda x: x[:, None]),
        ((1, SIZE, None), None, lambda x: x.swapaxes(1, 2)[:, None]),
        (IMAGE, "along_width", lambda x: x.swapaxes(1, 2)[:, None]),
        ((7, SIZE), None, lambda x: pad(x, 7)),
    ],
)
def test_the_layout_follows_from_the_input(tmp_path, shape, layout, arrange):
    write_folder(tmp_path, [layers.Dropout()], shape, layout=layout)
    assert_close(predict(tmp_path, TEXTS), arrange(pad([look_up(text) for text in TEXTS])))


def test_kernels_that_span_a_vector_tell_the_layout(tmp_path):
    weights = write_folder(tmp_path, make_cnn((SIZE, 3), (SIZE, 1)), IMAGE)
    weights["layer0/W"] = weights["layer0/W"].swapaxes(2, 3)
    assert_close(predict(tmp_path, TEXTS), [run_cnn(weights, look_up(text)) for text in TEXTS])


@pytest.mark.parametrize("seed", range(3))
def test_no_sentence_changes_the_answer_of_another(tmp_path, seed):
    weights, random = write_folder(tmp_path, make_cnn(), IMAGE), np.random.default_rng(seed)
    choices = ["The", "parcel!", "was", "late", "café", "zebra"]
    texts = [" ".join(["the", *random.choice(choices, random.integers(4))]) for _ in range(300)]
    assert_close(predict(tmp_path, texts), [run_cnn(weights, look_up(text)) for text in texts])


@pytest.mark.parametrize(("padding", "length"), [(None, 5), ("longest", 5), ("max_tokens", 9)])
def test_padding_reaches_a_convolution_as_in_dl4js_batches(tmp_path, padding, length):
    weights = write_folder(tmp_path, make_cnn(), IMAGE, padding=padding, max_tokens=9)
    # DL4J pools every window that holds a word.
    rows = [look_up(text) for text in TEXTS]
    expected = [run_cnn(weights, row, min(len(row) + 1, length)) for row in rows]
    assert_close(predict(tmp_path, TEXTS), expected)


@pytest.mark.parametrize("channels_last", [False, True])
def test_an_output_for_each_step_is_padded_with_zeros(tmp_path, channels_last):
    shape = (None, SIZE) if channels_last else (SIZE, None)
    weights = write_folder(tmp_path, make_rnn(channels_last=channels_last), shape)
    expected = pad([run_rnn(weights, look_up(text)) for text in TEXTS])
    assert_close(predict(tmp_path, TEXTS), expected if channels_last else expected.swapaxes(1, 2))


def test_a_dense_network_takes_the_mean(tmp_path):
    write_folder(tmp_path, [layers.Dropout()], (SIZE,), pooling="mean")
    texts = [*TEXTS, "late " * 1500 + "the " * 700]
    assert_close(predict(tmp_path, texts), [look_up(text).mean(0) for text in texts])


def test_unit_vectors_leave_zeros_as_they_are(echo):
    (echo / "vectors.txt").write_text("a 3.0 0 4 0\nb 0 0 0 0\n")
    assert_close(predict(echo, "a b", unit_vectors=True), [[[0.6, 0, 0.8, 0], [0, 0, 0, 0]]])


def test_unknown_words_are_removed_or_replaced(echo):
    the, zeros = TABLE["the"], np.zeros(SIZE)
    assert_close(predict(echo, "42 the"), [[the]])
    assert_close(predict(echo, "42 the", unknown_words="zeros"), [[zeros, the]])
    assert_close(predict(echo, "42 the", unknown_words="unk"), [[TABLE["UNK"], the]])
    write_entries(echo / "w.zip", list_word2vec_entries(unk="was"))
    assert_close(predict(echo, "42", unknown_words="unk", vectors="w.zip"), [[TABLE["was"]]])
    (echo / "vectors.txt").write_bytes(as_text({"the": the}))
    assert_close(predict(echo, "42 the", unknown_words="unk"), [[zeros, the]])


def test_a_text_is_cut_after_its_unknown_words_are_removed(echo):
    texts = ["x the y was z", "the was late", "unheard " * 2000 + "the parcel late"]
    answer = load(echo, settings={"text": {"max_tokens": 2}}).predict(texts)
    assert answer.truncated == [1, 2]
    assert_close(*answer.values(), [look_up(text)[:2] for text in texts])


def test_a_long_text_is_read_only_as_far_as_it_counts(echo, monkeypatch):
    model, sizes, split = load(echo, settings={"text": {"max_tokens": 9}}), [], words.split_words
    monkeypatch.setattr(words, "split_words", lambda x, y: sizes.append(len(x)) or split(x, y))
    assert model.predict("the parcel " * 1_000_000).truncated == [0]
    assert 0 < sum(sizes) < 10_000


def test_many_long_texts_are_never_vectors_all_at_once(tmp_path):
    write_folder(tmp_path, [layers.GlobalPooling(channels_last=True)], (None, 300))
    (tmp_path / "vectors.txt").write_bytes(as_text({"a": np.full(300, 0.5)}))
    model = load(tmp_path)
    tracemalloc.start()
    try:
        [output] = model.predict(["a " * 256] * 512).values()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert output.shape == (512, 300)
    assert peak < 512 * 256 * 300 * 4 / 8


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["the parcel was", "zebra 42"], "row 1, 'zebra 42', has no known word"),
        ([""], "row 0, '', has no known word"),
        (["the parcel was", "the odd parcel"], "row 1, .* has 2 known words.* at least 3"),
        ([["the parcel was", "the parcel was"]], "got pairs"),
    ],
)
def test_a_sentence_that_dl4j_cannot_run_is_refused_by_its_row(tmp_path, texts, message):
    write_folder(tmp_path, make_cnn(mode="truncate"), IMAGE)
    with pytest.raises(InputError, match=message):
        predict(tmp_path, texts)


@pytest.mark.parametrize(
    ("shape", "missing", "lines"),
    [
        ((None, SIZE), {"preprocessor": None}, ["preprocessor = <", "CnnSentenceDataSetIterator"]),
        ((None, SIZE), {"unit_vectors": None}, ["unit_vectors = <", "sentiment example"]),
        (IMAGE, {}, ['layout = <"along_height" for [N, 1, T, D] or "along_width"']),
        ((SIZE,), {}, ['pooling = <"mean"']),
    ],
)
def test_what_no_file_says_is_asked_for_and_arrays_still_run(tmp_path, shape, missing, lines):
    write_folder(tmp_path, [layers.Dropout()], shape, **missing)
    with pytest.raises(InputError) as refusal:
        predict(tmp_path, TEXTS)
    assert all(line in str(refusal.value) for line in lines)
    with pytest.raises(tomllib.TOMLDecodeError):
        tomllib.loads(str(refusal.value).partition("\n")[2])
    array = np.ones((1, *(size or 2 for size in shape)))
    assert_close(predict(tmp_path, array), array)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ({"vectors": "../vectors.txt"}, "a path inside the model's folder"),
        ({"vectors": "/vectors.txt"}, "a path inside the model's folder"),
        ({"vectors": "other.txt"}, "no such file"),
        ({"vectors": "short.txt"}, "have 2 values, and no sentence of them runs"),
        ({"layout": "along_height"}, r"gives \[N, 1, T, D\], but .* takes \[N, T, D\]"),
        ({"pooling": "mean"}, r"gives \[N, D\]"),
        ({"pooling": "max"}, 'can only be "mean"'),
        ({"normalize": False}, "use unit_vectors"),
        ({"padding": "max_tokens"}, "needs max_tokens"),
        ({"max_tokens": 7}, "takes only 6"),
    ],
)
def test_wrong_settings_fail_the_load(tmp_path, text, message):
    write_folder(tmp_path, [layers.Dropout()], (6, SIZE), padding=None)
    (tmp_path / "short.txt").write_text("a 0.1 0.2\n")
    with pytest.raises(ModelError, match=message):
        load(tmp_path, settings={"text": text})


@pytest.mark.parametrize("model", ["model.zip", "reviews.zip"])
@pytest.mark.parametrize("name", ["word2vec.zip", "vectors.bin", "means.txt"])
def test_vectors_beside_a_zip_are_no_model_and_no_normalizer(tmp_path, model, name):
    folder = tmp_path / "reviews"
    write_zip(folder / model, stack(dense(SIZE, 1)), [1, 1, 1, 1, 0])
    write_entries(folder / "word2vec.zip", list_word2vec_entries())
    (folder / "vectors.bin").write_bytes(as_binary())
    (folder / "means.txt").write_bytes(as_text())
    text = STATED | {"vectors": name, "pooling": "mean"}
    loaded = load(folder, settings={"text": text})
    assert loaded.metadata["ignored"] == []
    assert_close(*loaded.predict("the parcel").values(), [[look_up("the parcel").mean(0).sum()]])


def test_a_version_has_its_own_vectors_or_its_folders_and_they_count_in_its_revision(echo):
    (echo / "1").mkdir()
    (echo / "model.onnx").rename(echo / "1" / "model.onnx")
    before = load(echo).metadata["revision"]
    assert_close(predict(echo, "the"), [[TABLE["the"]]])
    (echo / "1" / "vectors.txt").write_text("the 1.5 2 3 4")
    assert_close(predict(echo, "the"), [[[1.5, 2, 3, 4]]])
    assert load(echo).metadata["revision"] != before


def test_an_export_serves_texts_once_its_vectors_lie_beside_it(ndserve, tmp_path):
    weights = write_folder(tmp_path / "cnn", make_cnn(), IMAGE, max_tokens=3)
    (moved := tmp_path / "moved").mkdir()
    code, said = ndserve("export cnn -o moved/model.onnx")
    assert (code, "'vectors.txt'" in said) == (0, True)
    assert "do not lie beside it" in load(moved).metadata["ignored"][0]
    with pytest.raises(InputError, match="Copy that file"):
        predict(moved, TEXTS)
    shutil.copy("cnn/vectors.txt", moved)
    assert_close(predict(moved, TEXTS), [run_cnn(weights, look_up(text)[:3]) for text in TEXTS])


def test_an_int8_export_is_calibrated_on_texts_and_takes_them(ndserve, tmp_path):
    weights = write_folder(tmp_path / "cnn", make_cnn(), IMAGE)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS * 10))
    code, said = ndserve("export cnn -o small.onnx --precision int8 --calibrate texts.txt")
    assert code == 0, said
    shutil.copy("cnn/vectors.txt", tmp_path)
    expected = [run_cnn(weights, look_up(text)) for text in TEXTS]
    np.testing.assert_allclose(predict("small.onnx", TEXTS), expected, atol=0.05)


def test_run_and_every_body_give_the_same(ndserve, tmp_path):
    weights = write_folder(tmp_path / "cnn", make_cnn(), IMAGE, "abc", max_tokens=4)
    expected = np.array([run_cnn(weights, look_up(text)[:4]) for text in TEXTS])
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    code, said = ndserve("run cnn texts.txt -o out.npz")
    assert (code, "1 row(s) were cut to the model's 4 tokens: line 1" in said) == (0, True)
    assert_close(np.load("out.npz")["output"], expected)
    with serving(tmp_path / "cnn") as server:
        answer = server.post("/models/cnn/classify?top=1", json={"inputs": TEXTS}).json()
        assert [row[0]["label"] for row in answer["classes"]] == [
            "abc"[n] for n in expected.argmax(1)
        ]
        assert answer["truncated"] == [0]
        plain = {"content": TEXTS[1], "headers": {"Content-Type": "text/plain"}}
        array = {"json": {"inputs": look_up(TEXTS[1])[None, None].tolist()}}
        for body in [plain, array] * 20:
            answer = server.post("/models/cnn/predict", **body).json()
            assert_close(np.ravel(answer["outputs"]["output"]["data"]), expected[1])
        tensor = {"name": "text", "datatype": "BYTES", "shape": [4], "data": TEXTS}
        answer = server.post("/v2/models/cnn/infer", json={"inputs": [tensor]}).json()
        assert_close(answer["outputs"][0]["data"], expected.ravel())


@pytest.mark.skipif(not CASE.exists(), reason="needs the shared folder")
@pytest.mark.parametrize("vectors", ["text/vectors.txt", "text/word2vec.zip"])
@pytest.mark.parametrize("padding", [{}, {"padding": "max_tokens", "max_tokens": 5}])
def test_the_recorded_batch_matches_dl4j(vectors, padding):
    case = json.loads((CASE / "case.json").read_text())
    text = STATED | {"vectors": vectors, "unit_vectors": True} | padding
    assert_close(predict(CASE, case["texts"], **text), case["outputs"]["mood"])
