"""How many cores this process may keep busy. onnxruntime itself ignores affinity and quotas."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")

_workers = 1


def share_cores(workers: int) -> None:
    """Leave the other workers their share. Call it before any session is made."""
    global _workers
    _workers = workers


def count_threads() -> int:
    """A fraction is rounded up, since one thread fewer could never use it."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, math.ceil(min([cores, *_read_quotas()])) // _workers)


def _read_quotas() -> Iterator[float]:
    for folder in _list_groups():
        # cgroup v2 writes "max" for no limit, and v1 writes -1.
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield quota / period


def _list_groups() -> Iterator[Path]:
    """Its own group and those above it. A container may see its own as the root."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                root = _CGROUPS / "cpu" if controllers else _CGROUPS
                yield from (root / group for group in (own, *own.parents))
