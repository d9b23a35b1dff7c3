"""Timing in turns, so that a slow spell of the machine falls on every side."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from statistics import median, quantiles

Series = dict[str, list[float]]
# A side takes one turn, checks its answers, and gives its figure.
Side = Callable[[], float]


def interleave(sides: Mapping[str, Side], times: int, seconds: float = 0) -> Series:
    """What each side returned in at least so many turns and seconds, after a turn to warm up."""
    series: Series = {name: [] for name in sides}
    order, deadline = list(sides), time.perf_counter() + seconds
    while len(series[order[0]]) <= times or time.perf_counter() < deadline:
        for name in order:
            series[name].append(round(sides[name](), 4))
        order.append(order.pop(0))
    return {name: values[1:] for name, values in series.items()}


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def paired_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return median(ratios(above, below))


def confidence_interval(groups: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The bootstrap's 95% interval for the median of all the values.

    Whole groups are resampled, since the values of one group may share an error.
    """
    # The seed is fixed, so that the same figures give the same page.
    choose = random.Random(0).choices
    samples = (choose(groups, k=len(groups)) for _ in range(2000))
    low, *_, high = quantiles((median(chain(*sample)) for sample in samples), n=40)
    return low, high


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
