"""The files of a model: which it has, what those beside it hold, and whether one has changed."""

import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Literal, Self

from ndserve.core import signatures
from ndserve.formats.dl4j.zips import list_entries

SETTINGS, LABELS = "model.toml", "labels.txt"
CONFIG, TRITON_CONFIG, MODULES = "config.json", "config.pbtxt", "modules.json"
# sentence-transformers takes the first of these that is there. All but that one are older names.
NETWORK_CONFIGS = [
    f"sentence_{family}_config.json"
    for family in "bert roberta distilbert camembert albert xlm-roberta xlnet".split()
]
# These hold a model in its library's own form, with the names of its columns.
LIGHTGBM_MODEL, XGBOOST_MODEL = "model.txt", "model.json"
# A model's library writes these beside it.
LIBRARY_FILES = (
    *(CONFIG, "preprocessor_config.json", "processor_config.json", TRITON_CONFIG),
    *("tokenizer.json", "tokenizer_config.json", MODULES),
    *("config_sentence_transformers.json", *NETWORK_CONFIGS),
    *(LIGHTGBM_MODEL, XGBOOST_MODEL),
)
# A module of sentence-transformers may keep its settings in a folder, numbered by its place.
MODULE_FILES = (f"[0-9]*_Pooling/{CONFIG}", "0_*/sentence_*_config.json")

Stamp = tuple[int, ...] | None
# A "java_normalizer" and a "statistic" hold scaling that cannot be read.
Kind = Literal[
    "normalizer", "java_normalizer", "statistic", "process", "analysis", "schema", "other"
]

# A Java stream names its objects' classes, and a normalizer may lie deep inside another object.
_JAVA_BYTES = 16 << 20
_JAVA_NORMALIZER = b"org.nd4j.linalg.dataset.api.preprocessor."
_NORMALIZER_NAME = re.compile(r"(?i)normali[sz]er|scaler")
_DATAVEC = rb"|org\.datavec\.api\.transform\."
# An analysis of the columns is what a process scales them by, and some owners keep only that.
# Both hold a schema, so the first kind that matches counts.
DATAVEC_KINDS: dict[Kind, re.Pattern[bytes]] = {
    "process": re.compile(rb'(actionList|initialSchema)"?\s*:' + _DATAVEC + rb"TransformProcess"),
    "analysis": re.compile(rb'columnAnalysis"?\s*:' + _DATAVEC + rb"analysis\.DataAnalysis"),
    "schema": re.compile(rb'Schema"\s*:\s*\{\s*"columns"' + _DATAVEC + rb"schema\.\w*Schema"),
}
_JSON_OR_YAML = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|---|actionList|initialSchema)")
_PROCESS_NAME = re.compile(r"(?i)(transform(?!e[dr])|process(?!ed)).{0,255}\.(json|ya?ml)\Z")
# A text that may be a process is searched so far.
_TEXT_BYTES = 4 << 20
# An array as text is what Nd4j.writeTxt saves, or plain numbers.
_TEXT_ARRAY = re.compile(rb'\{\s*"filefrom"|(\xef\xbb\xbf)?[-+.,;eE\d\s\[\]]+\Z')
_STATISTIC = re.compile(
    r"(mean|stdd?ev|std|sigma|variance|var|deviation|min|max)(?:s(?!td)|imum|ima)?"
)
# A `Network` and PyTorch have these names for a batch normalization's scale.
_LAYER_SCALE = re.compile(r"(.+[/.])(gamma|weight)\.npy")
_BOUND, _OPPOSITE = re.compile("^(min|max)"), {"min": "max", "max": "min"}


@dataclass(frozen=True)
class ModelFiles:
    """One version of a model. Settings and library files come outermost first."""

    version: str = "1"
    model: Path | None = None
    settings: tuple[Path, ...] = ()
    labels: Path | None = None
    normalizers: tuple[Path, ...] = ()
    sample_inputs: tuple[Path, ...] = ()
    sample_outputs: tuple[Path, ...] = ()
    # These files may hold the model's scaling, and cannot be used until its owner says so.
    doubtful: tuple[Path, ...] = ()
    # A folder's normalizers are spare where a version has its own. `normalizer` may name one.
    spare_normalizers: tuple[Path, ...] = ()
    # These are DataVec's. An analysis is among the processes, since it shows that there was one.
    processes: tuple[Path, ...] = ()
    schemas: tuple[Path, ...] = ()
    # This is true where the folder has other models, whose the processes may be.
    shares_folder: bool = False
    # These are its LIBRARY_FILES, its MODULE_FILES, and any labels that a config.pbtxt may name.
    library_files: tuple[Path, ...] = ()
    # This is true where a version's own labels.txt takes the place of its folder's.
    overrides_labels: bool = False
    ignored: tuple[str, ...] = ()
    # The problem says why there is no model file, in a folder that should have one.
    problem: str = ""

    @property
    def companions(self) -> tuple[Path, ...]:
        """Every file but the model's own."""
        labels = (self.labels,) if self.labels else ()
        samples = (*self.sample_inputs, *self.sample_outputs)
        datavec = (*self.processes, *self.schemas)
        others = (*self.doubtful, *self.spare_normalizers, *datavec, *self.library_files)
        return tuple(dict.fromkeys([*self.settings, *self.normalizers, *labels, *samples, *others]))

    def ignore(self, *notes: str) -> Self:
        """A copy with more notes on what the model leaves unused."""
        return replace(self, ignored=(*self.ignored, *notes))


