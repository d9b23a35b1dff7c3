"""Keeps the loaded models within `--model-memory`, by evicting those least recently used."""

import logging
import threading
import time

from ndserve.core.errors import ModelError, Overloaded, listed
from ndserve.runtime.memory import measure_resident, trim_heap
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.scheduling.metrics import Metrics

# A load that has found no room for this long pauses the models in its way, for as long again at
# each try. So a pause ends by itself once the load's callers have gone.
_PAUSE_SECONDS = 0.25
# The process may pass the budget by this share, or by these bytes, before its real size counts.
_SLACK_SHARE, _SLACK_BYTES = 1 / 8, 64 << 20

log = logging.getLogger("ndserve")


class NoRoom(Overloaded):
    """A load may be tried again soon, when other models' requests or loads have ended."""

    def __init__(self) -> None:
        super().__init__(
            "the server is overloaded: the model could not start to load in time, since other "
            "models hold the memory (--model-memory) or are loading (--max-loads)"
        )


class MemoryBudget:
    """It never waits for room, so that a load which fits is not held up by one that does not."""

    def __init__(self, size: int, metrics: Metrics) -> None:
        self.size, self._metrics = size, metrics
        # These are the slots that may be loaded, with the bytes that each has reserved for a load.
        self._reserved: dict[VersionSlot, int] = {}
        self._lock = threading.Lock()
        self._most_resident = measure_resident() + size + max(size * _SLACK_SHARE, _SLACK_BYTES)
        # Until this time, models are paused and other loads are put off for that slot's sake.
        self._favoured: tuple[VersionSlot | None, float] = None, 0.0

    def require_fit(self, size: int) -> None:
        if size > self.size:
            raise ModelError(
                f"it needs {_format_size(size)} of memory, and --model-memory is "
                f"{_format_size(self.size)}"
            )

    def reserve(self, slot: VersionSlot, size: int, peak: int = 0) -> None:
        """Make room for a load of `size`, or raise Overloaded. Its peak gets what room there is."""
        self.require_fit(size)
        with self._lock:
            if self._is_put_off(slot) and not self._reserved.get(slot):
                raise NoRoom
            self._reserved.pop(slot, None)
            # Files that are being replaced stay until the new ones serve, even beyond the budget.
            old = sum(
                x.resident_bytes for x in self._reserved if x.is_stale and x.name == slot.name
            )
            missing = self._count_used() + size - self.size - old
            unused = sum(x.resident_bytes for x in self._list_evictable() if not x.is_in_use)
            if missing <= unused:
                self._reserved[slot] = max(size, peak)
                missing -= self._evict(slot)
            if missing > 0:
                self._reserved.pop(slot, None)
                raise self._refuse(slot, size, missing)
            if self._favoured[0] is slot:
                self._pause([], None)

    def end_load(self, slot: VersionSlot) -> None:
        with self._lock:
            self._reserved[slot] = 0
            self._evict(slot)

    def shrink(self, grown: VersionSlot) -> None:
        with self._lock:
            self._evict(grown)

    def _count_used(self) -> int:
        self._reserved = {slot: size for slot, size in self._reserved.items() if size or slot.queue}
        return sum(max(size, slot.resident_bytes) for slot, size in self._reserved.items())

    def _list_evictable(self) -> list[VersionSlot]:
        loaded = (slot for slot, size in self._reserved.items() if not (size or slot.is_stale))
        return sorted(loaded, key=lambda slot: slot.last_used)

    def _evict(self, spared: VersionSlot) -> int:
        """Get back within the budget as far as that is possible now. Give the bytes freed."""
        excess, freed = self._count_used() - self.size, 0
        # Sizes are estimates, and runs take memory too. That may cost up to half of the models.
        measured = measure_resident() + self._reserved.get(spared, 0) - self._most_resident
        excess = max(excess, min(int(measured), excess + self.size // 2))
        for slot in self._list_evictable():
            if freed >= excess:
                break
            if slot is not spared and (size := slot.resident_bytes) and slot.unload():
                freed += size
                self._metrics.count_eviction(slot.name)
                log.debug("%r is evicted", slot.name)
        if freed:
            trim_heap()
        return freed

    def _refuse(self, slot: VersionSlot, size: int, missing: int) -> Overloaded:
        stale = [x for x in self._reserved if x.is_stale and x.name != slot.name]
        if sum(x.resident_bytes for x in stale) + size > self.size:
            return Overloaded(
                f"the server is overloaded: {listed(x.name for x in stale)} cannot be evicted to "
                "make room (--model-memory) until its files load again, or it is unloaded"
            )
        now = time.monotonic()
        if now - slot.last_refused > _PAUSE_SECONDS:
            slot.first_refused = now
        slot.last_refused, waited = now, now - slot.first_refused
        if slot.waiters and waited > _PAUSE_SECONDS and not self._is_put_off(slot):
            paused = self._choose_paused(missing, now - waited / 2)
            self._pause(paused, slot if paused else None)
        return NoRoom()

    def _is_put_off(self, slot: VersionSlot) -> bool:
        favoured, until = self._favoured
        return favoured not in (None, slot) and time.monotonic() < until

    def _choose_paused(self, missing: int, since: float) -> list[VersionSlot]:
        """Under steady traffic a model is never out of use by itself.

        One that still has a request from before `since` would only keep its callers waiting.
        """
        chosen = [slot for slot, size in self._reserved.items() if size]
        missing -= sum(self._reserved.values())
        for slot in self._list_evictable():
            if missing > 0 and not slot.has_lease_from_before(since):
                chosen.append(slot)
                missing -= slot.resident_bytes
        return chosen if missing <= 0 else []

    def _pause(self, slots: list[VersionSlot], favoured: VersionSlot | None) -> None:
        until = time.monotonic() + _PAUSE_SECONDS
        self._favoured = favoured, until
        for slot in self._reserved:
            slot.paused_until = until if slot in slots else 0.0


def _format_size(size: int) -> str:
    return f"{size:,} bytes ({size / 2**20:,.1f} MiB)"
