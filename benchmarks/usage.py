"""The memory and processor time of a whole tree of processes."""

import re
from collections.abc import Sequence
from pathlib import Path

from psutil import Process


def resident_mb(processes: Sequence[Process]) -> float:
    """A file's pages count once, however many processes map them, the benchmark's included."""
    files: dict[str, int] = {}
    anonymous = 0
    for process in processes:
        for region in process.memory_maps():
            anonymous += region.anonymous
            files[region.path] = max(files.get(region.path, 0), region.rss - region.anonymous)
    return (anonymous + sum(files.values())) / 1e6


def peak_mb(processes: Sequence[Process]) -> float:
    """The most that was resident since the last call."""
    kilobytes = 0
    for process in processes:
        folder = Path(f"/proc/{process.pid}")
        [peak] = re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
        kilobytes += int(peak)
        # proc(5): this resets the peak to what is resident now.
        (folder / "clear_refs").write_text("5")
    return kilobytes * 1024 / 1e6


def thread_seconds(processes: Sequence[Process]) -> dict[Path, float]:
    """Each thread's time on a core. The scheduler counts nanoseconds, where `stat` counts ticks."""
    files = [
        file for item in processes for file in Path(f"/proc/{item.pid}/task").glob("*/schedstat")
    ]
    return {file: int(file.read_text().split()[0]) / 1e9 for file in files}
