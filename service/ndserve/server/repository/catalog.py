"""What is on disk: the models at a server's paths, and whether their files have changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.formats.model_files import ModelFiles, Stamp, read_stamp
from ndserve.formats.onnx.external import find_external_files, find_locations
from ndserve.formats.onnx.source import read_onnx
from ndserve.formats.registry import ONNX, identify
from ndserve.loading.folders import Entry, find_models

Snapshot = tuple[ModelFiles, tuple[Stamp, ...]]


@dataclass(frozen=True)
class Catalog:
    paths: Sequence[Path]
    # This takes the place of the name of the one model.
    name: str | None = None

    def scan(self, *, allow_none: bool) -> dict[str, Entry]:
        """Without `allow_none`, a path that gives no model is an error."""
        entries: list[Entry] = []
        for path in self.paths:
            try:
                entries += find_models(path)
            except ModelError:
                # One mount that is away must not keep the other paths from being followed.
                if not allow_none:
                    raise
        if self.name is not None:
            if len(entries) > 1 or self.name in ("", ".", "..") or "/" in self.name:
                raise ModelError(
                    f"the name {quoted(self.name)} needs exactly one model, and cannot be empty "
                    f"or hold a slash; found {len(entries)} model(s)"
                )
            entries = [replace(entry, name=self.name) for entry in entries]
        by_name: dict[str, list[Entry]] = {}
        for entry in entries:
            by_name.setdefault(_make_printable(entry.name), []).append(entry)
        if not allow_none and all(others for _, *others in by_name.values()):
            raise ModelError(f"two models have the same name: {listed(by_name)}")
        return {name: _choose_entry(name, same) for name, same in by_name.items()}

    def require_paths(self) -> None:
        """A path that is missing or cannot be read is an error, and one with no models is not."""
        for path in self.paths:
            find_models(path, allow_none=True)

    def hide_paths(self, message: str) -> str:
        """Callers may learn a file's name in the repository but not where that lies."""
        places = {str(form) for path in self.paths for form in (path.absolute(), path.resolve())}
        parents = {str(Path(place).parent) for place in places} | {
            str(p.parent) for p in self.paths
        }
        for parent in sorted(parents - {".", "/"}, key=len, reverse=True):
            message = message.replace(f"{parent}/", "")
        return _make_printable(message)


def _choose_entry(name: str, entries: Sequence[Entry]) -> Entry:
    entry = replace(entries[0], name=name)
    if len(entries) == 1:
        return entry
    places = listed(_make_printable(item.path.name) for item in entries)
    problem = f"two models have the same name: {quoted(name)}, from {places}; rename or remove one"
    return replace(entry, versions=(ModelFiles(problem=problem),))


def _make_printable(name: str) -> str:
    """A file's name need not be UTF-8, and an answer has to be."""
    return name.encode(errors="backslashreplace").decode()


def take_snapshot(files: ModelFiles) -> Snapshot:
    """Equal for as long as none of a version's files is touched."""
    paths = list(files.companions)
    if files.model is not None:
        paths += [
            files.model,
            *find_external_files(
                _find_locations(files.model, read_stamp(files.model)), files.model
            ).values(),
        ]
    return files, tuple(read_stamp(path) for path in paths)


@lru_cache(4096)
def _find_locations(model: Path, stamp: Stamp) -> tuple[str, ...]:
    """Find the names of the files that hold an ONNX file's external data."""
    try:
        is_split = identify(model) is ONNX and _holds(model, b"\x08location")
        return find_locations(read_onnx(model)) if is_split else ()
    except (OSError, ModelError):
        return ()


def _holds(path: Path, text: bytes) -> bool:
    """Much quicker than parsing the file."""
    with path.open("rb") as file:
        tail = b""
        while chunk := file.read(1 << 16):
            if text in tail + chunk:
                return True
            tail = chunk[-len(text) :]
    return False