def name_library_file(path: Path) -> str:
    is_inner = any(map(path.match, MODULE_FILES))
    return f"{path.parent.name}/{path.name}" if is_inner else path.name


def read_stamp(path: Path) -> Stamp:
    """Changes whenever the file does, or a link on the way to it leads elsewhere."""
    try:
        # A network mount may answer `stat` from its cache, but asks the server at each open.
        with path.open("rb", buffering=0) as file:
            found = os.fstat(file.fileno())
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def classify_file(path: Path) -> tuple[Kind, bytes]:
    """Its kind and its first bytes. A file that cannot be read has none, and goes by its name."""
    try:
        with path.open("rb") as file:
            kind, head = classify_stream(path.name, file), signatures.read_head(path)
    except OSError:
        if _PROCESS_NAME.search(path.name):
            return "process", b""
        is_named = _NORMALIZER_NAME.search(path.name) and path.suffix.lower() == ".bin"
        return "normalizer" if is_named else "other", b""
    is_npz = head.startswith(signatures.ZIP_MAGIC) and path.suffix.lower() == ".npz"
    if kind == "other" and is_npz and select_statistics([path.name, *_list_loose_arrays(path)]):
        return "statistic", head
    return kind, head


def classify_stream(name: str, file: IO[bytes]) -> Kind:
    """The kind of a file beside a model, or of an entry in its zip."""
    head = file.read(signatures.HEAD_BYTES)
    is_named_normalizer = _NORMALIZER_NAME.search(name) is not None
    if head.startswith(signatures.JAVA_MAGIC):
        data = head + file.read(_JAVA_BYTES)
        if _JAVA_NORMALIZER in data or signatures.NORMALIZER_MAGIC in data:
            return "java_normalizer"
        if (kind := _classify_datavec(data)) in ("process", "analysis"):
            return kind
        if _find_statistics(name):
            return "statistic"
        return "java_normalizer" if is_named_normalizer else kind
    if b"NORMALIZER" in head[:16] or name.lower() == "normalizer.bin":
        return "normalizer"
    if is_named_normalizer and (
        head.startswith(signatures.LFS_MAGIC) or (not head and name.endswith(".bin"))
    ):
        return "normalizer"
    is_named_process, data = _PROCESS_NAME.search(name) is not None, head
    if is_named_process or _to_utf8(head[: len(head) // 2]).isspace():
        data += file.read(_TEXT_BYTES - len(head))
    text = _to_utf8(data)
    may_be_datavec = is_named_process or _JSON_OR_YAML.match(text)
    if may_be_datavec and (kind := _classify_datavec(text)) != "other":
        return kind
    if _find_statistics(name) and (signatures.ARRAY_START.match(head) or _TEXT_ARRAY.match(head)):
        return "statistic"
    is_whole = len(data) < _TEXT_BYTES
    return "process" if is_named_process and _is_damaged(name, text, is_whole) else "other"


def shows_process(data: bytes) -> bool:
    """A damaged file may pass for a process by its name alone."""
    return _classify_datavec(_to_utf8(data)) == "process"


def _to_utf8(data: bytes) -> bytes:
    """Windows PowerShell's `>` writes UTF-16."""
    encoding = "utf-8" if data.startswith(signatures.JAVA_MAGIC) else json.detect_encoding(data)
    return data.decode(encoding, "replace").encode()


def _is_damaged(name: str, text: bytes, is_whole: bool) -> bool:
    if not text.strip(b"- \t\r\n") or b"\0" in text or text.startswith(signatures.LFS_MAGIC):
        return True
    if not name.lower().endswith(".json"):
        # Any YAML of settings has a key, or a list.
        return not re.search(rb"(?m):|^\s*- ", text)
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return is_whole
    return False


def _classify_datavec(data: bytes) -> Kind:
    return next((kind for kind, mark in DATAVEC_KINDS.items() if mark.search(data)), "other")


def _list_loose_arrays(npz: Path) -> list[str]:
    """A batch normalization's mean and variance lie beside its scale, and are only weights."""
    entries = list_entries(npz) or ()
    layers = tuple(found[1] for found in map(_LAYER_SCALE.fullmatch, entries) if found)
    return [entry for entry in entries if not entry.startswith(layers)]


def select_statistics(names: Collection[str]) -> list[str]:
    """Those that are named for one. A minimum or a maximum counts only beside its twin."""
    spelt = {tuple(_split_words(name)) for name in names}

    def is_lone_bound(name: str) -> bool:
        twin = tuple(_BOUND.sub(lambda x: _OPPOSITE[x[0]], word) for word in _split_words(name))
        return _find_statistics(name) in ({"min"}, {"max"}) and twin not in spelt

    return [name for name in names if _find_statistics(name) and not is_lone_bound(name)]


def _find_statistics(name: str) -> set[str]:
    words = (word for word in _split_words(name) if not _STATISTIC.sub("", word))
    return {found for word in words for found in _STATISTIC.findall(word)}


def _split_words(name: str) -> list[str]:
    """The words in a name such as `featureMeans_2`, in lower case."""
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\WA-Z\d_]*|\d+", name)
    return [word.lower() for word in words]
