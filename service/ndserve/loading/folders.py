"""Finds models on disk: a file, a model folder, or a repository of those."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.formats.file_kinds import Kind, kind_of

SETTINGS, LABELS = "model.toml", "labels.txt"

_NEAR_MISS = re.compile(r"(?i)model\.toml.|labels?\b|normali[sz]er\b")
# What DL4J's early stopping and its CheckpointListener save: one network, at several moments.
_TRAINING_FILE = re.compile(
    r"(best|latest)(?:Model|Graph)\.bin"
    r"|checkpoint_(\d+)_(?:MultiLayerNetwork|ComputationGraph|Model)\.zip"
)


@dataclass(frozen=True)
class ModelFiles:
    """One version of a model. Settings and labels come outermost first."""

    version: str = "1"
    model: Path | None = None
    settings: tuple[Path, ...] = ()
    labels: Path | None = None
    normalizers: tuple[Path, ...] = ()
    sample_inputs: tuple[Path, ...] = ()
    sample_outputs: tuple[Path, ...] = ()
    # Files that may hold the model's scaling, and cannot be used until its owner says so.
    doubtful: tuple[Path, ...] = ()
    # The folder's normalizers where a version has its own. The setting `normalizer` may name one.
    spare_normalizers: tuple[Path, ...] = ()
    processes: tuple[Path, ...] = ()
    # Whether a version's own labels.txt takes the place of its folder's.
    overrides_labels: bool = False
    ignored: tuple[str, ...] = ()
    # Why there is no model file, for a folder that should have one.
    problem: str = ""

    @property
    def companions(self) -> tuple[Path, ...]:
        """Every file but the model's own."""
        labels = (self.labels,) if self.labels else ()
        samples = (*self.sample_inputs, *self.sample_outputs)
        others = (*self.doubtful, *self.spare_normalizers, *self.processes)
        return tuple(dict.fromkeys([*self.settings, *self.normalizers, *labels, *samples, *others]))


@dataclass(frozen=True)
class Entry:
    name: str
    # The model's folder, or its lone file.
    path: Path
    # The highest version first.
    versions: tuple[ModelFiles, ...]


def examples_folder() -> Path:
    """The example repository: inside the package when installed, or in the checkout."""
    package = Path(__file__).parents[1]
    return (
        package / "examples" if (package / "examples").is_dir() else package.parents[1] / "models"
    )


def find_models(path: Path, *, allow_none: bool = False) -> list[Entry]:
    entries = _entries(path)
    if not (entries or allow_none):
        raise ModelError(
            f"{path} holds no model: expected a DL4J zip or an ONNX file, or folders of them"
        )
    return entries


