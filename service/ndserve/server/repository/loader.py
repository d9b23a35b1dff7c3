"""Turns a version's files into a queue that is warm and has passed its sample."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from ndserve.core.card import Card
from ndserve.core.errors import ModelError, NdserveError, Overloaded
from ndserve.core.limits import Limits
from ndserve.core.settings import Device, Table
from ndserve.core.source import Array, Graph
from ndserve.core.table import Rows
from ndserve.loading.models import read_blueprint, start
from ndserve.loading.samples import check_sample
from ndserve.loading.sizes import count_stored_bytes, estimate_text_bytes
from ndserve.runtime.devices import choose_device, probe_cuda
from ndserve.runtime.engine import Engine
from ndserve.runtime.memory import (
    MemoryAllowance,
    estimate_resident_bytes,
    estimate_transient_bytes,
    trim_heap,
)
from ndserve.server.repository.budget import MemoryBudget
from ndserve.server.repository.catalog import Catalog, Snapshot, take_snapshot
from ndserve.server.repository.optional_parts import OptionalParts, find_parts, require_parts
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.repository.versions import Version
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.metrics import Metrics
from ndserve.server.scheduling.queue import ModelQueue

# Under a budget, a model's rewrites may add this share of it. They take several times that to load.
_REWRITES_SHARE = 1 / 32

log = logging.getLogger("ndserve")


@dataclass(frozen=True)
class Loader:
    catalog: Catalog
    device: Device
    overrides: Table
    limits: Limits
    metrics: Metrics
    # Without a budget every model loads at once, and stays.
    budget: MemoryBudget | None = None
    # A model's versions share one admission, and so do old and new during a swap.
    admissions: WeakValueDictionary[str, Admission] = field(default_factory=WeakValueDictionary)

    def log_device(self) -> None:
        chosen = choose_device(self.device)
        why = f" (not CUDA: {probe_cuda()})" if (self.device, chosen) == ("auto", "cpu") else ""
        log.info("device: %s%s", chosen, why)

    def make_slot(self, name: str, seen: Snapshot) -> VersionSlot:
        return VersionSlot(name, seen, self.admissions.setdefault(name, Admission(self.limits)))

    def load(self, slot: VersionSlot, required: OptionalParts) -> Version:
        """A version that fails has an error that is fit for callers.

        It raises only Overloaded, if the budget has no room for it now.
        """
        number, started = slot.snapshot[0].version, time.perf_counter()
        label = f"{slot.name!r} version {number}"
        try:
            engine, parts = self._start(slot, required)
            version = Version(number, slot, parts=parts)
        except Overloaded:
            raise
        except (NdserveError, OSError) as error:
            log.error("%s failed: %s", label, error)
            version = Version(number, error=self.catalog.hide_paths(str(error)))
        except Exception as error:
            # A plug-in's bug, or ours, must not stop the other models.
            log.exception("%s failed", label)
            problem = f"an unexpected {type(error).__name__}; the server's log has the details"
            version = Version(number, error=problem)
        finally:
            if self.budget:
                self.budget.end_load(slot)
            slot.is_loading = False
        seconds = time.perf_counter() - started
        self.metrics.count_load(slot.name, version.error is None, seconds)
        if version.slot:
            log.info("%s is ready on %s (%.2f s)", label, engine.device, seconds)
            for note in engine.card.ignored:
                log.info("%s ignores %s", label, note)
        trim_heap()
        return version

    def _start(self, slot: VersionSlot, required: OptionalParts) -> tuple[Engine, OptionalParts]:
        files, budget = slot.snapshot[0], self.budget
        if budget:
            slot.known_bytes = slot.known_bytes or count_stored_bytes(files)
            budget.reserve(slot, slot.known_bytes)
        slot.is_loading = True
        blueprint = read_blueprint(files, self.overrides, self.limits)
        slot.text_bytes = estimate_text_bytes(blueprint.card)
        allowance = _BudgetAllowance(budget, slot) if budget else MemoryAllowance()
        parts = find_parts(files, blueprint)
        require_parts(required, parts, blueprint)
        engine = start(
            blueprint, slot.name, files.version, self.device, self.limits, allowance=allowance
        )
        check_sample(engine, files, blueprint.settings.sample_atol, _read_csv)
        if take_snapshot(files) != slot.snapshot:
            raise ModelError("its files changed while they were read")
        slot.known_bytes = engine.resident_bytes + slot.text_bytes
        if budget:
            budget.require_fit(slot.known_bytes)
        slot.fill(ModelQueue(engine, self.metrics, slot.admission, slot.statistics))
        return engine, parts


class _BudgetAllowance(MemoryAllowance):
    def __init__(self, budget: MemoryBudget, slot: VersionSlot) -> None:
        self._budget, self._slot = budget, slot
        self.most_added_bytes = min(self.most_added_bytes, int(budget.size * _REWRITES_SHARE))

    def prepare_for(self, graph: Graph) -> None:
        size = self._slot.known_bytes = estimate_resident_bytes(graph) + self._slot.text_bytes
        self._budget.reserve(self._slot, size, size + estimate_transient_bytes(graph))

    def note_growth(self) -> None:
        self._budget.shrink(self._slot)


def _read_csv(path: Path, card: Card) -> Rows | Array:
    # A server whose models have no such sample starts sooner without the reader.
    from ndserve.wire.csv import read_sample

    return read_sample(path, card)
