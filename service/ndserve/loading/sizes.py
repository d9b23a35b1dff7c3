"""Estimates a model's memory from its files, and the part of it that is not its graph."""

from contextlib import suppress

from ndserve.core.card import Card
from ndserve.core.errors import ModelError
from ndserve.core.signatures import read_head
from ndserve.formats.dl4j.arrays import Stream, read_header
from ndserve.formats.dl4j.zips import COEFFICIENTS, is_dl4j_zip, open_zip
from ndserve.formats.model_files import ModelFiles
from ndserve.loading.model_search import list_weight_files

# A tokenizer's tables take about this many times the size of its JSON.
_TOKENIZER_COPIES = 10
# The index of word vectors has a hash and a row for each word.
_WORD_BYTES = 16


def count_stored_bytes(files: ModelFiles) -> int:
    """Count the weights without reading them. Files that are damaged count for nothing."""
    if (path := files.model) is None:
        return 0
    with suppress(ModelError, OSError, KeyError):
        if not is_dl4j_zip(path, read_head(path)):
            return sum(file.stat().st_size for file in list_weight_files(path))
        with (
            open_zip(path) as archive,
            archive.open(entry := archive.getinfo(COEFFICIENTS)) as file,
        ):
            return 4 * read_header(Stream(file, entry.file_size, COEFFICIENTS)).count
    return 0


def estimate_text_bytes(card: Card) -> int:
    if card.text and (words := card.text.words):
        return int(words.vectors.nbytes) + _WORD_BYTES * len(words.index)
    return _TOKENIZER_COPIES * len(card.text.tokenizer.json) if card.text else 0
