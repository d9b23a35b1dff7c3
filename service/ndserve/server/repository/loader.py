"""Turns a version's files into a queue that is warm and has passed its sample."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from ndserve.core.card import Card
from ndserve.core.errors import ModelError, NdserveError
from ndserve.core.limits import Limits
from ndserve.core.settings import Device, Table
from ndserve.core.source import Array
from ndserve.core.table import Rows
from ndserve.loading.models import read_blueprint, start
from ndserve.loading.samples import check_sample
from ndserve.runtime.devices import choose_device, probe_cuda
from ndserve.server.repository.catalog import Catalog, Snapshot, take_snapshot
from ndserve.server.repository.optional_parts import OptionalParts, find_parts, require_parts
from ndserve.server.repository.versions import Version
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.metrics import Metrics
from ndserve.server.scheduling.queue import ModelQueue

log = logging.getLogger("ndserve")


@dataclass(frozen=True)
class Loader:
    catalog: Catalog
    device: Device
    overrides: Table
    limits: Limits
    metrics: Metrics
    # A model's versions share one admission, and so do old and new during a swap.
    admissions: WeakValueDictionary[str, Admission] = field(default_factory=WeakValueDictionary)

    def log_device(self) -> None:
        chosen = choose_device(self.device)
        why = f" (not CUDA: {probe_cuda()})" if (self.device, chosen) == ("auto", "cpu") else ""
        log.info("device: %s%s", chosen, why)

    def load(self, name: str, seen: Snapshot, required: OptionalParts) -> Version:
        """It never raises: a version that fails has an error that is fit for callers."""
        number, started = seen[0].version, time.perf_counter()
        label = f"{name!r} version {number}"
        try:
            version = self._start(name, seen, required)
        except (NdserveError, OSError) as error:
            log.error("%s failed: %s", label, error)
            version = Version(number, error=self.catalog.hide_paths(str(error)))
        except Exception as error:
            # A plug-in's bug, or ours, must not stop the other models.
            log.exception("%s failed", label)
            problem = f"an unexpected {type(error).__name__}; the server's log has the details"
            version = Version(number, error=problem)
        seconds = time.perf_counter() - started
        self.metrics.count_load(name, version.error is None, seconds)
        if version.queue is not None:
            engine = version.queue.engine
            log.info("%s is ready on %s (%.2f s)", label, engine.device, seconds)
            for note in engine.card.ignored:
                log.info("%s ignores %s", label, note)
        return version

    def _start(self, name: str, seen: Snapshot, required: OptionalParts) -> Version:
        files = seen[0]
        blueprint = read_blueprint(files, self.overrides, self.limits)
        parts = find_parts(files, blueprint)
        require_parts(required, parts, blueprint)
        engine = start(blueprint, name, files.version, self.device, self.limits)
        check_sample(engine, files, blueprint.settings.sample_atol, _read_csv)
        if take_snapshot(files) != seen:
            raise ModelError("its files changed while they were read")
        admission = self.admissions.setdefault(name, Admission(self.limits))
        return Version(files.version, ModelQueue(engine, self.metrics, admission), parts=parts)


def _read_csv(path: Path, card: Card) -> Rows | Array:
    # A server whose models have no such sample starts sooner without the reader.
    from ndserve.wire.csv import read_sample

    return read_sample(path, card)
