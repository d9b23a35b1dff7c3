"""Reads a file of word vectors: DL4J's, GloVe's, fastText's or Google's, packed or not."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import IO, TypeVar

import msgspec
import numpy as np

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.limits import Limits
from ndserve.core.signatures import JAVA_MAGIC, ZIP_ENTRY_MAGIC, read_head, refuse_pointer
from ndserve.core.source import Array
from ndserve.core.words import WordIndex, hash_words
from ndserve.formats.dl4j.arrays import Stream, read_float32, read_header
from ndserve.formats.dl4j.zips import open_zip
from ndserve.formats.word_rows import Block, parse_rows, refuse_truncated

_T = TypeVar("_T")

_CHUNK_BYTES = 1 << 20
_FIRST_WORDS = 256
_GZIP_MAGIC = b"\x1f\x8b"
_NOT_READ = {
    JAVA_MAGIC: "a Java object, which ndserve never opens; save it with writeWord2VecModel",
    b"\xba\x16\x4f\x2f": "a fastText model, which also makes vectors of words' parts; if the "
    "network saw only whole words' vectors, name its .vec file",
    b"\x80": "a Python pickle, which ndserve never opens; save it with save_word2vec_format",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8",
}
# writeWord2VecModel saves the first of these, and writeSequenceVectors the next two.
_TEXT, _ARRAY, _VOCABULARY = "syn0.txt", "syn0.bin", "vocabulary.json"
_CONFIG, _LABELS = "config.json", "labels.txt"


class Training(msgspec.Struct, rename="camel", frozen=True):
    """What DL4J's zip says of how its vectors were trained."""

    tokenizer_factory: str | None = None
    token_pre_processor: str | None = None
    unk: str | None = None


class _Word(msgspec.Struct):
    word: str
    index: int


class _Item(msgspec.Struct):
    json: str = msgspec.field(name="VocabItem")


class _Vocabulary(msgspec.Struct):
    items: list[_Item] = msgspec.field(name="VocabList")


@dataclass
class WordVectors:
    index: WordIndex
    # A row of zeros follows those of the words.
    vectors: Array
    first_words: list[bytes]
    training: Training = field(default_factory=Training)
    ignored: list[str] = field(default_factory=list)


def read_word_vectors(path: Path, limits: Limits) -> WordVectors:
    head = read_head(path)
    refuse_pointer(head, path.name)
    if head.startswith(ZIP_ENTRY_MAGIC):
        with open_zip(path) as archive:
            return _read_zip(archive, path.name, limits)
    try:
        with gzip.open(path) if head.startswith(_GZIP_MAGIC) else path.open("rb") as file:
            return _read_stream(file, path.name, limits)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ModelError(f"{path.name} is a damaged or truncated gzip: {error}") from None


def _read_stream(file: IO[bytes] | BufferedIOBase, name: str, limits: Limits) -> WordVectors:
    def read_chunks() -> Iterator[bytes]:
        total = 0
        while chunk := file.read(_CHUNK_BYTES):
            for start, what in () if total else _NOT_READ.items():
                if chunk.startswith(start):
                    raise ModelError(f"{name} is {what}")
            _check_size(name, total := total + len(chunk), limits)
            yield chunk

    stated, blocks = parse_rows(read_chunks(), name)
    found = _gather(blocks, name, limits)
    # Each of DL4J's writers states as many words as it writes.
    count = len(found.index)
    if stated and count < stated:
        raise refuse_truncated(name, count, stated)
    if stated not in (None, count):
        found.ignored.append(f"the {stated} words in the header of {name}, which has {count}")
    return found


def _gather(blocks: Iterator[Block], name: str, limits: Limits) -> WordVectors:
    # A large bytearray grows without being copied, so no header has to be there or be believed.
    values, hashes, first, size = bytearray(), bytearray(), list[bytes](), 0
    for words, rows in blocks:
        if not (is_finite := np.isfinite(rows).all(axis=1)).all():
            word = words[is_finite.argmin()].decode(errors="replace")
            raise ModelError(f"{name}: the vector of {quoted(word, 60)} holds NaN or infinity")
        values += rows.astype(np.float32, copy=False).tobytes()
        hashes += hash_words(words).tobytes()
        first += words[: _FIRST_WORDS - len(first)]
        size = rows.shape[1]
        _check_size(f"{name}, as float32,", len(values), limits)
    if not size:
        raise ModelError(f"{name} holds no word vectors")
    index = WordIndex(np.frombuffer(hashes, np.int64))
    if repeat := index.find_repeat():
        raise ModelError(
            f"{name} has the same word for its vectors {repeat[0] + 1} and {repeat[1] + 1}. DL4J "
            "refuses such a file, or gives the later words wrong vectors; remove one of the two"
        )
    values += bytes(4 * size)
    return WordVectors(index, np.frombuffer(values, np.float32).reshape(-1, size), first)


def _read_zip(archive: zipfile.ZipFile, name: str, limits: Limits) -> WordVectors:
    entries = archive.namelist()
    if _TEXT in entries and _LABELS in entries:
        raise ModelError(
            f"{name} holds paragraph vectors, which DL4J finds for a new text by training and not "
            "in a table. If the network saw only words' vectors, save them with writeWord2VecModel"
        )
    if _TEXT in entries:
        with archive.open(_TEXT) as file:
            found = _read_stream(file, f"{_TEXT} in {name}", limits)
    elif _ARRAY in entries and _VOCABULARY in entries:
        found = _gather(_read_array(archive, name, limits), name, limits)
    else:
        raise ModelError(
            f"{name} is not DL4J's zip of word vectors: it has no {_TEXT}, only {listed(entries)}. "
            "If one of those holds the vectors, unpack it"
        )
    if _CONFIG in entries:
        config = _read_entry(archive, _CONFIG, limits)
        found.training = _decode(config, Training, f"{_CONFIG} in {name}")
    return found


def _read_array(archive: zipfile.ZipFile, name: str, limits: Limits) -> Iterator[Block]:
    place = f"{_VOCABULARY} in {name}"
    items = _decode(_read_entry(archive, _VOCABULARY, limits), _Vocabulary, place).items
    by_row = {x.index: x.word.encode() for x in (_decode(y.json, _Word, place) for y in items)}
    del items
    with archive.open(_ARRAY) as file:
        stream = Stream(file, archive.getinfo(_ARRAY).file_size, f"{_ARRAY} in {name}")
        header = read_header(stream)
        count, size = header.shape if len(header.shape) == 2 else (0, 0)
        is_whole = 0 < count * size == header.count and (count == 1 or header.strides[0] == size)
        if not (is_whole and count == len(by_row) and by_row.keys() == set(range(count))):
            stream.refuse_damaged(f"expected a row for each of the {len(by_row)} words, in C order")
        step = max(1, _CHUNK_BYTES // (4 * size))
        for start in range(0, count, step):
            words = [by_row[row] for row in range(start, min(start + step, count))]
            yield words, read_float32(stream, header.dtype, (len(words), size), "C")


def _read_entry(archive: zipfile.ZipFile, entry: str, limits: Limits) -> bytes:
    _check_size(entry, archive.getinfo(entry).file_size, limits)
    return archive.read(entry)


def _decode(text: bytes | str, kind: type[_T], place: str) -> _T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{place} is damaged: {quoted(str(error))}") from None


def _check_size(name: str, size: int, limits: Limits) -> None:
    if size > limits.max_entry_bytes:
        raise ModelError(str(limits.refuse("max_entry_bytes", f"{name} has {size} bytes or more")))
