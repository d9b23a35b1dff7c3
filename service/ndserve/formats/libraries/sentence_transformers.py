"""Reads the modules that sentence-transformers runs after its network, and their settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ndserve.core.card import Signature, Sourced
from ndserve.core.errors import quoted
from ndserve.core.settings import Count
from ndserve.formats.libraries.side_files import SideFile
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.model_files import MODULES, NETWORK_CONFIGS

# Each mode has our name and its key in the older files, which join them in this order.
_POOLINGS = {
    "cls": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len", "pooling_mode_mean_sqrt_len_tokens"),
    "weightedmean": ("weighted_mean", "pooling_mode_weightedmean_tokens"),
    "lasttoken": ("last", "pooling_mode_lasttoken"),
}
_ORDER = ("Transformer", "Pooling", "Normalize")
_OPTIMUM_OUTPUTS = {"token_embeddings", "sentence_embedding"}
OPTIMUM_EXPORT = "optimum-cli export onnx --model"
EMBEDDER_TASK = "feature-extraction --library-name sentence_transformers"


def read_folder(files: Mapping[str, Path], found: LibrarySettings) -> None:
    modules = SideFile.read_json_list(files.get(MODULES))
    inner = modules and modules[0].get("path", str)
    names = [*(f"{inner}/{name}" for name in NETWORK_CONFIGS if inner), *NETWORK_CONFIGS]
    name = next((name for name in names if name in files), "")
    _read_network(SideFile.read_json(files.get(name), name), found)
    whole = SideFile.read_json(files.get("config_sentence_transformers.json"))
    if prompts := whole.get("prompts", dict[str, str | None]):
        named = {name: prompt or "" for name, prompt in prompts.items()}
        found.add_text_key("prompts", Sourced(named, whole.locate("prompts")))
    found.add_text_key("default_prompt", whole.find("default_prompt_name", str))
    found.add_text_key("dimensions", whole.find("truncate_dim", Count))

    _read_modules(modules, files, found)


def is_bare_export(files: Mapping[str, Path], signature: Signature) -> bool:
    """Tell whether Optimum exported one of this library's models and left out its files."""
    has_files = any(name in files for name in (MODULES, *NETWORK_CONFIGS))
    return not has_files and {spec.name for spec in signature.outputs} >= _OPTIMUM_OUTPUTS


def _read_network(config: SideFile, found: LibrarySettings) -> None:
    found.add_text_key("lowercase", config.find("do_lower_case", bool))
    # Of two lengths the later counts.
    found.add_text_key("max_tokens", config.find("max_seq_length", Count))
    for key in ("tokenizer_args", "processor_kwargs"):
        found.add_text_key("max_tokens", config.get_table(key).find("model_max_length", Count))
    options = config.get_table("processing_kwargs").get_table("text")
    found.add_text_key("max_tokens", options.find("max_length", Count))

    modalities = config.get_table("modality_config")
    if modalities.has("message"):
        found.refusals["texts"] = (
            f"texts are refused, since {modalities.locate('message')} asks for a chat template. "
            "Send arrays"
        )
    method = modalities.get_table("text").find("method_output_name", str)
    if method and method.value == "pooler_output":
        found.add_text_key("output", method)


def _read_modules(
    modules: list[SideFile], files: Mapping[str, Path], found: LibrarySettings
) -> None:
    # The types' packages have changed between releases.
    named = [((module.get("type", str) or "").rpartition(".")[2], module) for module in modules]
    named = [(kind, module) for kind, module in named if kind != "Dropout"]
    kinds = [kind for kind, _ in named]
    order = [kind for kind in _ORDER if kind in kinds]
    for place, (kind, module) in enumerate(named):
        if kind not in order[place : place + 1]:
            found.refusals["embed"] = (
                f"{MODULES} has the module {quoted(kind)}, which is not in the graph, and the "
                "vectors would be wrong without it. Remove that graph, and export the whole "
                "model into the folder that its library saved:\n"
                f"{OPTIMUM_EXPORT} <the folder> --task {EMBEDDER_TASK} <the folder>/onnx"
            )
            break
        if kind == "Pooling":
            name = f"{module.get('path', str)}/config.json"
            _read_pooling(SideFile.read_json(files.get(name), name), found)
    if len(kinds) > 1:
        found.add_text_key("normalize", Sourced("Normalize" in kinds, MODULES))


def _read_pooling(config: SideFile, found: LibrarySettings) -> None:
    """Without the file, the pooling is asked for as for any other folder."""
    if not config.values:
        return
    older = [mode for mode, (_, key) in _POOLINGS.items() if config.get(key, bool)]
    stated: Any = config.get("pooling_mode", str | list[str]) or older or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    if strange := [mode for mode in modes if mode not in _POOLINGS]:
        found.refusals["embed"] = f"{config.name} has the unknown pooling {quoted(strange[0])}"
        return
    ours = [_POOLINGS[mode][0] for mode in modes]
    found.add_text_key("pooling", Sourced(ours if ours[1:] else ours[0], config.name))
    found.add_text_key("include_prompt", config.find("include_prompt", bool))
