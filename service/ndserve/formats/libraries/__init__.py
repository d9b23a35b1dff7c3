"""Reads what a model's library wrote beside its ONNX graph, or in that graph's metadata."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ndserve.core.card import Signature
from ndserve.core.text import CACHE_PREFIX
from ndserve.formats.image_spec import find_picture_inputs
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.model_files import name_library_file
from ndserve.formats.text_spec import takes_tokens


def read_library(
    name: str, metadata: Mapping[str, str], paths: Sequence[Path], signature: Signature
) -> LibrarySettings | None:
    """`name` is the graph's file. Of two paths with one name, the later counts."""
    if not (paths or "names" in metadata):
        return None
    # Most models have no such files, and start sooner without the readers.
    from ndserve.formats.libraries import (
        boosters,
        text_models,
        timm,
        transformers,
        triton,
        ultralytics,
    )
    from ndserve.formats.libraries.side_files import SideFile

    files = {name_library_file(path): path for path in paths}
    found = LibrarySettings()
    if ultralytics.is_ultralytics(metadata):
        ultralytics.read_metadata(name, metadata, signature, found)
    # Any program may have a config.json, and those that are read describe pictures or text.
    elif any(not x.name.startswith(CACHE_PREFIX) for x in find_picture_inputs(signature)):
        config = SideFile.read_json(files.get("config.json"))
        if timm.is_timm(config):
            timm.read_config(config, signature, found)
        else:
            transformers.read_folder(config, files, signature, found)
    elif takes_tokens(signature):
        text_models.read_folder(files, signature, found)
    boosters.read_columns(files, signature, found)
    if "config.pbtxt" in files:
        triton.read_config(files, signature, found)
    return found if found != LibrarySettings() else None
