"""Keeps freed memory while requests need it, and then gives it back to the system."""

import ctypes
import gc
import platform
import threading
import time
import weakref
from collections.abc import Iterable

from ndserve.runtime.engine import Engine

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 10.0
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# mallopt's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.
_KEPT_BYTES = {-1: 128 << 20, -3: 8 << 20}
_IDLE_SECONDS, _IDLE_CPU_SECONDS = 3.0, 0.1


def keep_freed_memory() -> None:
    """Each large body would otherwise fault in new pages, which costs more than reading it."""
    if _GLIBC:
        for parameter, size in _KEPT_BYTES.items():
            _GLIBC.mallopt(parameter, size)


def trim() -> None:
    # glibc keeps freed memory in its arenas until it is asked.
    if _GLIBC:
        _GLIBC.malloc_trim(0)


class IdleTrim:
    """Trims once after each busy spell."""

    def __init__(self) -> None:
        self._looked, self._used, self._was_busy = time.monotonic(), time.process_time(), False

    def look(self) -> None:
        if (now := time.monotonic()) - self._looked < _IDLE_SECONDS:
            return
        is_busy = time.process_time() - self._used > _IDLE_CPU_SECONDS
        if self._was_busy and not is_busy:
            trim()
        self._looked, self._used, self._was_busy = now, time.process_time(), is_busy


def trim_after(engines: Iterable[Engine]) -> None:
    """Trim once the last request on these engines has ended."""
    if retired := weakref.WeakSet(engines):
        threading.Thread(target=_wait, args=[retired], name="ndserve-trim", daemon=True).start()


def _wait(retired: weakref.WeakSet[Engine]) -> None:
    seconds = _FIRST_WAIT
    while retired:
        time.sleep(seconds)
        seconds = min(2 * seconds, _LONGEST_WAIT)
        gc.collect()
    trim()
