import gzip
import tracemalloc

import numpy as np
import pytest

from ndserve import Limits, ModelError
from ndserve.core.limits import OFFLINE_LIMITS
from ndserve.formats import word_vectors
from ndserve.formats.word_vectors import read_word_vectors
from tests.support.words import (
    TABLE,
    as_binary,
    as_text,
    encode_word,
    list_sequence_entries,
    list_word2vec_entries,
    write_entries,
)

FILES = {
    "dl4j": as_text(header="10 4 40\n", spell=encode_word),
    "unpadded base64": as_text(spell=lambda word: encode_word(word).rstrip("=")),
    "glove": as_text(),
    "no last line feed": as_text().rstrip(),
    "windows": b"\xef\xbb\xbf" + as_text(header="10 4\r\n", end="\r\n") + b"\r\n",
    "fasttext": as_text(header="10 4\n", end=" \n"),
    "a title": as_text(header="vectors\n"),
    "gzip": gzip.compress(as_text(header="10 4\n")),
    "google": as_binary(),
    "google with no line feeds": as_binary(end=b""),
    "google in gzip": gzip.compress(as_binary()),
    "word2vec zip": list_word2vec_entries(),
    "sequence zip": list_sequence_entries(),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(data, limits=OFFLINE_LIMITS):
        path = tmp_path / "words"
        write_entries(path, data) if isinstance(data, dict) else path.write_bytes(data)
        return read_word_vectors(path, limits)

    return write_and_read


def assert_holds(found, table):
    rows = found.index.find(word.encode() for word in [*table, "no such word"])
    assert rows.tolist() == [*range(len(table)), -1]
    values = np.stack(list(table.values()))
    np.testing.assert_array_equal(found.vectors[rows], np.pad(values, [(0, 1), (0, 0)]))


@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_table(read, form):
    found = read(FILES[form])
    assert_holds(found, TABLE)
    assert not found.ignored


@pytest.mark.parametrize("seed", range(20))
def test_odd_words_and_values_survive_any_cut_into_chunks(read, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(word_vectors, "_CHUNK_BYTES", int(random.integers(200, 400)))
    words = ("".join(random.choice(list('ab#"\t\x85\xa0é語😀7'), 4)) + "x" for _ in range(200))
    # These bytes hold spaces and line feeds.
    size = int(random.integers(1, 7))
    table = {x: random.choice([10, 32, 48, 63], 4 * size).astype("u1").view("<f4") for x in words}
    table = {"first": np.full(size, 0.5, "f4")} | table
    for data in as_text(table), as_binary(table), as_binary(table, b""):
        assert_holds(read(data), table)


def test_numbers_may_be_spelt_in_any_usual_way(read):
    expected = {"a": np.array([0.5, 1, -0.001, 2], "f4")}
    assert_holds(read(b"a 0.5 1 -1.0E-3 2e0\n"), expected)
    assert_holds(read(b"a .5  +1 -00.001 2.\n"), expected)


def test_words_that_python_hashes_alike_are_told_apart(read):
    assert read(b"ab 0.5\n").index.find(["\u6261".encode()]).tolist() == [-1]


def test_more_words_than_the_header_says_are_read_with_a_note(read):
    found = read(as_text(header="9 4\n"))
    assert_holds(found, TABLE)
    assert found.ignored == ["the 9 words in the header of words, which has 10"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no word vectors"),
        (b"3 4\n", "holds no word vectors"),
        (b"a 0.1 0.2\nb 0.1\n", "line 2 is 'b 0.1', with 2 field.*a word and 2 numbers"),
        (b"2 3\na 0.1 0.2\nb 0.1 0.2\n", "line 2 .*a word and 3 numbers"),
        (b"a 0.1 0.2\n\nnew york 0.1 0.2\n", "line 3 is 'new york"),
        (b"a 0.1\nb\n", "line 2 is 'b'"),
        (b"a\t0.1\t0.2\n", "line 1 .*replace the tabs with spaces"),
        (b"1 2\na\t0.1 0.2\n", "line 2 .*replace the tabs with spaces"),
        (as_text(header="11 4\n"), "truncated: it has 10 of its 11 words.*first line to 10"),
        (as_text(header="11 4 40\n"), "truncated"),
        (b"a 0,1 0,2\n", "line 1"),
        (b"a 0.1] [0.2\n", "line 1"),
        (b"a 0.1\nb NaN\n", "the vector of 'b' holds NaN"),
        (b"a 0.1\nb 1e99\n", "the vector of 'b' holds NaN or infinity"),
        (b"a 0.1\nb 0.2\nB64:YQ== 0.3\nb 0.4\n", "the same word for its vectors 1 and 3"),
        (b"B64:Y 0.1\n", "damaged: 'B64:Y' is not base64"),
        (as_binary()[:-9], "truncated: it has 9 of its 10 words"),
        (as_binary() + b"more", "goes on after the 10 words"),
        (as_binary().replace(b"10 4", b"10 3", 1), "damaged"),
        (gzip.compress(as_text())[:-20], "truncated gzip"),
        (as_text().decode().encode("utf-16"), "UTF-16"),
        (b"\xac\xed\0\5", "a Java object"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "a fastText model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (list_word2vec_entries() | {"labels.txt": ""}, "paragraph vectors"),
        (list_word2vec_entries(unk=3), "config.json in words is damaged"),
        (list_sequence_entries() | {"vocabulary.json": '{"VocabList": []}'}, "the 0 words"),
        ({"glove.6B.50d.txt": as_text()}, "only 'glove.6B.50d.txt'.*unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(read, data, message):
    with pytest.raises(ModelError, match=message):
        read(data)


def test_a_file_cannot_unpack_past_the_limit(read):
    with pytest.raises(ModelError, match="--max-entry-bytes"):
        read(gzip.compress(b"a 0.5\n" + b"\n" * 9000), Limits(max_entry_bytes=8000))
    with pytest.raises(ModelError, match="line 2 is over the limit"):
        read(gzip.compress(b"a 0.5\n" + b"b" * (9 << 20)))


def test_a_large_table_is_held_once(tmp_path):
    row = np.full(300, 0.25, "<f4").tobytes()
    path, count = tmp_path / "large.bin", 40_000
    path.write_bytes(b"%d 300\n" % count + b"".join(b"w%d %s" % (n, row) for n in range(count)))
    tracemalloc.start()
    try:
        found = read_word_vectors(path, OFFLINE_LIMITS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * found.vectors.nbytes
