"""Finds models on disk: a file, a model folder, or a repository of those."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.registry import SERVED_NAMES
from ndserve.loading.graph_choice import ONNX_FOLDER
from ndserve.loading.hub_names import find_hub_name
from ndserve.loading.model_folder import Entry, Folder
from ndserve.loading.model_search import find_model_files, is_visible


def find_examples() -> Path:
    """The example repository is inside the package when installed, or else in the checkout."""
    package = Path(__file__).parents[1]
    bundled = package / "examples"
    return bundled if bundled.is_dir() else package.parents[1] / "models"


def find_models(path: Path, file: object = None, *, allow_none: bool = False) -> list[Entry]:
    """`file` overrides that key of each model.toml."""
    try:
        if path.is_file():
            return [Folder(path.parent, file).make_file_entry(path)]
        if not path.is_dir():
            raise ModelError(f"{path} does not exist")
        folder = Folder(path, file)
        if folder.holds_one_model:
            return [_make_only_entry(folder)]
        entries = [folder.make_file_entry(item) for item in folder.models]
    except OSError as error:
        raise ModelError(f"cannot read {error.filename}: {error.strerror}") from None
    entries += filter(None, (_find_repository_entry(item, file) for item in folder.folders))
    if not (entries or allow_none):
        problem = f"{path} holds no model: expected {SERVED_NAMES}, or folders of them"
        raise ModelError(". It skips ".join([problem, *describe_skipped(path, [])]))
    return sorted(entries, key=lambda entry: entry.name)


def find_model(path: Path, file: object = None) -> Entry:
    entry, *others = find_models(path, file)
    if others and Folder(path).trained:
        return Folder(path, file).make_entry()
    if others:
        names = listed(item.name for item in (entry, *others))
        raise ModelError(f"{path} holds several models ({names}); name one of them")
    notes = describe_skipped(path, [entry])
    return replace(entry, versions=tuple(files.ignore(*notes) for files in entry.versions))


def describe_skipped(path: Path, entries: Sequence[Entry]) -> list[str]:
    """A note on the model files in those folders of `path` that none of its entries uses."""
    versions = [files for entry in entries for files in entry.versions]
    used = {folder for files in versions if files.model for folder in files.model.parents}
    used |= {entry.path for entry in entries}
    if any(entry.path == path for entry in entries):
        # A model's error lists the files that it has, and its onnx folder holds the same network.
        if any(files.model is None for files in versions):
            return []
        used.add(path / ONNX_FOLDER)
    folders = sorted(item for item in path.glob("*/") if is_visible(item.name) and item not in used)
    names = [str(item.relative_to(path)) for folder in folders for item in find_model_files(folder)]
    note = f"{listed(names)}, which no model uses; to serve such a file, give its own path"
    return [note] if names else []


def _make_only_entry(folder: Folder) -> Entry:
    top = None if folder.versions else folder.find_top()
    entry = top.make_entry(in_onnx=True) if top else folder.make_entry()
    # A snapshot's own name is a commit hash.
    name = (find_hub_name(entry.path) or entry.name).rpartition("/")[2]
    return replace(entry, name=name, path=folder.path)


def _find_repository_entry(path: Path, file: object) -> Entry | None:
    try:
        folder = Folder(path, file)
        return folder.make_entry() if folder.holds_one_model or folder.models else None
    except OSError as error:
        problem = f"the folder {quoted(path.name)} cannot be read: {error.strerror}"
        return Entry(path.name, path, (ModelFiles(problem=problem),))
