"""Reads the files that transformers saves for a model of text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ndserve.core.card import Signature, Sourced
from ndserve.core.settings import MOST_TOKENS, read_text
from ndserve.core.text import TYPES, SavedTokenizer, TruncationSide
from ndserve.formats.libraries import sentence_transformers
from ndserve.formats.libraries.side_files import SideFile, WrongValue, check_json
from ndserve.formats.libraries.transformers import read_architecture, read_classifier
from ndserve.formats.library_settings import LibrarySettings, TextFacts

_LARGEST_TOKENIZER = 256 << 20
# These number the tokens from `pad_token_id + 1`, and so lose that many positions.
_OFFSET_POSITIONS = """
    camembert data2vec-text ibert longformer luke mpnet roberta roberta-prelayernorm xlm-roberta
    xlm-roberta-xl xmod
""".split()
# Other networks may compute their positions, and so take more than `max_position_embeddings`.
_STORED_POSITIONS = [*_OFFSET_POSITIONS, *"albert bert distilbert electra gpt2 mobilebert".split()]
# transformers leaves the tokenizer.json of these classes as it is, and rebuilds that of others.
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_Id = Annotated[int, Meta(ge=-1, lt=1 << 31)]


def read_folder(files: Mapping[str, Path], signature: Signature, found: LibrarySettings) -> None:
    config = SideFile.read_json(files.get("config.json"))
    # Any program may have a config.json, and another's keys may mean anything.
    config = config if config.has("model_type") else SideFile("")
    if read_architecture(config).endswith("ForSequenceClassification"):
        read_classifier(config, signature, found)
    if "tokenizer.json" in files:
        try:
            _read_text_keys(files, config, signature, found)
        except WrongValue as error:
            # A caller who sends tokens needs none of these keys.
            found.text, found.refusals["texts"] = {}, f"texts are refused, since {error}"


def _read_text_keys(
    files: Mapping[str, Path], config: SideFile, signature: Signature, found: LibrarySettings
) -> None:
    tokenizer = SideFile.read_json(files.get("tokenizer_config.json"))
    kind = config.get("model_type", str)
    pad_id = config.get("pad_token_id", _Id)
    is_offset = kind in _OFFSET_POSITIONS
    pad_id = int(is_offset) if pad_id is None else max(pad_id, 0)
    key = "n_positions" if config.has("n_positions") else "max_position_embeddings"
    positions = max((config.get(key, int) or 0) - is_offset * (pad_id + 1), 0)
    found.text_facts = TextFacts(
        _read_tokenizer(files["tokenizer.json"], tokenizer),
        read_architecture(config),
        pad_id,
        offsets_positions=is_offset,
        most_tokens=positions if positions and kind in _STORED_POSITIONS else None,
        has_types=(config.get("type_vocab_size", int) or 0) > 1,
        width=config.get("hidden_size", int) or config.get("dim", int),
    )

    # Of two lengths the later counts. `model_max_length` is about 1e30 where it was never set.
    if 0 < positions <= MOST_TOKENS:
        found.add_text_key("max_tokens", Sourced(positions, config.locate(key)))
    if 1 <= (length := tokenizer.get("model_max_length", float) or 0) <= (positions or MOST_TOKENS):
        found.add_text_key("max_tokens", Sourced(int(length), tokenizer.locate("model_max_length")))
    found.add_text_key("truncation_side", tokenizer.find("truncation_side", TruncationSide))
    sentence_transformers.read_folder(files, found)
    if (most := found.text_facts.most_tokens) and found.text["max_tokens"].value > most:
        found.add_text_key("max_tokens", Sourced(most, config.locate(key)))
    # Before release 6, sentence-transformers kept its shorter length only in a file of its own.
    if sentence_transformers.is_bare_export(files, signature) and not 1 <= length < positions:
        found.text.pop("max_tokens", None)


def _read_tokenizer(path: Path, config: SideFile) -> SavedTokenizer:
    is_rebuilt = config.get("tokenizer_class", str) not in _PLAIN_CLASSES
    keys = [key for key in _NORMALIZER_KEYS if is_rebuilt and config.has(key)]
    return SavedTokenizer(
        check_json(path.name, read_text(path, _LARGEST_TOKENIZER)),
        {_NORMALIZER_KEYS[key]: config.get(key, bool) for key in keys},
        config.get("add_prefix_space", bool) if is_rebuilt else None,
        bool(config.get("split_special_tokens", bool)),
        gives_types=TYPES in (config.get("model_input_names", list[str]) or [TYPES]),
    )
