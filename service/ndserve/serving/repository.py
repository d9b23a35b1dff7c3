"""The models that a server holds, and the state of each."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ndserve.errors import NdserveError, NotFound, Unavailable, quoted, unknown
from ndserve.folders import Entry, ModelFiles
from ndserve.loading import read_blueprint, start
from ndserve.serving.scheduler import Scheduler
from ndserve.settings import Device, Table

log = logging.getLogger("ndserve")


@dataclass
class _Version:
    files: ModelFiles
    scheduler: Scheduler | None = None
    error: str | None = None

    @property
    def state(self) -> str:
        return "ready" if self.scheduler else "failed" if self.error else "loading"


class Repository:
    def __init__(self, entries: Sequence[Entry], device: Device, overrides: Table) -> None:
        self._device = device
        self._overrides = overrides
        self._models = {
            entry.name: [_Version(files) for files in entry.versions] for entry in entries
        }
        self._loaded = False

    def load_all(self) -> None:
        """Each model's versions load from the highest down, so its default never changes."""
        for name, versions in self._models.items():
            for version in versions:
                self._load(name, version)
        self._loaded = True

    def is_ready(self, *, strict: bool) -> bool:
        serving = (_default(versions).state == "ready" for versions in self._models.values())
        return self._loaded and (all(serving) if strict else any(serving))

    def index(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "state": _default(versions).state,
                "error": _default(versions).error,
                "versions": [
                    {"version": item.files.version, "state": item.state, "error": item.error}
                    for item in versions
                ],
            }
            for name, versions in self._models.items()
        ]

    def scheduler(self, name: str, version: str | None = None) -> Scheduler:
        versions = self._models.get(name)
        if versions is None:
            raise NotFound(unknown("model", name, self._models))
        if version is None:
            chosen = _default(versions)
        else:
            by_number = {item.files.version: item for item in versions}
            if version not in by_number:
                raise NotFound(unknown(f"version of {quoted(name)}", version, by_number))
            chosen = by_number[version]
        if chosen.scheduler is None:
            problem = f"failed to load: {chosen.error}" if chosen.error else "is still loading"
            raise Unavailable(f"model {quoted(name)} {problem}")
        return chosen.scheduler

    def _load(self, name: str, version: _Version) -> None:
        started, label = time.perf_counter(), f"{name!r} version {version.files.version}"
        try:
            blueprint = read_blueprint(version.files, self._overrides)
            engine = start(blueprint, name, version.files.version, self._device)
        except NdserveError as error:
            log.error("%s failed: %s", label, error)
            version.error = str(error)
        except Exception as error:
            # A plug-in's bug, or ours, must not stop the other models.
            log.exception("%s failed", label)
            version.error = (
                f"an unexpected {type(error).__name__}; the server's log has the details"
            )
        else:
            version.scheduler = Scheduler(engine)
            log.info(
                "%s is ready on %s (%.2f s)", label, engine.device, time.perf_counter() - started
            )
            for note in engine.card.ignored:
                log.info("%s ignores %s", label, note)


def _default(versions: list[_Version]) -> _Version:
    """The highest version that has not failed, or else the highest."""
    for version in versions:
        if version.error is None:
            return version
    return versions[0]
