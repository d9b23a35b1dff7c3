"""Our cutting and joining of rows, against the tokenizers library's own on the whole texts."""

import random
import string

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from ndserve import ModelError
from ndserve.core.text import SavedTokenizer, TextSpec
from ndserve.processing.tokenizer import HubTokenizer

WORDS = ["the", "river", "unbelievable", "Дом", "河", "é", "🙂", "[SEP]", "x" * 130, ".", "don't"]
GAPS = [" "] * 12 + ["", "\n", "\t ", " " * 40]
MARKS = ["[UNK]", "[CLS]", "[SEP]"]


def train(kind):
    if kind == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
        trainer = trainers.WordPieceTrainer(vocab_size=90, special_tokens=MARKS)
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1))
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=280, special_tokens=MARKS, initial_alphabet=alphabet
        )
    else:
        # It has no special tokens around a text.
        pieces = [*MARKS, *"▁thexrivu.", "▁the", "river", "xxx", "xxxxxxx"]
        tokenizer = Tokenizer(models.Unigram([(x, -1 - len(x) / 9) for x in pieces], 0))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        return tokenizer
    trainer.show_progress = False
    tokenizer.train_from_iterator([*WORDS, *string.ascii_lowercase], trainer)
    return tokenizer


def wrap(tokenizer, most, side=None):
    return HubTokenizer(TextSpec(SavedTokenizer(tokenizer.to_str()), most, side))


def draw_text(draw, *counts):
    return "".join(draw.choice(WORDS) + draw.choice(GAPS) for _ in range(draw.choice(counts)))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "unigram"])
def test_rows_have_the_librarys_tokens(kind, side):
    library, draw = train(kind), random.Random(kind + side)
    for most in (9, 16, 41):
        ours = wrap(library, most, side)
        library.enable_truncation(most, direction=side)
        rows = [(draw_text(draw, 0, 1, 3, 8, 20, 600),) for _ in range(40)]
        rows += [(draw_text(draw, 0, 1, 4, 9), draw_text(draw, 0, 2, 5, 9, 90)) for _ in range(40)]
        rows += [(draw_text(draw, 90), "the " * 20)]
        for row, found in zip(rows, ours.encode(rows), strict=True):
            expected = library.encode(*row)
            assert (found.ids.tolist(), found.types.tolist()) == (expected.ids, expected.type_ids)
            assert found.is_truncated == bool(expected.overflowing)


def test_of_two_long_texts_the_longer_gets_the_odd_token():
    library, draw = train("wordpiece"), random.Random(0)
    rows = [(draw_text(draw, 100, 200), draw_text(draw, 100, 200)) for _ in range(40)]
    found = wrap(library, 64).encode(rows)
    library.enable_truncation(64)
    assert [x.types.tolist() for x in found] == [library.encode(*row).type_ids for row in rows]


@pytest.mark.parametrize("run", [" " * 300_000, "\n \t" * 100_000, "x" * 300_000])
def test_words_after_a_long_run_without_tokens_are_found(run):
    library, text = train("wordpiece"), f"the {run} river"
    [found] = wrap(library, 16).encode([(text,)])
    assert (found.ids.tolist(), found.is_truncated) == (library.encode(text).ids, False)


@pytest.mark.parametrize("unit", ["the river ", " ", "x", "河", "\u200b"])
def test_little_of_a_huge_text_reaches_the_library(unit):
    ours, read = wrap(train("wordpiece"), 16), []
    library = ours._tokenizer

    class Counting:
        def encode_batch_fast(self, texts, **options):
            read.extend(map(len, texts))
            return library.encode_batch_fast(texts, **options)

    ours._tokenizer = Counting()
    [found] = ours.encode([(unit * (10_000_000 // len(unit)),)])
    assert sum(read) < 50_000
    assert found.is_truncated == (unit not in " x")


def test_a_length_that_leaves_no_room_and_a_damaged_file_are_refused():
    with pytest.raises(ModelError, match="max_tokens is 2"):
        wrap(train("wordpiece"), 2)
    with pytest.raises(ModelError, match=r"tokenizer\.json cannot be used"):
        HubTokenizer(TextSpec(SavedTokenizer("{}"), 16))
