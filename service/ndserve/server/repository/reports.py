"""What a worker says of itself, and what several such reports amount to."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ndserve.server.repository.optional_parts import OptionalParts
from ndserve.server.scheduling.metrics import Statistics

State = Literal["loading", "ready", "idle", "failed"]
# This maps each model and version to its optional parts.
ServedParts = dict[str, dict[str, OptionalParts]]


class VersionReport(Struct, frozen=True):
    version: str
    state: State
    # In a version that serves: newer files failed to load, and the older ones still serve.
    error: str | None = None
    revision: str | None = None
    # It changes with the metadata, which also shows settings that the revision leaves out.
    metadata_tag: str | None = None

    @property
    def serves(self) -> bool:
        return self.state in ("ready", "idle")


class ModelReport(Struct, frozen=True):
    name: str
    # The highest version comes first.
    versions: tuple[VersionReport, ...]
    unloaded: bool = False
    requests: int = 0
    bytes: int = 0
    resident_bytes: int = 0
    # The statistics are by version.
    statistics: dict[str, Statistics] = {}

    @property
    def default(self) -> VersionReport:
        """The highest that serves, or else still may, or else the highest."""
        return min(self.versions, key=lambda item: (not item.serves, item.state == "failed"))

    @property
    def is_stale(self) -> bool:
        return self.default.serves and self.versions[0].error is not None


class Report(Struct, frozen=True):
    # False while a replacement worker catches up with the others.
    accepting: bool = True
    # Whether its first loads have ended.
    started: bool = False
    models: tuple[ModelReport, ...] = ()
    # What it serves, or has to since the worker before it did.
    served: ServedParts = {}
    memory: int = 0
    # This holds each model's last applied command, and its error.
    applied: dict[str, tuple[int, str | None]] = {}

    @property
    def serving(self) -> set[str]:
        return {model.name for model in self.models if model.default.serves}


def merge_reports(reports: Sequence[Report]) -> list[ModelReport]:
    """A caller may reach any worker, so a version is ready only once it is so in all of them."""
    workers = [{model.name: model for model in r.models} for r in reports if r.accepting]
    models = []
    for name in dict.fromkeys(name for worker in workers for name in worker):
        views = [worker[name] for worker in workers if name in worker]
        by_number: dict[str, list[VersionReport]] = {}
        for version in (version for view in views for version in view.versions):
            by_number.setdefault(version.version, []).append(version)
        numbers = sorted(by_number, key=int, reverse=True)
        versions = tuple(_merge_views(by_number[number], len(workers)) for number in numbers)
        models.append(ModelReport(name, versions, all(view.unloaded for view in views)))
    return models


def is_ready(reports: Sequence[Report], *, strict: bool) -> bool:
    ready = [model.default.serves for model in merge_reports(reports) if not model.unloaded]
    started = all(report.started for report in reports if report.accepting)
    has_lost = any(report.served.keys() - report.serving for report in reports if report.accepting)
    return started and not has_lost and any(ready) and (all(ready) or not strict)


def _merge_views(views: list[VersionReport], workers: int) -> VersionReport:
    worst = min(
        views, key=lambda v: (v.serves, v.state != "failed", not v.error, v.state != "idle")
    )
    lacking = len(views) < workers and worst.serves
    # A caller may have read the metadata of any worker, so a change in any of them counts.
    tag = "+".join(sorted({view.metadata_tag for view in views if view.metadata_tag}))
    return replace(worst, state="loading" if lacking else worst.state, metadata_tag=tag or None)
