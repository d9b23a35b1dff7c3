"""Keeps freed memory while requests need it, and then gives it back to the system."""

import threading
import time
from collections.abc import Collection

from ndserve.runtime.memory import GLIBC, trim_heap
from ndserve.server.repository.slot import VersionSlot

_POLL_SECONDS = 0.05
# mallopt's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.
_KEPT_BYTES, _KEPT_UNDER_BUDGET = {-1: 128 << 20, -3: 8 << 20}, {-1: 2 << 20, -3: 1 << 20}
_IDLE_SECONDS, _IDLE_CPU_SECONDS = 3.0, 0.1


def keep_freed_memory(*, has_budget: bool) -> None:
    """Each large body would otherwise fault in new pages, which costs more than reading it.

    But a trim does not reach what is kept at the end of each thread's heap, so a budget keeps less.
    """
    if GLIBC:
        for parameter, size in (_KEPT_UNDER_BUDGET if has_budget else _KEPT_BYTES).items():
            GLIBC.mallopt(parameter, size)


class IdleTrim:
    """Trims once after each busy spell."""

    def __init__(self) -> None:
        self._looked, self._used, self._was_busy = time.monotonic(), time.process_time(), False

    def look(self) -> None:
        if (now := time.monotonic()) - self._looked < _IDLE_SECONDS:
            return
        is_busy = time.process_time() - self._used > _IDLE_CPU_SECONDS
        if self._was_busy and not is_busy:
            trim_heap()
        self._looked, self._used, self._was_busy = now, time.process_time(), is_busy


def unload_after_use(slots: Collection[VersionSlot]) -> None:
    """Free these once the last request on each has ended."""
    if slots:
        threading.Thread(target=_unload, args=[slots], name="ndserve-unload", daemon=True).start()


def _unload(slots: Collection[VersionSlot]) -> None:
    while slots := [slot for slot in slots if not slot.unload()]:
        time.sleep(_POLL_SECONDS)
    trim_heap()
