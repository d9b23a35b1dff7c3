"""The models that a worker holds, and the state of each."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

from ndserve.core.errors import NotFound, Unavailable, quoted, unknown
from ndserve.server.repository.optional_parts import OptionalParts
from ndserve.server.repository.reports import ModelReport, State, VersionReport
from ndserve.server.repository.slot import VersionSlot

# Finding the nearest of many names would hold up the event loop.
_MOST_SUGGESTED = 100


@dataclass(frozen=True, slots=True)
class Version:
    number: str
    # It is None unless the version serves, from memory or after a load.
    slot: VersionSlot | None = None
    # This says why its newest files did not load. Older ones may still serve.
    error: str | None = None
    # The files that serve have these optional parts.
    parts: OptionalParts = ()

    @property
    def state(self) -> State:
        if self.slot:
            return "ready" if self.slot.queue else "idle"
        return "failed" if self.error else "loading"

    def report(self) -> VersionReport:
        revision, tag = (self.slot.revision, self.slot.metadata_tag) if self.slot else (None, None)
        return VersionReport(self.number, self.state, self.error, revision, tag)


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
            if not ordered:
                del models[name]
            self.models = models

    def find(self, name: str, number: str | None = None) -> VersionSlot:
        """Without a number, give the highest version that serves."""
        models = self.models
        versions = models.get(name)
        if versions is None:
            if len(models) > _MOST_SUGGESTED:
                raise NotFound(f"unknown model {quoted(name)}; /models lists those that there are")
            raise NotFound(unknown("model", name, models))
        if number is not None:
            known = [version.number for version in versions]
            if number not in known:
                raise NotFound(unknown(f"version of {quoted(name)}", number, known))
            versions = (versions[known.index(number)],)
        for version in versions:
            if version.slot:
                return version.slot
        failed = all(version.error for version in versions)
        problem = f"failed to load: {versions[0].error}" if failed else "is still loading"
        raise Unavailable(f"model {quoted(name)} {problem}")

    def report(self) -> list[ModelReport]:
        return [_make_report(name, versions) for name, versions in self.models.items()]


def _make_report(name: str, versions: tuple[Version, ...]) -> ModelReport:
    slots = {version.number: version.slot for version in versions if version.slot}
    held = {slot.admission for slot in slots.values()}
    return ModelReport(
        name,
        tuple(version.report() for version in versions),
        requests=sum(admission.requests for admission in held),
        bytes=sum(admission.bytes for admission in held),
        resident_bytes=sum(slot.resident_bytes for slot in slots.values()),
        statistics={number: slot.statistics for number, slot in slots.items()},
    )
