"""Tells what a file holds by its content, and whether it has changed."""

import os
import re
import struct
import zipfile
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import IO, Literal

from ndserve.core.signatures import (
    JAVA_MAGIC,
    LFS_MAGIC,
    ND4J_START,
    NORMALIZER_MAGIC,
    NPY_MAGIC,
    ONNX_START,
    ZIP_MAGIC,
)

# A "java_normalizer" and a "statistic" hold scaling that cannot be read, a "process" is DataVec's,
# and "unsupported" is a SameDiff model or a Git LFS pointer in a model's place.
Kind = Literal[
    "dl4j", "onnx", "unsupported", "normalizer", "java_normalizer", "statistic", "process", "other"
]
Stamp = tuple[int, ...] | None

NORMALIZER = "normalizer.bin"
HEAD_BYTES = 4096

_DL4J_ENTRIES = ("configuration.json", "coefficients.bin")
_MODEL_SUFFIXES = (".bin", ".fb", ".sdnb", ".sdz")

# A Java stream names its objects' classes, and a normalizer may lie deep inside another object.
_JAVA_BYTES = 16 << 20
_JAVA_NORMALIZER = b"org.nd4j.linalg.dataset.api.preprocessor."
_NORMALIZER_NAME = re.compile(r"(?i)normali[sz]er|scaler")
# An analysis of the columns is what a process scales them by, and some owners keep only that.
_PROCESS = re.compile(
    rb'(actionList|initialSchema|columnAnalysis)"?\s*:'
    rb"|org\.datavec\.api\.transform\.(TransformProcess|analysis\.DataAnalysis)"
)
_JSON_OR_YAML = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|---|actionList|initialSchema)")
# An array as text is what Nd4j.writeTxt saves, or plain numbers.
_TEXT_ARRAY = re.compile(rb'\{\s*"filefrom"|(\xef\xbb\xbf)?[-+.,;eE\d\s\[\]]+\Z')
_STATISTIC = re.compile(
    r"(mean|stdd?ev|std|sigma|variance|var|deviation|min|max)(?:s(?!td)|imum|ima)?"
)
_BOUND, _OPPOSITE = re.compile("^(min|max)"), {"min": "max", "max": "min"}


def stamp_of(path: Path) -> Stamp:
    """Changes whenever the file does, or a link on the way to it leads elsewhere."""
    try:
        # A network mount may answer `stat` from its cache, but asks the server at each open.
        with path.open("rb", buffering=0) as file:
            found = os.fstat(file.fileno())
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def kind_of(path: Path) -> Kind:
    """By content. A file that cannot be read, or has a model's name, counts as a damaged model."""
    return _kind(path, stamp_of(path))


def kind_of_companion(name: str, file: IO[bytes]) -> Kind:
    """Of a file beside a model, or of an entry in its zip."""
    head = file.read(HEAD_BYTES)
    is_named_normalizer = _NORMALIZER_NAME.search(name) is not None
    if head.startswith(JAVA_MAGIC):
        data = head + file.read(_JAVA_BYTES)
        if _JAVA_NORMALIZER in data or NORMALIZER_MAGIC in data:
            return "java_normalizer"
        if _PROCESS.search(data):
            return "process"
        if _statistics_in(name):
            return "statistic"
        return "java_normalizer" if is_named_normalizer else "other"
    if b"NORMALIZER" in head[:16] or name.lower() == NORMALIZER:
        return "normalizer"
    if is_named_normalizer and (head.startswith(LFS_MAGIC) or (not head and name.endswith(".bin"))):
        return "normalizer"
    if _JSON_OR_YAML.match(head) and _PROCESS.search(head):
        return "process"
    is_array = head.startswith(NPY_MAGIC) or ND4J_START.match(head) or _TEXT_ARRAY.match(head)
    return "statistic" if _statistics_in(name) and is_array else "other"


def select_statistics(names: Collection[str]) -> list[str]:
    """Those that are named for one. A minimum or a maximum counts only beside its twin."""
    spelt = {tuple(_words_of(name)) for name in names}

    def is_lone_bound(name: str) -> bool:
        twin = tuple(_BOUND.sub(lambda x: _OPPOSITE[x[0]], word) for word in _words_of(name))
        return _statistics_in(name) in ({"min"}, {"max"}) and twin not in spelt

    return [name for name in names if _statistics_in(name) and not is_lone_bound(name)]


def is_samediff(path: Path, head: bytes) -> bool:
    if head.startswith(ZIP_MAGIC):
        return any(name.endswith(".sdnb") for name in _zip_names(path) or ())
    try:
        # A FlatBuffer has no magic. It opens with the offset of its root table, and that leads
        # back to a list of the table's fields, of which the second and third are never left out.
        [root] = struct.unpack_from("<I", head)
        [back] = struct.unpack_from("<i", head, root)
        size, _, _, variables, nodes = struct.unpack_from("<5H", head, root - back)
    except struct.error:
        return head.startswith(b"SDNB")
    return bool(10 <= size == back <= root - 4 <= 60 and variables and nodes)


@lru_cache(4096)
def _kind(path: Path, stamp: Stamp) -> Kind:
    try:
        with path.open("rb") as file:
            kind = kind_of_companion(path.name, file)
            file.seek(0)
            head = file.read(HEAD_BYTES)
    except OSError:
        is_named = _NORMALIZER_NAME.search(path.name) and path.suffix.lower() == ".bin"
        kind, head = "normalizer" if is_named else "other", b""
    if kind != "other":
        return kind
    suffix = path.suffix.lower()
    if head.startswith(ZIP_MAGIC):
        if _is_dl4j_zip(path, head[:64]):
            return "dl4j"
        if suffix == ".npz" and select_statistics([path.name, *(_zip_names(path) or ())]):
            return "statistic"
        return "unsupported" if is_samediff(path, head) else "other"
    if ONNX_START.match(head):
        return "onnx"
    if suffix in _MODEL_SUFFIXES and (head.startswith(LFS_MAGIC) or is_samediff(path, head)):
        return "unsupported"
    by_suffix: dict[str, Kind] = {".zip": "dl4j", ".onnx": "onnx"}
    return by_suffix.get(suffix, "other")


def _is_dl4j_zip(path: Path, head: bytes) -> bool:
    if (names := _zip_names(path)) is None:
        return path.suffix.lower() == ".zip" or any(name.encode() in head for name in _DL4J_ENTRIES)
    return path.name == "model.zip" or any(name.endswith(_DL4J_ENTRIES) for name in names)


def _zip_names(path: Path) -> list[str] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError):
        return None


def _statistics_in(name: str) -> set[str]:
    words = (word for word in _words_of(name) if not _STATISTIC.sub("", word))
    return {found for word in words for found in _STATISTIC.findall(word)}


def _words_of(name: str) -> list[str]:
    """The words in a name such as `featureMeans_2`, in lower case."""
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\WA-Z\d_]*|\d+", name)
    return [word.lower() for word in words]
