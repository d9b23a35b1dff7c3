"""Times an int8 export beside its source."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from time import perf_counter

from ndserve.cli.export.calibration import Feeds
from ndserve.runtime.cores import count_threads
from ndserve.runtime.engine import Engine

_FEWEST_ROUNDS, _MOST_ROUNDS, _TIMING_SECONDS = 9, 300, 2.0
_CPU_INFO = Path("/proc/cpuinfo")


def measure_seconds(engines: Sequence[Engine], feeds: Feeds) -> list[float]:
    """Give the median time of a run on each. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in engines]
    requests = [[engine.make_request(feeds)] for engine in engines]
    end = perf_counter() + _TIMING_SECONDS
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and perf_counter() > end:
            break
        for engine, request, own in zip(engines, requests, times, strict=True):
            started = perf_counter()
            engine.run(request)
            own.append(perf_counter() - started)
    return [median(own) for own in times]


def describe_speed(ratio: float, feeds: Feeds) -> str:
    shapes = " and ".join(dict.fromkeys(str(list(array.shape)) for array in feeds.values()))
    lack = " without VNNI, the instructions with which int8 gains most" * _lacks_vnni()
    return f"speed: {ratio:.2f}x float32, on {shapes}, with {count_threads()} CPU core(s){lack}"


def _lacks_vnni() -> bool:
    """Only an x86 CPU, which has SSE2, can lack it, and only Linux tells."""
    with suppress(OSError):
        flags = set(_CPU_INFO.read_text().split())
        return "sse2" in flags and flags.isdisjoint({"avx512_vnni", "avx_vnni"})
    return False
