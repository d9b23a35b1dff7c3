"""What the card says of a model that takes text, and the tokens that a text becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from ndserve.core.errors import InputError, quoted
from ndserve.core.words import WordSpec

Pooling = Literal["mean", "cls", "max", "last", "mean_sqrt_len", "weighted_mean"]
TruncationSide = Literal["right", "left"]

# These are the inputs that transformers' exports declare.
IDS, MASK, TYPES, POSITIONS = "input_ids", "attention_mask", "token_type_ids", "position_ids"
CACHE_PREFIX = "past_key_values"
# Where pooling leaves the prompt out, the served graph gains this input, of shape [N, 1].
PROMPT_LENGTH = "pooling/prompt_length"

# A row is one text, or a pair.
TextRow = tuple[str, ...]


@dataclass(frozen=True)
class EmbeddingSpec:
    """How one of a graph's outputs becomes a vector for each text."""

    output: str
    # The results of several are joined. There is none for an output that is pooled already.
    pooling: tuple[Pooling, ...]
    normalize: bool
    include_prompt: bool
    dimensions: int | None
    # A caller asks for the vectors by this name, which none of the graph's outputs has.
    name: str


@dataclass(frozen=True)
class SavedTokenizer:
    """A tokenizer.json, and the keys of tokenizer_config.json that transformers puts over it."""

    json: str = field(repr=False)
    # These are attributes of a BertNormalizer.
    normalizer: dict[str, bool | None] = field(default_factory=dict)
    add_prefix_space: bool | None = None
    split_special_tokens: bool = False
    gives_types: bool = True


@dataclass(frozen=True)
class TextSpec:
    tokenizer: SavedTokenizer
    # The special tokens count too.
    max_tokens: int
    # By default it is the tokenizer's own.
    truncation_side: TruncationSide | None = None
    lowercase: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    pad_id: int = 0
    # RoBERTa and its like number the tokens from `pad_id + 1`.
    offsets_positions: bool = False
    # The network was trained with token types, but its graph has no input for them.
    lacks_types: bool = False
    embedding: EmbeddingSpec | None = None
    # A network that takes word vectors has this. Of the rest, only `max_tokens` applies to it.
    words: WordSpec | None = None


class Tokens(NamedTuple):
    """One row, with its special tokens."""

    ids: NDArray[Any]
    types: NDArray[Any]
    is_truncated: bool


class Tokenizer(Protocol):
    def encode(
        self, rows: Sequence[TextRow], max_document_tokens: int | None = None
    ) -> list[Tokens]:
        """`max_document_tokens` is a further limit on each pair's second text."""

    def count_prompt(self, prompt: str) -> int:
        """Count the tokens that a prompt takes at a row's start, special ones included."""


def check_text(what: str, item: object) -> str:
    """Give a plain str, which a subclass such as NumPy's is not. Bytes are read as UTF-8."""
    try:
        if isinstance(item, bytes):
            return item.decode()
        if not isinstance(item, str):
            raise InputError(f"{what} is {quoted(item, 40)}; expected a text")
        return item if type(item) is str and item.isascii() else item.encode().decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{what} is not UTF-8 text, from byte {error.start}") from None
    except UnicodeEncodeError as error:
        raise InputError(f"{what} has a lone surrogate, at character {error.start}") from None
