"""Runs a tokenizer.json, and cuts and joins its results as transformers does.

The library could cut and join by itself, but only after it has read the whole of a text, and it
would read a query again for each document.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from tokenizers.normalizers import BertNormalizer, Lowercase
from tokenizers.normalizers import Sequence as Normalizers
from tokenizers.pre_tokenizers import ByteLevel

from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.text import TextRow, TextSpec, Tokens

# These many characters are read for each token that is wanted: the first, and then more if need be.
_WINDOWS = (6, 24, 256)
# A window may end within a word, which changes only the last tokens. So these many are spare.
_SPARE_TOKENS = 128
# A run that is this long, and gave next to no tokens, is white space or one unknown word.
_RUN, _RUN_KEPT = re.compile(r"\s+|[A-Za-z0-9]+"), 512
_REPEAT = 64


class UnusableTokenizer(ModelError):
    """The file is JSON, and not what the tokenizers library saves."""


class _Piece(NamedTuple):
    """One place in a row: a special token, or else the text with this index in the row."""

    token: int
    text: int | None
    type: int


class _Read(NamedTuple):
    ids: list[int]
    is_whole: bool
    # This is the whole text's number of tokens, which is estimated where only a part was read.
    length: int


class HubTokenizer:
    def __init__(self, spec: TextSpec) -> None:
        self._spec = spec
        try:
            self._tokenizer = tokenizer = tokenizers.Tokenizer.from_str(spec.tokenizer.json)
            self._side = spec.truncation_side or (tokenizer.truncation or {}).get("direction")
            _configure(tokenizer, spec)
            self._templates = {count: self._find_template(count) for count in (1, 2)}
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            # A panic in the library is no `Exception`.
            raise UnusableTokenizer(
                f"tokenizer.json cannot be used: {quoted(str(error), 300)}"
            ) from None
        self._rooms = {
            count: spec.max_tokens - sum(piece.text is None for piece in template)
            for count, template in self._templates.items()
        }
        if self._rooms[1] < 1 or self._rooms[2] < 0:
            raise ModelError(
                f"text.max_tokens is {spec.max_tokens}, which the special tokens fill by themselves"
            )

    def encode(
        self, rows: Sequence[TextRow], max_document_tokens: int | None = None
    ) -> list[Tokens]:
        found = self._read({text for row in rows for text in row}, _WINDOWS)
        unsure = (row for row in rows if self._needs_lengths([found[text] for text in row]))
        found |= self._read({text for row in unsure for text in row}, _WINDOWS[-1:])
        return [self._join([found[text] for text in row], max_document_tokens) for row in rows]

    def count_prompt(self, prompt: str) -> int:
        """sentence-transformers counts all but the special token that ends a row."""
        [tokens] = self.encode([(prompt,)])
        return len(tokens.ids) - (self._templates[1][-1].text is None)

    def _find_template(self, count: int) -> list[_Piece]:
        # A vocabulary for proteins, say, need have no Latin letters but its own.
        probe = self._tokenizer.decode(list(range(min(self._tokenizer.get_vocab_size(), 200))))
        sample = self._tokenizer.encode(probe or "a", (probe or "a") if count == 2 else None)
        types = [kind * self._spec.tokenizer.gives_types for kind in sample.type_ids]
        places = zip(sample.ids, sample.sequence_ids, types, strict=True)
        pieces: list[_Piece] = []
        for piece in map(_Piece._make, places):
            if piece.text is None or piece.text not in [x.text for x in pieces]:
                pieces.append(piece)
        if sum(piece.text is not None for piece in pieces) != count:
            raise ValueError("it gives no tokens")
        return pieces

    def _read(self, texts: Collection[str], windows: Sequence[int]) -> dict[str, _Read]:
        """Tokenize as much of each text as can reach the model."""
        found, wanted = dict[str, _Read](), self._spec.max_tokens + _SPARE_TOKENS
        for characters in windows:
            if not texts:
                break
            taken = ((text, self._take_window(text, characters * wanted)) for text in texts)
            parts = {text: part for text, part in taken if part}
            try:
                encodings = self._tokenizer.encode_batch_fast(
                    [part for part, _ in parts.values()], add_special_tokens=False
                )
            except Exception as error:
                # A vocabulary need have no token for what it does not know.
                raise InputError(f"the tokenizer refuses a text: {quoted(str(error))}") from None
            for (text, (_, share)), encoding in zip(parts.items(), encodings, strict=True):
                found[text] = _Read(encoding.ids, share == 1, int(len(encoding) / share))
            done = {x for x in parts if found[x].is_whole or len(found[x].ids) >= wanted}
            texts = [text for text in texts if text not in done]
        return found

    def _needs_lengths(self, texts: Sequence[_Read]) -> bool:
        """Tell whether a pair has an odd token for its longer text, and which that is is unsure."""
        if len(texts) == 1 or self._rooms[2] % 2 == 0:
            return False
        first, second = texts
        if first.is_whole and (second.is_whole or len(first.ids) + _SPARE_TOKENS < len(second.ids)):
            return False
        return not (second.is_whole and len(second.ids) + _SPARE_TOKENS < len(first.ids))

    def _take_window(self, text: str, size: int) -> tuple[str, float] | None:
        """Give the part to tokenize and its share of the text, or None if it has to be longer."""
        if len(text) <= size:
            return text, 1
        # Where the start is cut off, all is done on the text's mirror image.
        step = -1 if self._side == "left" else 1
        most = _WINDOWS[-1] * (self._spec.max_tokens + _SPARE_TOKENS)
        start = (text if size == most else text[:size] if step > 0 else text[-size:])[::step]
        if size == most and (run := _RUN.match(start, size // 2)) and run.end() > size:
            end = min(run.end() + size, len(text))
            kept = start[: size // 2 + _RUN_KEPT] + start[run.end() : end]
            return kept[::step], end / len(text)
        # A tokenizer may split all of a word otherwise if a part of it is missing. It does so
        # where the word repeats itself, as it then has many equally good ways.
        if (space := start.rfind(" ", size // 2, size)) > 0:
            size = space + (step < 0)
        elif size < most and start[-_REPEAT:] in start[size // 2 : -1]:
            return None
        return start[:size][::step], size / len(text)

    def _join(self, texts: list[_Read], max_document_tokens: int | None) -> Tokens:
        template, room = self._templates[len(texts)], self._rooms[len(texts)]
        if self._spec.lacks_types and any(piece.type for piece in template):
            raise InputError(
                "a pair needs the input token_type_ids, which this graph was exported without; "
                "export it again with that input"
            )
        if len(texts) == 1:
            kept = [room]
        else:
            kept = _share_room(
                texts[0].length, min(texts[1].length, max_document_tokens or 1 << 62), room
            )
        ids, types = list[int](), list[int]()
        for token, index, kind in template:
            part = [token] if index is None else self._cut(texts[index].ids, kept[index])
            ids += part
            types += [kind] * len(part)
        is_cut = any(not x.is_whole or len(x.ids) > n for x, n in zip(texts, kept, strict=True))
        return Tokens(np.array(ids, np.int32), np.array(types, np.int8), is_cut)

    def _cut(self, ids: list[int], count: int) -> list[int]:
        return ids[max(len(ids) - count, 0) :] if self._side == "left" else ids[:count]


def _configure(tokenizer: tokenizers.Tokenizer, spec: TextSpec) -> None:
    saved, normalizer = spec.tokenizer, tokenizer.normalizer
    # The file's own length and padding are those of its last use, and not the model's.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = saved.split_special_tokens
    if isinstance(normalizer, BertNormalizer):
        for name, value in saved.normalizer.items():
            setattr(normalizer, name, value)
    if isinstance(tokenizer.pre_tokenizer, ByteLevel) and saved.add_prefix_space is not None:
        tokenizer.pre_tokenizer.add_prefix_space = saved.add_prefix_space
    if spec.lowercase and not (normalizer and normalizer.normalize_str("A").endswith("a")):
        tokenizer.normalizer = Normalizers([Lowercase(), normalizer]) if normalizer else Lowercase()


def _share_room(first: int, second: int, room: int) -> list[int]:
    """The longer text is cut first. Where both are cut, it gets the odd token."""
    shorter = min(first, second, room // 2)
    longer = min(max(first, second), room - shorter)
    return [longer, shorter] if first > second else [shorter, longer]
