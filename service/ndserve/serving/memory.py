"""Gives the memory of loads and of retired models back to the system."""

import ctypes
import gc
import platform
import threading
import time
import weakref
from collections.abc import Iterable

from ndserve.runtime.engine import Engine

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 10.0


def trim() -> None:
    # glibc keeps freed memory in its arenas until it is asked.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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
