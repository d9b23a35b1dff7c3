"""The text models that are compared with their libraries. Both environments import this."""

from dataclasses import dataclass, field

from tests.libraries.texts import PAIRS, TEXTS
from tests.support.encoders import POSITIONS, WIDTH, update_json, write_encoder, write_modules


@dataclass(frozen=True)
class TextEntry:
    task: str
    repository: str | None = None  # Without one, the model is the tiny BERT of `write_encoder`.
    # This is "torchscript" or "dynamo", or None for a repository that has a graph of its own.
    exporter: str | None = "torchscript"
    is_resaved: bool = False  # The library loads the model and saves it again.
    is_narrow: bool = False  # The network is seeded, and only the tokenizer is the repository's.
    original: str | None = None  # This repository answers for one that has no torch weights.
    tiny: dict = field(default_factory=dict)  # These are options of `write_encoder`.
    edits: dict = field(default_factory=dict)  # These keys are set in the side files.
    modules: tuple | None = None  # These replace the modules that follow the Transformer.
    settings: dict = field(default_factory=dict)
    options: tuple = ({},)  # The task is asked once with each.
    refusal: str | None = None  # The task is refused with this word.

    def list_questions(self):
        """Each is a task's options, and its inputs by name."""
        kinds = {"embed": [TEXTS], "classify": [TEXTS, PAIRS], "rerank": [PAIRS]}[self.task]
        return [(options, inputs) for options in self.options for inputs in kinds]

    def write_tiny(self, folder):
        head = {"embed": None, "classify": "classes", "rerank": "rerank"}[self.task]
        encoder = write_encoder(folder, **{"head": head} | self.tiny)
        self.edit(folder)
        return encoder

    def edit(self, folder):
        for file, keys in self.edits.items():
            update_json(folder / file, **keys)
        if self.modules is not None:
            write_modules(folder, *self.modules)


_MINILM, _ROBERTA = "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"
_MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_NETWORK, _TOKENIZER = "config.json", "tokenizer_config.json"
_TRANSFORMER, _POOLING = "sentence_bert_config.json", "1_Pooling/config.json"
_MODEL = "config_sentence_transformers.json"

_MODES = "cls", "max", "mean", "mean_sqrt_len", "weighted_mean", "last"
_LIBRARY_MODES = ["lasttoken", "mean", "weightedmean", "cls", "mean_sqrt_len_tokens", "max"]
# The last prompt has no space at its end, so it runs into the text's first word.
_PROMPTS = {"prompts": {"query": "Query: ", "passage": "the old passage: ", "glued": "the"}}
_DEFAULT_PROMPT = _PROMPTS | {"default_prompt_name": "passage"}
_EACH_PROMPT = {}, {"prompt": "query"}, {"prompt": "glued"}, {"prompt": ""}
_LEFT = {"direction": "Left", "max_length": 8, "strategy": "LongestFirst", "stride": 0}


def _tiny(edits, task="embed", **fields):
    return TextEntry(task, edits=edits, **fields)


