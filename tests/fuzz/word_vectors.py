"""Files of word vectors, in each form that is read."""

import gzip

from ndserve import Limits
from ndserve.formats.word_vectors import read_word_vectors
from tests.fuzz.mutations import mutate_bytes
from tests.support.words import (
    WORDS,
    as_binary,
    as_text,
    encode_word,
    list_sequence_entries,
    list_word2vec_entries,
    write_entries,
)

_LIMITS = Limits(max_entry_bytes=1 << 24)


def seeds(scratch):
    yield as_text()
    yield as_text(header="10 4 40\r\n", end=" \r\n", spell=encode_word)
    yield as_binary()
    yield as_binary(end=b"")
    yield gzip.compress(as_binary(), mtime=0)
    for entries in list_word2vec_entries(unk="UNK"), list_sequence_entries():
        yield write_entries(scratch / "seed.zip", entries).read_bytes()


def mutate(data, random, scratch):
    if not data.startswith(b"PK") or random.random() < 0.2:
        return mutate_bytes(data, random)
    # A zip's checksums would hide any change to its entries.
    entries = list_sequence_entries() if b"syn0.bin" in data else list_word2vec_entries(unk="UNK")
    name = sorted(entries)[int(random.random() * len(entries))]
    entry = entries[name] if isinstance(entries[name], bytes) else entries[name].encode()
    entries[name] = mutate_bytes(entry or b" ", random)
    return write_entries(scratch / "mutant.zip", entries).read_bytes()


def run(data, scratch):
    (path := scratch / "vectors").write_bytes(data)
    found = read_word_vectors(path, _LIMITS)
    assert len(found.vectors) == len(found.index) + 1
    assert found.index.find(found.first_words).tolist() == list(range(len(found.first_words)))
    found.vectors[found.index.find(word.encode() for word in WORDS)]
