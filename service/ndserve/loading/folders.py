"""Finds models on disk: a file, a model folder, or a repository of those."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.formats.model_files import (
    LABELS,
    LIBRARY_FILES,
    SETTINGS,
    TRITON_CONFIG,
    Kind,
    ModelFiles,
)
from ndserve.formats.registry import SERVED, SERVED_NAMES, Format, identify

_NEAR_MISS = re.compile(r"(?i)model\.toml.|labels?\b|normali[sz]er\b")
# DL4J's early stopping and its CheckpointListener save one network at several moments.
_TRAINING_FILE = re.compile(
    r"(best|latest)(?:Model|Graph)\.bin"
    r"|checkpoint_(\d+)_(?:MultiLayerNetwork|ComputationGraph|Model)\.zip"
)


@dataclass(frozen=True)
class Entry:
    name: str
    # The path is the model's folder, or its lone file.
    path: Path
    # The highest version comes first.
    versions: tuple[ModelFiles, ...]


def find_examples() -> Path:
    """The example repository is inside the package when installed, or else in the checkout."""
    package = Path(__file__).parents[1]
    bundled = package / "examples"
    return bundled if bundled.is_dir() else package.parents[1] / "models"


def find_models(path: Path, *, allow_none: bool = False) -> list[Entry]:
    try:
        if path.is_file():
            return [_Folder(path.parent).make_file_entry(path)]
        if not path.is_dir():
            raise ModelError(f"{path} does not exist")
        folder = _Folder(path)
        if folder.holds_one_model:
            return [folder.make_entry()]
        entries = [folder.make_file_entry(item) for item in folder.models]
    except OSError as error:
        raise ModelError(f"cannot read {error.filename}: {error.strerror}") from None
    entries += filter(None, map(_find_repository_entry, folder.folders))
    if not (entries or allow_none):
        raise ModelError(f"{path} holds no model: expected {SERVED_NAMES}, or folders of them")
    return sorted(entries, key=lambda entry: entry.name)


def find_model(path: Path) -> Entry:
    entry, *others = find_models(path)
    if others and _Folder(path).trained:
        return _Folder(path).make_entry()
    if others:
        names = listed(item.name for item in (entry, *others))
        raise ModelError(f"{path} holds several models ({names}); name one of them")
    return entry


class _Folder:
    """A folder's visible entries, sorted by what they are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Every ext4 volume has a lost+found at its root, which only root can read.
        entries = sorted(
            item for item in path.iterdir() if item.name[0] != "." and item.name != "lost+found"
        )
        self.folders = [item for item in entries if item.is_dir()]
        self.files = [item for item in entries if item.is_file() or not item.exists()]
        self.kinds = {item: _identify(item) for item in self.files}
        formats = {item: kind for item, kind in self.kinds.items() if isinstance(kind, Format)}
        self.models = self._select(*SERVED.values()) or list(formats)
        # The other files in the folder may belong to these models.
        self._owners = [item for item in formats if formats[item].owns_companions] or self.models
        numbered = (item for item in self.folders if item.name.isascii() and item.name.isdigit())
        self.versions = sorted(numbered, key=lambda item: int(item.name), reverse=True)
        # Beside a model file, numbered folders may be data, such as the pictures of each class.
        if self.models and not any(map(_may_hold_a_model, self.versions)):
            self.versions = []

    @property
    def holds_one_model(self) -> bool:
        return bool(self.versions) or any(item.stem == "model" for item in self.files)

    @property
    def library_files(self) -> list[Path]:
        found = [item for item in self.files if item.name in LIBRARY_FILES]
        if self.path / TRITON_CONFIG in found:
            texts = (item for item in self._select("other") if item.suffix == ".txt")
            found += [item for item in texts if item.stem != SETTINGS]
        return found

    @property
    def trained(self) -> Path | None:
        """In a folder that DL4J's training wrote: the best model, or else the last."""
        ranks = {}
        for item in self._owners:
            if not (found := _TRAINING_FILE.fullmatch(item.name)):
                return None
            ranks[item] = found[1] == "best", int(found[2] or 0)
        return max(ranks, key=ranks.__getitem__, default=None)

    def add_own_files(self, inherited: ModelFiles) -> ModelFiles:
        """The files of the model that this folder is for, over those that it inherits."""
        by_name = {item.name.lower(): item for item in self.files}
        normalizers = tuple(self._select("normalizer"))
        misnamed = {f"{item.stem}.toml" for item in self.models}
        doubtful = self._select("java_normalizer", "statistic")
        if SETTINGS not in by_name:
            names = (f"{SETTINGS}.txt", f"{inherited.model.stem}.toml" if inherited.model else "")
            doubtful += [item for item in self.files if item.name in names]
        own = replace(
            inherited,
            settings=(*inherited.settings, *filter(None, [by_name.get(SETTINGS)])),
            labels=by_name.get(LABELS, inherited.labels),
            overrides_labels=LABELS in by_name and inherited.labels is not None,
            normalizers=normalizers or inherited.normalizers,
            sample_inputs=self._select_by_stem("sample_input") or inherited.sample_inputs,
            sample_outputs=self._select_by_stem("sample_output") or inherited.sample_outputs,
            doubtful=(*doubtful, *inherited.doubtful),
            spare_normalizers=inherited.normalizers if normalizers else (),
            processes=(*self._select("process"), *inherited.processes),
            library_files=(*inherited.library_files, *self.library_files),
        )
        strays = [
            item.name
            for item in self.files
            if (item.name in misnamed or _NEAR_MISS.match(item.name))
            and item not in (*own.settings, own.labels, *self.models, *own.library_files)
            and self.kinds[item] == "other"
        ]
        note = f"{listed(strays)}: only {SETTINGS}, {LABELS} and NormalizerSerializer's files count"
        return own.ignore(note) if strays else own

    def _add_shared_files(self, files: ModelFiles) -> ModelFiles:
        """For one of several models, of which any may be the owner of the files beside them."""
        beside = self.add_own_files(ModelFiles(model=files.model))
        found = (*beside.normalizers, *beside.doubtful)
        if not any(item.stem == "model" for item in self.models):
            found += beside.settings
        unused = [*beside.settings, *filter(None, [beside.labels]), *beside.sample_inputs]
        note = f"{listed(item.name for item in unused)} beside it, in a folder of several models"
        ignored = (note,) if unused else ()
        return replace(files, doubtful=found, processes=beside.processes, ignored=ignored)

    def _select(self, *kinds: Format | Kind) -> list[Path]:
        return [item for item in self.files if self.kinds[item] in kinds]

    def _select_by_stem(self, stem: str) -> tuple[Path, ...]:
        return tuple(item for item in self.files if item.stem.lower() == stem)

    def make_version(self, inherited: ModelFiles) -> ModelFiles:
        named = [item for item in self.files if item.stem == "model" and item.name != SETTINGS]
        found = [item for item in self.models if item in named] or self.models or named[:1]
        if len(found) > 1 and self.trained:
            found = [self.trained]
        files = self.add_own_files(replace(inherited, model=found[0] if len(found) == 1 else None))
        if files.model:
            others = listed(item.name for item in self.models if item not in found)
            note = f"{others}, since a model folder holds one model"
            return files.ignore(note) if self.models[1:] else files
        names = listed(item.name for item in found)
        held = f"several models, {names}" if found else "no model file"
        expected = " or ".join(f"model{suffix}" for suffix in SERVED)
        problem = f"the folder {quoted(self.path.name)} holds {held}; expected one {expected}"
        return replace(files, problem=problem)

    def make_entry(self) -> Entry:
        name = self.path.resolve().name if self.path.name in ("", "..") else self.path.name
        if not self.versions:
            return Entry(name, self.path, (self.make_version(ModelFiles()),))
        shared = self.add_own_files(ModelFiles())
        others = (item for item in self.folders if item not in self.versions)
        if unused := [*self.models, *(item for item in others if any(item.glob("model.*")))]:
            note = f"{listed(item.name for item in unused)}, since the folder has numbered versions"
            shared = shared.ignore(note)
        versions = (
            _Folder(folder).make_version(replace(shared, version=str(int(folder.name))))
            for folder in self.versions
        )
        return Entry(name, self.path, tuple(versions))

    def make_file_entry(self, model: Path) -> Entry:
        """A lone file takes the files beside it only where they cannot be another model's."""
        files = ModelFiles(model=model)
        is_trained = self.trained is not None and model in self._owners
        if not (model.stem == "model" or self._owners == [model] or is_trained):
            return Entry(model.stem, model, (self._add_shared_files(files),))
        for folder in (Path(os.path.abspath(self.path)), self.path.resolve()):
            if folder.name.isdigit():
                files = _Folder(folder.parent).add_own_files(files)
                break
        files = self.add_own_files(files)
        if is_trained and model != self.trained:
            # The network gave other outputs at that moment of its training.
            files = replace(files, sample_inputs=(), sample_outputs=())
        return Entry(model.stem, model, (files,))


def _identify(path: Path) -> Format | Kind:
    return "other" if path.name in LIBRARY_FILES else identify(path)


def _may_hold_a_model(folder: Path) -> bool:
    return any(item.stem == "model" or item.suffix in SERVED for item in folder.glob("*"))


def _find_repository_entry(path: Path) -> Entry | None:
    try:
        folder = _Folder(path)
        return folder.make_entry() if folder.holds_one_model or folder.models else None
    except OSError as error:
        problem = f"the folder {quoted(path.name)} cannot be read: {error.strerror}"
        return Entry(path.name, path, (ModelFiles(problem=problem),))
