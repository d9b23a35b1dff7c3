"""What is on disk: the models at a server's paths, and whether their files have changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ndserve.core.errors import ModelError, listed, make_printable, quoted
from ndserve.formats.model_files import ModelFiles, Stamp, read_stamp
from ndserve.loading.folders import describe_skipped, find_models
from ndserve.loading.model_folder import Entry
from ndserve.loading.model_search import list_weight_files
from ndserve.loading.word_vectors import list_watched_files

Snapshot = tuple[ModelFiles, tuple[Stamp, ...]]


@dataclass(frozen=True)
class Catalog:
    paths: Sequence[Path]
    # This takes the place of the name of the one model.
    name: str | None = None
    # This overrides the `file` of each model.toml.
    file: object = None

    def scan(self, *, allow_none: bool) -> dict[str, Entry]:
        """Without `allow_none`, a path that gives no model is an error."""
        entries: list[Entry] = []
        for path in self.paths:
            try:
                entries += find_models(path, self.file)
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
            by_name.setdefault(make_printable(entry.name), []).append(entry)
        if not allow_none and all(others for _, *others in by_name.values()):
            raise ModelError(f"two models have the same name: {listed(by_name)}")
        return {name: _choose_entry(name, same) for name, same in by_name.items()}

    def require_paths(self) -> None:
        """A path that is missing or cannot be read is an error, and one with no models is not."""
        for path in self.paths:
            find_models(path, self.file, allow_none=True)

    def describe_skipped(self) -> list[str]:
        notes = []
        for path in self.paths:
            with suppress(ModelError, OSError):
                entries = find_models(path, self.file, allow_none=True)
                notes += [f"{path}: skipping {note}" for note in describe_skipped(path, entries)]
        return notes

    def hide_paths(self, message: str) -> str:
        """Callers may learn a file's name in the repository but not where that lies."""
        places = {str(form) for path in self.paths for form in (path.absolute(), path.resolve())}
        parents = {str(Path(place).parent) for place in places} | {
            str(p.parent) for p in self.paths
        }
        for parent in sorted(parents - {".", "/"}, key=len, reverse=True):
            message = message.replace(f"{parent}/", "")
        return make_printable(message)


def _choose_entry(name: str, entries: Sequence[Entry]) -> Entry:
    entry = replace(entries[0], name=name)
    if len(entries) == 1:
        return entry
    places = listed(make_printable(item.path.name) for item in entries)
    problem = f"two models have the same name: {quoted(name)}, from {places}; rename or remove one"
    return replace(entry, versions=(ModelFiles(problem=problem),))


def take_snapshot(files: ModelFiles) -> Snapshot:
    """Equal for as long as none of a version's files is touched."""
    paths = [*files.companions, *list_watched_files(files)]
    if files.model is not None:
        paths += list_weight_files(files.model)
    return files, tuple(read_stamp(path) for path in paths)
