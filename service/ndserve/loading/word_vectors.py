"""Finds the file that `text.vectors` names, and makes a network a model of text with it."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec

from ndserve.core.errors import ModelError, quoted
from ndserve.core.limits import Limits
from ndserve.core.settings import read_toml
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.model_files import ModelFiles, Stamp, read_stamp
from ndserve.loading.graph_choice import ONNX_FOLDER, check_file_key
from ndserve.processing.words import WordTokenizer, choose_examples

_DEFAULT_TOKENIZER = "DefaultTokenizerFactory"
_REFUSALS = {
    "pictures": "this network takes sentences, through word vectors",
    "embed": "this network takes word vectors and gives none, so use classify or predict",
    "rerank": "this network takes single texts and no pairs, so use classify or predict",
}


def add_word_vectors(
    blueprint: Blueprint, files: ModelFiles, limits: Limits, *, is_exported: bool
) -> Blueprint:
    """With `is_exported`, only an export names the file, and may have been moved without it."""
    # Only a model with word vectors waits for these.
    from ndserve.formats.word_spec import make_word_spec
    from ndserve.formats.word_vectors import read_word_vectors

    settings, card = blueprint.settings, blueprint.card
    name = _check_name(settings.text.vectors)
    names = [name, Path(name).name] if is_exported else [name]
    places = (place for spelling in names for place in _list_places(files, spelling))
    if (path := next(filter(os.path.isfile, places), None)) is None:
        if not is_exported:
            raise ModelError(
                f"model.toml: text.vectors is {quoted(name)}, but no such file is there"
            )
        problem = f"the export's word vectors, {quoted(name)}, do not lie beside it"
        refusal = f"texts are refused, since {problem}. Copy that file there"
        ignored = (*card.ignored, f"texts, since {problem}")
        card = replace(card, refusals=card.refusals | {"texts": refusal}, ignored=ignored)
        return replace(blueprint, card=card)

    table = read_word_vectors(path, limits)
    ignored = (*card.ignored, *table.ignored)
    factory = (table.training.tokenizer_factory or _DEFAULT_TOKENIZER).rpartition(".")[2]
    if factory != _DEFAULT_TOKENIZER:
        ignored += (f"the tokenizer {quoted(factory)} of {path.name}, and splits at spaces",)
    card = replace(card, image=None, refusals=card.refusals | _REFUSALS, ignored=ignored)
    text = make_word_spec(settings, blueprint.source, table, limits)
    is_padded = settings.text.padding in ("longest", "max_tokens")
    if is_padded and card.precision == "int8" and card.signature.layers:
        text = "texts are refused, since text.padding needs a mask, and an int8 export takes none"
    if isinstance(text, str):
        card = replace(card, refusals=card.refusals | {"texts": text})
    else:
        assert text.words
        examples = choose_examples(table.first_words, text.words.preprocessor)
        words = replace(text.words, examples=examples)
        tokenizer = WordTokenizer(words, text.max_tokens)
        card = replace(card, text=replace(text, words=words), tokenizer=tokenizer)
        if not settings.text.pooling:
            # An int8 export has no layers to tell its layout by, so exports keep it.
            stated = msgspec.structs.replace(settings.text, layout=words.layout)
            settings = msgspec.structs.replace(settings, text=stated)
    return replace(blueprint, settings=settings, card=card, sources=(*blueprint.sources, path))


def list_watched_files(files: ModelFiles) -> list[Path]:
    """List the files of word vectors that a model.toml names."""
    names = filter(None, (_read_name(path, read_stamp(path)) for path in files.settings))
    places = (place for name in names for place in _list_places(files, name))
    # Opening a pipe would block.
    return [place for place in places if os.path.isfile(place)]


def _list_places(files: ModelFiles, name: str) -> list[Path]:
    """A version's own file goes before that of the model's folder."""
    own = [Path(os.path.abspath(files.model)).parent] if files.model else []
    outer = [x.parent for x in own if x.name.isdigit() or x.name == ONNX_FOLDER]
    folders = [*own, *outer, *(path.parent for path in reversed(files.settings))]
    return [folder / name for folder in dict.fromkeys(folders)]


@lru_cache(4096)
def _read_name(path: Path, stamp: Stamp) -> str | None:
    try:
        section = read_toml(path).get("text")
        return _check_name(section.get("vectors")) if isinstance(section, dict) else None
    except (ModelError, OSError):
        # The load reads this file again, and reports the damage.
        return None


def _check_name(name: object) -> str:
    try:
        return check_file_key(name)
    except ModelError:
        raise ModelError(
            f"model.toml: text.vectors is {quoted(name)}; expected a path inside the model's "
            'folder, such as "vectors.txt"'
        ) from None
