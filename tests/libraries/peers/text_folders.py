"""Saves a text model as a hub repository has it, with both torch's weights and a graph."""

import shutil

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

_SIDE_FILES = ["*.json", "*.txt", "*.model"]
_AXES = {0: "batch_size", 1: "sequence_length"}


def save(entry, folder):
    if not entry.repository:
        _save_weights(entry.write_tiny(folder))
        return
    if entry.is_resaved:
        library = CrossEncoder if entry.task == "rerank" else SentenceTransformer
        library(download(entry.repository)).save(str(folder), create_model_card=False)
    else:
        weights = "model.safetensors" if entry.exporter else "onnx/model.onnx"
        shutil.copytree(download(entry.repository, weights), folder, dirs_exist_ok=True)
    if entry.is_narrow:
        _build_narrow_classifier(folder).save_pretrained(folder)
    entry.edit(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if not (folder / "tokenizer.json").exists():
        # The SST-2 repository has only `vocab.txt`.
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    if entry.exporter:
        _export(entry, folder, tokenizer)


def download(repository, weights="model.safetensors"):
    return snapshot_download(repository, allow_patterns=[*_SIDE_FILES, weights])


def _save_weights(encoder):
    weights = dict(encoder.weights)
    classifier = {name: weights.pop(name) for name in ("classifier.weight", "classifier.bias")}
    if encoder.head:
        weights = {f"bert.{name}": x for name, x in weights.items()} | classifier
    save_file(weights, encoder.folder / "model.safetensors")


def _build_narrow_classifier(folder):
    config = transformers.AutoConfig.from_pretrained(
        folder,
        hidden_size=32,
        intermediate_size=64,
        num_attention_heads=2,
        num_hidden_layers=2,
        id2label={0: "entailment", 1: "neutral", 2: "contradiction"},
        # At the usual range, every text would get nearly the same scores.
        initializer_range=0.3,
    )
    return transformers.AutoModelForSequenceClassification.from_config(config)


def _export(entry, folder, tokenizer):
    if entry.task == "embed":
        output, axes, auto = "last_hidden_state", _AXES, transformers.AutoModel
    else:
        output, axes = "logits", {0: _AXES[0]}
        auto = transformers.AutoModelForSequenceClassification
    network = auto.from_pretrained(folder)
    # As in Optimum's exports, only a BERT takes token types.
    has_types = network.config.model_type == "bert"
    # The example has padding, or the export could leave the mask out.
    texts = ["A text that is longer than the next.", "A text."]
    example = tokenizer(texts, padding=True, return_token_type_ids=has_types, return_tensors="pt")
    names = ["input_ids", "attention_mask", *["token_type_ids"] * has_types]
    if entry.exporter == "dynamo":
        options = {"dynamic_shapes": ((_AXES,) * len(names),), "external_data": False}
    else:
        free = dict.fromkeys(names, _AXES) | {output: axes}
        options = {"dynamo": False, "dynamic_axes": free, "opset_version": 17}
    (folder / "onnx").mkdir(exist_ok=True)
    torch.onnx.export(
        _Positional(network, names, output).eval(),
        tuple(example[name] for name in names),
        folder / "onnx/model.onnx",
        input_names=names,
        output_names=[output],
        **options,
    )


class _Positional(torch.nn.Module):
    """Takes its inputs in order and gives one output, as the exporters want."""

    def __init__(self, network, names, output):
        super().__init__()
        self.network, self._names, self._output = network, names, output

    def forward(self, *inputs):
        return self.network(**dict(zip(self._names, inputs, strict=True)))[self._output]
