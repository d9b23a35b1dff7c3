"""What is on disk: the models at a server's paths, and whether their files have changed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ndserve.errors import ModelError, listed, quoted
from ndserve.file_kinds import Stamp, kind_of, stamp_of
from ndserve.folders import Entry, ModelFiles, find_models

Snapshot = tuple[ModelFiles, tuple[Stamp, ...]]


@dataclass(frozen=True)
class Catalog:
    paths: Sequence[Path]
    # In place of the name of the one model.
    name: str | None = None

    def scan(self, *, allow_none: bool) -> dict[str, Entry]:
        entries = [item for path in self.paths for item in find_models(path, allow_none=allow_none)]
        if self.name is not None:
            if len(entries) > 1 or self.name in ("", ".", "..") or "/" in self.name:
                raise ModelError(
                    f"the name {quoted(self.name)} needs exactly one model, and cannot be empty "
                    f"or hold a slash; found {len(entries)} model(s)"
                )
            entries = [replace(entry, name=self.name) for entry in entries]
        entries = [replace(entry, name=_as_text(entry.name)) for entry in entries]
        counts = Counter(entry.name for entry in entries)
        if repeated := sorted(name for name, count in counts.items() if count > 1):
            raise ModelError(f"two models have the same name: {listed(repeated)}")
        return {entry.name: entry for entry in entries}

    def without_paths(self, message: str) -> str:
        """For callers, who may learn a file's name in the repository but not where that lies."""
        places = {str(form) for path in self.paths for form in (path.absolute(), path.resolve())}
        parents = {str(Path(place).parent) for place in places} | {
            str(p.parent) for p in self.paths
        }
        for parent in sorted(parents - {".", "/"}, key=len, reverse=True):
            message = message.replace(f"{parent}/", "")
        return _as_text(message)


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, and an answer has to be."""
    return name.encode(errors="backslashreplace").decode()


def snapshot(files: ModelFiles) -> Snapshot:
    """Equal for as long as none of a version's files is touched."""
    paths = list(files.companions)
    if files.model is not None:
        paths += [files.model, *_external_data(files.model, stamp_of(files.model))]
    return files, tuple(stamp_of(path) for path in paths)


@lru_cache(4096)
def _external_data(model: Path, stamp: Stamp) -> tuple[Path, ...]:
    if kind_of(model) != "onnx":
        return ()
    try:
        if not _holds(model, b"\x08location"):
            return ()
        graph = onnx.load(model, "protobuf", load_external_data=False).graph
    except (OSError, DecodeError):
        return ()
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    names = {str(entry.value) for entry in entries if entry.key == "location"}
    paths = (Path(name) for name in sorted(names) if "\0" not in name)
    # The loader refuses any other place, so it is not looked at either.
    return tuple(model.parent / p for p in paths if not p.is_absolute() and ".." not in p.parts)


def _holds(path: Path, text: bytes) -> bool:
    """Much quicker than parsing the file."""
    with path.open("rb") as file:
        tail = b""
        while chunk := file.read(1 << 16):
            if text in tail + chunk:
                return True
            tail = chunk[-len(text) :]
    return False