def find_model(path: Path) -> Entry:
    entry, *others = find_models(path)
    if others and _Folder(path).trained:
        return _Folder(path).as_entry()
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
        self.kinds = {item: kind_of(item) for item in self.files}
        self.models = self._of_kind("dl4j", "onnx") or self._of_kind("unsupported")
        # The files beside these may be theirs. An export beside its zip has its own inside.
        self._owners = self._of_kind("dl4j") or self.models
        numbered = (item for item in self.folders if item.name.isascii() and item.name.isdigit())
        self.versions = sorted(numbered, key=lambda item: int(item.name), reverse=True)
        # Beside a model file they may be data, such as a folder of pictures for each class.
        if self.models and not any(map(_may_hold_a_model, self.versions)):
            self.versions = []

    @property
    def holds_one_model(self) -> bool:
        return bool(self.versions) or any(item.stem == "model" for item in self.files)

    @property
    def trained(self) -> Path | None:
        """In a folder that DL4J's training wrote: the best model, or else the last."""
        ranks = {}
        for item in self._owners:
            if not (found := _TRAINING_FILE.fullmatch(item.name)):
                return None
            ranks[item] = found[1] == "best", int(found[2] or 0)
        return max(ranks, key=ranks.__getitem__, default=None)

    def with_own_files(self, inherited: ModelFiles) -> ModelFiles:
        """The files of the model that this folder is for, over those that it inherits."""
        by_name = {item.name.lower(): item for item in self.files}
        normalizers = tuple(self._of_kind("normalizer"))
        misnamed = {f"{item.stem}.toml" for item in self.models}
        doubtful = self._of_kind("java_normalizer", "statistic")
        if SETTINGS not in by_name:
            names = (f"{SETTINGS}.txt", f"{inherited.model.stem}.toml" if inherited.model else "")
            doubtful += [item for item in self.files if item.name in names]
        own = replace(
            inherited,
            settings=(*inherited.settings, *filter(None, [by_name.get(SETTINGS)])),
            labels=by_name.get(LABELS, inherited.labels),
            overrides_labels=LABELS in by_name and inherited.labels is not None,
            normalizers=normalizers or inherited.normalizers,
            sample_inputs=self._named("sample_input") or inherited.sample_inputs,
            sample_outputs=self._named("sample_output") or inherited.sample_outputs,
            doubtful=(*doubtful, *inherited.doubtful),
            spare_normalizers=inherited.normalizers if normalizers else (),
            processes=(*self._of_kind("process"), *inherited.processes),
        )
        strays = [
            item.name
            for item in self.files
            if (item.name in misnamed or _NEAR_MISS.match(item.name))
            and item not in (*own.settings, own.labels, *self.models)
            and self.kinds[item] == "other"
        ]
        note = f"{listed(strays)}: only {SETTINGS}, {LABELS} and NormalizerSerializer's files count"
        return replace(own, ignored=(*own.ignored, note)) if strays else own

    def _with_shared_files(self, files: ModelFiles) -> ModelFiles:
        """For one of several models, of which any may be the owner of the files beside them."""
        beside = self.with_own_files(ModelFiles(model=files.model))
        found = (*beside.normalizers, *beside.doubtful)
        if not any(item.stem == "model" for item in self.models):
            found += beside.settings
        unused = [*beside.settings, *filter(None, [beside.labels]), *beside.sample_inputs]
        note = f"{listed(item.name for item in unused)} beside it, in a folder of several models"
        ignored = (note,) if unused else ()
        return replace(files, doubtful=found, processes=beside.processes, ignored=ignored)

    def _of_kind(self, *kinds: Kind) -> list[Path]:
        return [item for item in self.files if self.kinds[item] in kinds]

    def _named(self, stem: str) -> tuple[Path, ...]:
        return tuple(item for item in self.files if item.stem.lower() == stem)

    def as_version(self, inherited: ModelFiles) -> ModelFiles:
        named = [item for item in self.files if item.stem == "model" and item.name != SETTINGS]
        found = [item for item in self.models if item in named] or self.models or named[:1]
        if len(found) > 1 and self.trained:
            found = [self.trained]
        files = self.with_own_files(replace(inherited, model=found[0] if len(found) == 1 else None))
        if files.model:
            others = listed(item.name for item in self.models if item not in found)
            notes = [f"{others}, since a model folder holds one model"] if self.models[1:] else []
            return replace(files, ignored=(*files.ignored, *notes))
        held = (
            f"several models, {listed(item.name for item in found)}" if found else "no model file"
        )
        problem = f"the folder {quoted(self.path.name)} holds {held}"
        return replace(files, problem=f"{problem}; expected one model.zip or model.onnx")

    def as_entry(self) -> Entry:
        name = self.path.resolve().name if self.path.name in ("", "..") else self.path.name
        if not self.versions:
            return Entry(name, self.path, (self.as_version(ModelFiles()),))
        shared = self.with_own_files(ModelFiles())
        others = (item for item in self.folders if item not in self.versions)
        if unused := [*self.models, *(item for item in others if any(item.glob("model.*")))]:
            note = f"{listed(item.name for item in unused)}, since the folder has numbered versions"
            shared = replace(shared, ignored=(*shared.ignored, note))
        versions = (
            _Folder(folder).as_version(replace(shared, version=str(int(folder.name))))
            for folder in self.versions
        )
        return Entry(name, self.path, tuple(versions))

    def file_as_entry(self, model: Path) -> Entry:
        """A lone file takes the files beside it only where they cannot be another model's."""
        files = ModelFiles(model=model)
        is_trained = self.trained is not None and model in self._owners
        if not (model.stem == "model" or self._owners == [model] or is_trained):
            return Entry(model.stem, model, (self._with_shared_files(files),))
        for folder in (Path(os.path.abspath(self.path)), self.path.resolve()):
            if folder.name.isdigit():
                files = _Folder(folder.parent).with_own_files(files)
                break
        files = self.with_own_files(files)
        if is_trained and model != self.trained:
            # The network gave other outputs at that moment of its training.
            files = replace(files, sample_inputs=(), sample_outputs=())
        return Entry(model.stem, model, (files,))


def _may_hold_a_model(folder: Path) -> bool:
    return any(
        item.stem == "model" or item.suffix in (".zip", ".onnx") for item in folder.glob("*")
    )


def _entries(path: Path) -> list[Entry]:
    try:
        if path.is_file():
            return [_Folder(path.parent).file_as_entry(path)]
        if not path.is_dir():
            raise ModelError(f"{path} does not exist")
        folder = _Folder(path)
        if folder.holds_one_model:
            return [folder.as_entry()]
        entries = [folder.file_as_entry(item) for item in folder.models]
    except OSError as error:
        raise ModelError(f"cannot read {error.filename}: {error.strerror}") from None
    entries += filter(None, map(_repository_entry, folder.folders))
    return sorted(entries, key=lambda entry: entry.name)


def _repository_entry(path: Path) -> Entry | None:
    try:
        folder = _Folder(path)
        return folder.as_entry() if folder.holds_one_model or folder.models else None
    except OSError as error:
        problem = f"the folder {quoted(path.name)} cannot be read: {error.strerror}"
        return Entry(path.name, path, (ModelFiles(problem=problem),))
