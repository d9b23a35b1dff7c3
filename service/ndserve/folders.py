"""Finds models on disk: a file, a model folder, or a repository of those."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ndserve.errors import ModelError, listed, quoted
from ndserve.file_kinds import kind_of

SETTINGS, LABELS = "model.toml", "labels.txt"

_NEAR_MISS = re.compile(r"(?i)model\.toml.|labels?\b|normali[sz]er\b")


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
    ignored: tuple[str, ...] = ()
    # Why there is no model file, for a folder that should have one.
    problem: str = ""

    @property
    def companions(self) -> tuple[Path, ...]:
        """Every file but the model's own."""
        labels = (self.labels,) if self.labels else ()
        samples = (*self.sample_inputs, *self.sample_outputs)
        return *self.settings, *self.normalizers, *labels, *samples


@dataclass(frozen=True)
class Entry:
    name: str
    # The model's folder, or its lone file.
    path: Path
    # The highest version first.
    versions: tuple[ModelFiles, ...]


def examples_folder() -> Path:
    """The example repository: inside the package when installed, or in the checkout."""
    package = Path(__file__).parent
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
    if others:
        names = listed(item.name for item in (entry, *others))
        raise ModelError(f"{path} holds several models ({names}); name one of them")
    return entry


def revision(files: ModelFiles) -> str:
    """The same wherever the model file and the normalizer are."""
    digest = hashlib.sha256()
    for path in filter(None, (files.model, *files.normalizers)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


class _Folder:
    """A folder's visible entries, sorted by what they are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = sorted(item for item in path.iterdir() if not item.name.startswith("."))
        self.folders = [item for item in entries if item.is_dir()]
        self.files = [item for item in entries if item.is_file() or not item.exists()]
        self.kinds = {item: kind_of(item) for item in self.files}
        self.models = [item for item in self.files if self.kinds[item] in ("dl4j", "onnx")]
        numbered = (item for item in self.folders if item.name.isascii() and item.name.isdigit())
        self.versions = sorted(numbered, key=lambda item: int(item.name), reverse=True)
        # Beside a model file they may be data, such as a folder of pictures for each class.
        if self.models and not any(map(_may_hold_a_model, self.versions)):
            self.versions = []

    @property
    def holds_one_model(self) -> bool:
        return bool(self.versions) or any(item.stem == "model" for item in self.files)

    def with_own_files(self, inherited: ModelFiles) -> ModelFiles:
        by_name = {item.name.lower(): item for item in self.files}
        normalizers = tuple(item for item in self.files if self.kinds[item] == "normalizer")
        own = replace(
            inherited,
            settings=(*inherited.settings, *filter(None, [by_name.get(SETTINGS)])),
            labels=by_name.get(LABELS, inherited.labels),
            normalizers=normalizers or inherited.normalizers,
            sample_inputs=self._named("sample_input") or inherited.sample_inputs,
            sample_outputs=self._named("sample_output") or inherited.sample_outputs,
        )
        misnamed = {f"{item.stem}.toml" for item in self.models}
        strays = [
            item.name
            for item in self.files
            if (item.name in misnamed or _NEAR_MISS.match(item.name))
            and item not in (*own.companions, *self.models)
        ]
        note = f"{listed(strays)}: only {SETTINGS}, {LABELS} and NormalizerSerializer's files count"
        return replace(own, ignored=(*own.ignored, note)) if strays else own

    def _named(self, stem: str) -> tuple[Path, ...]:
        return tuple(item for item in self.files if item.stem.lower() == stem)

    def as_version(self, inherited: ModelFiles) -> ModelFiles:
        files = self.with_own_files(inherited)
        named = [item for item in self.files if item.stem == "model" and item.name != SETTINGS]
        found = [item for item in self.models if item in named] or self.models or named[:1]
        if len(found) == 1:
            others = listed(item.name for item in self.models if item not in found)
            notes = [f"{others}, since a model folder holds one model"] if self.models[1:] else []
            return replace(files, model=found[0], ignored=(*files.ignored, *notes))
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
        owners = [item for item in self.models if self.kinds[item] == "dl4j"] or self.models
        if model.stem == "model" and self.path.resolve().name.isdigit():
            files = _Folder(self.path.resolve().parent).with_own_files(files)
        beside = self.with_own_files(files)
        if model.stem == "model" or owners == [model]:
            return Entry(model.stem, model, (beside,))
        if others := beside.companions:
            note = (
                f"{listed(item.name for item in others)} beside it, in a folder of several models"
            )
            files = replace(files, ignored=(note,))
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
