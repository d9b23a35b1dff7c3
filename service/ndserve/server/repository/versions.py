"""The models that a worker holds, and the state of each."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

from ndserve.core.errors import NotFound, Unavailable, quoted, unknown
from ndserve.server.repository.optional_parts import OptionalParts
from ndserve.server.repository.reports import ModelReport, State, VersionReport
from ndserve.server.scheduling.queue import ModelQueue


@dataclass(frozen=True, slots=True)
class Version:
    number: str
    queue: ModelQueue | None = None
    # This says why its newest files did not load. Older ones may still serve.
    error: str | None = None
    # The files that serve have these optional parts.
    parts: OptionalParts = ()

    @property
    def state(self) -> State:
        return "ready" if self.queue else "failed" if self.error else "loading"

    def report(self) -> VersionReport:
        revision = self.queue.engine.revision if self.queue else None
        return VersionReport(self.number, self.state, self.error, revision)


class Repository:
    """It is read without a lock: each change puts a whole new map in place."""

    def __init__(self) -> None:
        # A caller may cache a look-up for as long as this is the same object.
        self.models: dict[str, tuple[Version, ...]] = {}
        self._changing = threading.Lock()

    def __contains__(self, name: str) -> bool:
        return name in self.models

    def versions(self, name: str) -> dict[str, Version]:
        return {version.number: version for version in self.models.get(name, ())}

    def put(self, name: str, versions: Iterable[Version]) -> None:
        """No versions removes the model. Requests that were let in finish on what they have."""
        ordered = tuple(sorted(versions, key=lambda version: int(version.number), reverse=True))
        with self._changing:
            models = self.models | {name: ordered}
            self.models = {key: value for key, value in models.items() if value}

    def find_queue(self, name: str, number: str | None = None) -> ModelQueue:
        """Without a number, give the queue of the highest version that serves."""
        models = self.models
        versions = models.get(name)
        if versions is None:
            raise NotFound(unknown("model", name, models))
        if number is not None:
            known = [version.number for version in versions]
            if number not in known:
                raise NotFound(unknown(f"version of {quoted(name)}", number, known))
            versions = (versions[known.index(number)],)
        for version in versions:
            if version.queue is not None:
                return version.queue
        failed = all(version.error for version in versions)
        problem = f"failed to load: {versions[0].error}" if failed else "is still loading"
        raise Unavailable(f"model {quoted(name)} {problem}")

    def report(self) -> list[ModelReport]:
        return [_make_report(name, versions) for name, versions in self.models.items()]


def _make_report(name: str, versions: tuple[Version, ...]) -> ModelReport:
    held = {version.queue.admission for version in versions if version.queue}
    return ModelReport(
        name,
        tuple(version.report() for version in versions),
        requests=sum(admission.requests for admission in held),
        bytes=sum(admission.bytes for admission in held),
        statistics={v.number: v.queue.statistics for v in versions if v.queue},
    )
