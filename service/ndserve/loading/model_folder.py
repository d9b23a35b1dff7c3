"""Sorts one folder's files into a model and what belongs to it."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.formats.model_files import (
    CONFIG,
    LABELS,
    LIBRARY_FILES,
    LIGHTGBM_MODEL,
    MODULE_FILES,
    MODULES,
    SETTINGS,
    TRITON_CONFIG,
    XGBOOST_MODEL,
    Kind,
    ModelFiles,
)
from ndserve.formats.registry import SERVED, Format, identify
from ndserve.loading.graph_choice import (
    GRAPH,
    ONNX_FOLDER,
    check_file_key,
    read_file_key,
    suggest_export,
    suggest_file,
)
from ndserve.loading.hub_names import find_hub_name
from ndserve.loading.model_search import find_model_files, identify_file, is_visible

_NEAR_MISS = re.compile(r"(?i)model\.toml.|labels?\b|normali[sz]er\b")
# DL4J's early stopping and its CheckpointListener save one network at several moments.
_TRAINING_FILE = re.compile(
    r"(best|latest)(?:Model|Graph)\.bin"
    r"|checkpoint_(\d+)_(?:MultiLayerNetwork|ComputationGraph|Model)\.zip"
)
# These are the weights of other libraries, as transformers and timm name them.
_WEIGHTS = re.compile(
    r"((pytorch|tf|flax)_model.*\.(bin|h5|msgpack)|model(-.+)?\.(safetensors|pth?|ckpt|h5|keras))"
)


@dataclass(frozen=True)
class Entry:
    name: str
    # The path is the model's folder, or its lone file.
    path: Path
    # The highest version comes first.
    versions: tuple[ModelFiles, ...]


class Folder:
    """A folder's visible entries, sorted by what they are. `file` overrides that setting."""

    def __init__(self, path: Path, file: object = None) -> None:
        self.path, self._file = path, file
        entries = sorted(item for item in path.iterdir() if is_visible(item.name))
        self.folders = [item for item in entries if item.is_dir()]
        self.files = [item for item in entries if item.is_file() or not item.exists()]
        self.kinds = {item: _identify(item) for item in self.files}
        formats = {item: kind for item, kind in self.kinds.items() if isinstance(kind, Format)}
        self.models = self._select(*SERVED.values()) or list(formats)
        # The other files in the folder may belong to these models.
        self._owners = [item for item in formats if formats[item].owns_companions] or self.models
        numbered = (item for item in self.folders if item.name.isascii() and item.name.isdigit())
        self.versions = sorted(numbered, key=lambda item: int(item.name), reverse=True)
        self._named = [item for item in self.files if item.stem == "model"]
        self._weights = [item for item in self._select("other") if _WEIGHTS.fullmatch(item.name)]
        # Beside a model file, numbered folders may be data, such as the pictures of each class.
        if self.models and not any(map(_may_hold_a_model, self.versions)):
            self.versions = []

    @property
    def holds_one_model(self) -> bool:
        if self.versions or self._named or self._has_onnx_folder:
            return True
        if self._file is not None and os.path.isfile(self.path / check_file_key(self._file)):
            return True
        # A library's folder that lacks its graph is a model too, so that it can fail with advice.
        return (
            self.path / CONFIG in self.files
            and not self.models
            and bool(self._weights or self._owns_onnx_folder)
            and not self._has_other_models
        )

    @property
    def _has_onnx_folder(self) -> bool:
        """Whether it is a model by onnx/model.onnx, and not a repository with one called onnx."""
        if not os.path.lexists(self.path / ONNX_FOLDER / GRAPH):
            return False
        if self.library_files or find_hub_name(self.path):
            return True
        return not self.models and bool(self._named or not self._has_other_models)

    @property
    def _owns_onnx_folder(self) -> bool:
        return self.path / ONNX_FOLDER in self.folders and bool(
            self._has_onnx_folder or (self.library_files and not self._has_other_models)
        )

    @property
    def _has_other_models(self) -> bool:
        others = (item for item in self.folders if item.name != ONNX_FOLDER)
        return any(any(find_model_files(item, depth=1)) for item in others)

    def find_top(self) -> "Folder | None":
        """For a folder called onnx, the model's folder above it, if that has files for it."""
        path = Path(os.path.abspath(self.path))
        names = (*LIBRARY_FILES, SETTINGS, LABELS)
        if path.name != ONNX_FOLDER or not any(os.path.lexists(path.parent / n) for n in names):
            return None
        top = Folder(path.parent, self._file)
        return top if top._owns_onnx_folder else None

    @property
    def library_files(self) -> list[Path]:
        found = [item for item in self.files if item.name in LIBRARY_FILES]
        # A numbered version may inherit modules.json.
        if self.folders and (self.path / MODULES in found or self.path.name.isdigit()):
            found += sorted(item for pattern in MODULE_FILES for item in self.path.glob(pattern))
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
            processes=(*self._select("process", "analysis"), *inherited.processes),
            schemas=(*self._select("schema"), *inherited.schemas),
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
        unused += (*beside.library_files, *beside.schemas)
        note = f"{listed(item.name for item in unused)} beside it, in a folder of several models"
        ignored = (*files.ignored, note) if unused else files.ignored
        files = replace(files, doubtful=found, processes=beside.processes, shares_folder=True)
        return replace(files, ignored=ignored)

    def _select(self, *kinds: Format | Kind) -> list[Path]:
        return [item for item in self.files if self.kinds[item] in kinds]

    def _select_by_stem(self, stem: str) -> tuple[Path, ...]:
        return tuple(item for item in self.files if item.stem.lower() == stem)

    def make_version(self, inherited: ModelFiles, *, in_onnx: bool = False) -> ModelFiles:
        """With `in_onnx`, the onnx folder's graph comes before one that lies here."""
        own = self.add_own_files(inherited)
        if (file := read_file_key(own.settings) if self._file is None else self._file) is not None:
            return self._choose_file(own, file)
        found = [item for item in self.models if item in self._named]
        if in_onnx or (not found and self._has_onnx_folder):
            return Folder(self.path / ONNX_FOLDER).make_version(own)
        damaged = [item for item in self._named if not item.name.endswith((SETTINGS, "_data"))]
        found = found or self.models or [item for item in damaged if item not in self._weights][:1]
        if len(found) > 1 and self.trained:
            found = [self.trained]
        files = self.add_own_files(replace(inherited, model=found[0] if len(found) == 1 else None))
        if files.model:
            others = [item for item in self.models if item not in found]
            if files.library_files:
                others = [item for item in others if not _is_variant(item)]
            note = f"{listed(item.name for item in others)}, since a model folder holds one model"
            return files.ignore(note) if others else files
        return replace(files, problem=self._describe_lack(found))

    def _choose_file(self, files: ModelFiles, file: object) -> ModelFiles:
        try:
            model = self.path / check_file_key(file)
        except ModelError as error:
            return replace(files, problem=str(error))
        if not os.path.isfile(model):
            problem = f"the folder {quoted(self.path.name)} has no file {quoted(file)}"
            graphs = self._list_graphs()
            return replace(
                files, problem=f"{problem}. {suggest_file(graphs)}" if graphs else problem
            )
        files, folder = replace(files, model=model), self.path
        for name in model.parent.relative_to(self.path).parts:
            folder /= name
            files = Folder(folder).add_own_files(files)
        return files

    def _describe_lack(self, found: list[Path]) -> str:
        start, graphs = f"the folder {quoted(self.path.name)} holds", self._list_graphs()
        if self._weights and not graphs:
            names = listed(item.name for item in self._weights)
            return f"{start} {names} and no ONNX file. {suggest_export(self.path)}"
        held = "several models" if found else "no model file"
        expected = " or ".join(f"model{suffix}" for suffix in SERVED)
        problem = f"{start} {held}; expected one {expected}"
        return f"{problem}. {suggest_file(graphs)}" if graphs else problem

    def _list_graphs(self) -> list[str]:
        paths = {*self.models, *find_model_files(self.path)}
        return sorted(path.relative_to(self.path).as_posix() for path in paths)

    def make_entry(self, *, in_onnx: bool = False) -> Entry:
        name = self.path.resolve().name if self.path.name in ("", "..") else self.path.name
        shared = self.add_own_files(ModelFiles())
        file = read_file_key(shared.settings) if self._file is None else self._file
        # A file such as "1/model.onnx" chooses among the versions, and not within each.
        if in_onnx or not self.versions or re.match(r"\d+/", str(file)):
            return Entry(name, self.path, (self.make_version(ModelFiles(), in_onnx=in_onnx),))
        others = (item for item in self.folders if item not in self.versions)
        if unused := [*self.models, *(item for item in others if any(item.glob("model.*")))]:
            note = f"{listed(item.name for item in unused)}, since the folder has numbered versions"
            shared = shared.ignore(note)
        versions = (
            Folder(folder, self._file).make_version(replace(shared, version=str(int(folder.name))))
            for folder in self.versions
        )
        return Entry(name, self.path, tuple(versions))

    def make_file_entry(self, model: Path) -> Entry:
        """A lone file takes the files beside it only where they cannot be another model's."""
        files, top = ModelFiles(model=model), self.find_top()
        if self._file is not None:
            files = files.ignore(f"file, since {quoted(model.name)} is given as a file")
        is_trained = self.trained is not None and model in self._owners
        is_variant = _is_variant(model) and bool(top or self.library_files)
        if not (model.stem == "model" or self._owners == [model] or is_trained or is_variant):
            return Entry(model.stem, model, (self._add_shared_files(files),))
        path = (top or self).path
        for folder in (Path(os.path.abspath(path)), path.resolve()):
            if folder.name.isdigit():
                files = Folder(folder.parent).add_own_files(files)
                break
        files = self.add_own_files(top.add_own_files(files) if top else files)
        if (is_trained and model != self.trained) or (
            is_variant and self.path / GRAPH in self.models
        ):
            # The network gave other outputs at that moment of its training, or at that precision.
            files = replace(files, sample_inputs=(), sample_outputs=())
        return Entry(model.stem, model, (files,))


def _identify(path: Path) -> Format | Kind:
    # Anyone may choose these names, for a DataVec process too.
    return identify(path) if path.name in (LIGHTGBM_MODEL, XGBOOST_MODEL) else identify_file(path)


def _is_variant(path: Path) -> bool:
    """Such as model_quantized.onnx, which is the same network as model.onnx."""
    return path.match("model?*.onnx")


def _may_hold_a_model(folder: Path) -> bool:
    return any(item.stem == "model" or item.suffix in SERVED for item in folder.glob("*"))
