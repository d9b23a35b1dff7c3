"""Timing in turns, so that a slow spell of the machine falls on every side."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

Series = dict[str, list[float]]


def interleave(sides: Mapping[str, Callable[[], float]], times: int) -> Series:
    """What each side returned in each turn. The first turn is a warm-up, and is dropped."""
    series: Series = {name: [] for name in sides}
    order = list(sides)
    for _ in range(times + 1):
        for name in order:
            series[name].append(round(sides[name](), 4))
        order.append(order.pop(0))
    return {name: values[1:] for name, values in series.items()}


def paired_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return median(a / b for a, b in zip(above, below, strict=True))


def median_ms(
    call: Callable[[], object], seconds: float = 0, check: Callable[..., None] = lambda _: None
) -> float:
    """Call at least once, and until the time is up. Each result is checked, off the clock."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        check(result)
    return median(times) * 1e3
