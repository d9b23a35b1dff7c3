"""Checks the texts that a caller sent, and tokenizes them a share at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ndserve.core.errors import InputError, quoted, unknown
from ndserve.core.source import StringRows
from ndserve.core.text import TextRow, TextSpec, Tokens, check_text
from ndserve.processing.words import check_length
from ndserve.runtime.engine import Engine

# One call tokenizes about this much, so that a deadline or another request need not wait long.
_SHARE_ROWS, _SHARE_CHARACTERS = 256, 1 << 18


@dataclass(slots=True)
class Texts:
    """Rows that are checked and not yet tokenized."""

    engine: Engine
    rows: Sequence[TextRow]
    # This goes before each row's first text.
    prompt: str
    # This is a caller's own limit on the tokens of each pair's second text.
    max_document_tokens: int | None = None
    # `tokenize` adds to these.
    tokens: list[Tokens] = field(default_factory=list)
    prompt_length: int = 0

    @property
    def truncated(self) -> list[int]:
        return [index for index, row in enumerate(self.tokens) if row.is_truncated]

    def count_tokens(self) -> int:
        return sum([len(row.ids) for row in self.tokens])

    def list_shares(self) -> Iterator[Sequence[TextRow]]:
        start, characters, seen = 0, 0, set[str]()
        for end, row in enumerate(self.rows, 1):
            # A share's query is tokenized once.
            characters += sum([len(text) for text in row if text not in seen])
            seen.update(row)
            if characters >= _SHARE_CHARACTERS or end in (start + _SHARE_ROWS, len(self.rows)):
                yield self.rows[start:end]
                start, characters, seen = end, 0, set()

    def tokenize(self, share: Sequence[TextRow]) -> int:
        """Take the next of `list_shares`. Give the bytes that its tokens hold."""
        card, start = self.engine.card, len(self.tokens)
        assert card.tokenizer and card.text
        if self.prompt:
            # A query is the same object in every pair, and may be long.
            prompted = {text: self.prompt + text for text in {row[0] for row in share}}
            share = [(prompted[first], *rest) for first, *rest in share]
            if card.text.embedding and not card.text.embedding.include_prompt:
                self.prompt_length = card.tokenizer.count_prompt(self.prompt)
        found = card.tokenizer.encode(share, self.max_document_tokens)
        for index, row in enumerate(found, start):
            if card.text.words:
                check_length(card.text.words, index, self.rows[index][0], len(row.ids))
            elif not len(row.ids):
                raise InputError(f"row {index} gives no tokens, and the model needs at least one")
        self.tokens += found
        return sum([row.ids.nbytes + row.types.nbytes for row in found])

    def tokenize_all(self) -> None:
        for share in self.list_shares():
            self.tokenize(share)


def require_text(engine: Engine, task: str) -> TextSpec:
    if (text := engine.card.text) is None:
        raise InputError(
            engine.card.refusals.get("texts")
            or f"{task} needs a model of text, which is an ONNX graph with the input 'input_ids' "
            f"and a tokenizer.json beside it; {quoted(engine.name)} is none"
        )
    return text


def read_texts(engine: Engine, items: Sequence[bytes | str], prompt: str | None = None) -> Texts:
    """`items` are texts, or pairs as `StringRows`. `prompt` names one of the model's."""
    width = items.width if isinstance(items, StringRows) else 1
    if width > 2:
        raise InputError(f"got rows of {width} texts; expected single texts, or pairs")
    _check_count(engine, len(items) // width)
    texts = [check_text(f"row {index // width}", item) for index, item in enumerate(items)]
    _check_characters(engine, texts)
    rows = list(zip(*[iter(texts)] * width, strict=True))
    return Texts(engine, rows, _find_prompt(engine, prompt))


def pair_with_query(
    engine: Engine, query: object, documents: Sequence[object], prompt: str | None = None
) -> Texts:
    _check_count(engine, len(documents), "documents")
    first = check_text("the query", query)
    texts = [
        check_text(f"row {index} of the documents", item) for index, item in enumerate(documents)
    ]
    _check_characters(engine, [first, *texts])
    return Texts(engine, [(first, text) for text in texts], _find_prompt(engine, prompt))


def _check_count(engine: Engine, count: int, kind: str = "texts") -> None:
    if not count:
        raise InputError(f"got no {kind}; expected at least one")
    for limit in ("max_texts", "max_rows"):
        if count > getattr(engine.limits, limit):
            raise engine.limits.refuse(limit, f"the request has {count} {kind}")


def _check_characters(engine: Engine, texts: Sequence[str]) -> None:
    if (count := sum(map(len, texts))) > engine.limits.max_characters:
        raise engine.limits.refuse("max_characters", f"the texts have {count} characters")


def _find_prompt(engine: Engine, name: str | None) -> str:
    """None stands for the model's default, and an empty name for no prompt."""
    assert engine.card.text
    prompts = engine.card.text.prompts
    name = engine.card.text.default_prompt if name is None else name
    if name and not (isinstance(name, str) and name in prompts):
        raise InputError(unknown("prompt", str(name), prompts))
    return prompts[name] if name else ""