HUB_TEXT = {
    "minilm": TextEntry("embed", _MINILM, options=({}, {"dimensions": 64})),
    "minilm-resaved": TextEntry("embed", _MINILM, "dynamo", is_resaved=True),
    "minilm-xenova": TextEntry(
        "embed",
        "Xenova/all-MiniLM-L6-v2",
        exporter=None,
        original=_MINILM,
        settings={"text": {"pooling": "mean", "normalize": True, "max_tokens": 256}},
    ),
    "e5": TextEntry("embed", "intfloat/e5-small-v2", "dynamo"),
    "multilingual": TextEntry("embed", _MULTILINGUAL),
    "multilingual-prompts": TextEntry(
        "embed",
        _MULTILINGUAL,
        edits={
            _MODEL: _DEFAULT_PROMPT,
            _POOLING: {"include_prompt": False},
            _TRANSFORMER: {"do_lower_case": True},
        },
        options=_EACH_PROMPT,
    ),
    "mpnet": TextEntry("embed", "sentence-transformers/all-mpnet-base-v2"),
    "roberta": TextEntry("embed", _ROBERTA, "dynamo", settings={"text": {"pooling": "mean"}}),
    "roberta-classes": TextEntry("classify", _ROBERTA, is_narrow=True),
    "roberta-left-spaced": TextEntry(
        "classify",
        _ROBERTA,
        is_narrow=True,
        edits={_TOKENIZER: {"add_prefix_space": True, "truncation_side": "left"}},
    ),
    "sst2": TextEntry("classify", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "ms-marco": TextEntry("rerank", _MS_MARCO),
    "ms-marco-resaved": TextEntry("rerank", _MS_MARCO, "dynamo", is_resaved=True),
}

TINY_TEXT = {
    **{f"tiny-{x}": _tiny({}, tiny={"pooling": x, "normalize": False}) for x in _MODES},
    "tiny-normalized": _tiny({}, options=({}, {"dimensions": 5})),
    "tiny-joined-flags": _tiny(
        {_POOLING: {"pooling_mode_lasttoken": True, "pooling_mode_max_tokens": True}}
    ),
    "tiny-joined-list": _tiny({_POOLING: {"pooling_mode": _LIBRARY_MODES}}),
    "tiny-prompts": _tiny({_MODEL: _DEFAULT_PROMPT}, options=_EACH_PROMPT),
    "tiny-named-prompts": _tiny(
        {_MODEL: _PROMPTS}, options=({}, {"prompt": "passage"}, {"prompt": "document"})
    ),
    "tiny-unpooled-prompts": _tiny(
        {
            _MODEL: _DEFAULT_PROMPT,
            _POOLING: {"pooling_mode": _LIBRARY_MODES, "include_prompt": False},
        },
        tiny={"normalize": False},
        options=_EACH_PROMPT,
    ),
    "tiny-truncate-dim": _tiny({_MODEL: {"truncate_dim": 6}}),
    "tiny-cased": _tiny({_TOKENIZER: {"do_lower_case": False, "tokenize_chinese_chars": False}}),
    "tiny-accents": _tiny({_TOKENIZER: {"do_lower_case": False, "strip_accents": True}}),
    "tiny-lowercase": _tiny(
        {_TOKENIZER: {"do_lower_case": False}, _TRANSFORMER: {"do_lower_case": True}}
    ),
    "tiny-generic-tokenizer": _tiny(
        {_TOKENIZER: {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}}
    ),
    "tiny-split-marks": _tiny({_TOKENIZER: {"split_special_tokens": True}}),
    "tiny-left": _tiny({_TOKENIZER: {"truncation_side": "left"}}),
    "tiny-left-stored": _tiny({"tokenizer.json": {"truncation": _LEFT}}),
    "tiny-positions": _tiny(
        {_TRANSFORMER: {"max_seq_length": None}, _TOKENIZER: {"model_max_length": 2 * POSITIONS}}
    ),
    "tiny-processing-length": _tiny(
        {_TRANSFORMER: {"processing_kwargs": {"text": {"max_length": 20}}}}
    ),
    "tiny-dense": _tiny(
        {"2_Dense/config.json": {"in_features": WIDTH, "out_features": 4}},
        modules=("Pooling", "Dense", "Normalize"),
        refusal="Dense",
    ),
    "tiny-classes": _tiny({}, "classify"),
    "tiny-multi-label": _tiny(
        {_NETWORK: {"problem_type": "multi_label_classification"}}, "classify"
    ),
    "tiny-one-label": _tiny({}, "classify", tiny={"head": "rerank"}),
    "tiny-no-types": _tiny(
        {_TOKENIZER: {"model_input_names": ["input_ids", "attention_mask"]}}, "classify"
    ),
    "tiny-rerank": _tiny({}, "rerank"),
    "tiny-rerank-left": _tiny({_TOKENIZER: {"truncation_side": "left"}}, "rerank"),
    "tiny-rerank-prompts": _tiny(
        {
            _MODEL: _DEFAULT_PROMPT | {"model_type": "CrossEncoder"},
            _TRANSFORMER: {"transformer_task": "sequence-classification"},
        },
        "rerank",
        modules=(),
        options=_EACH_PROMPT,
    ),
}

TEXT_CATALOGUE = HUB_TEXT | TINY_TEXT
