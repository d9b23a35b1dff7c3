"""The texts that the text models are asked about. Both environments import this."""

_WORDS = "the old river ran past a small house and every bird sang to good people".split()


def write_prose(words, step=1):
    """The order drifts, so that a cut at the wrong place or on the wrong side shows."""
    return " ".join(_WORDS[(i * step + i * i // 37) % len(_WORDS)] for i in range(words))


TEXTS = {
    "short": "Hello.",
    "sentence": "The film was good, but the river house was not.",
    "empty": "",
    "spaces only": " \t ",
    "outer spaces": "  the old house \n",
    "inner spaces": "the  old\t\thouse\r\n\r\nby the\u00a0river",
    "capitals": "THE Old House, İstanbul, ΟΔΟΣ, Straße",
    "accents": "Café crème, cafe\u0301, naïve ﬁne Ａ²",
    "Cyrillic": "Старый дом на реке.",
    "Chinese and Japanese": "河边的老房子。川のそばの古い家です。",
    "Arabic, Hindi and Thai": "البيت القديم पुराना घर บ้านเก่า",
    "emoji": "good 👍🏽 people 👩‍👩‍👧",
    "controls": "the\x00old\x07 house\u200b\ufeff\ufffd",
    "BERT's marks": "[CLS] a [MASK] ran[SEP] past [PAD] [UNK] [sep]",
    "RoBERTa's marks": "<s>a <mask> ran</s> past <pad> <unk> <MASK>",
    "long word": "a " + "riverbird" * 30 + " sang",
    "paragraph": write_prose(150),
    "overlong": write_prose(700),
    # A cut by characters that comes before the tokenizer would lose the last words of these.
    "late words": "the" + " " * 150_000 + "old house",
    "overlong word": "the " + "o" * 20_000 + " house",
}

PAIRS = {
    "short": ("Where is the house?", "The old house is by the river."),
    "unrelated": ("Where is the house?", "Every bird sang."),
    "empty first": ("", "The old house."),
    "empty second": ("The old house.", ""),
    "both empty": ("", ""),
    "outer spaces": (" the house ", "\nthe river "),
    "non-Latin": ("Где дом?", "河边的老房子"),
    "marks": ("a [SEP] bird", "a </s> house"),
    "overlong first": (write_prose(700), "The old house."),
    "overlong second": ("Where is the house?", write_prose(700)),
    # With an odd number of places left, the side that was longer keeps one more token.
    "both overlong": (write_prose(600), write_prose(700, step=3)),
    "both overlong, the first more": (write_prose(700, step=3), write_prose(600)),
}
