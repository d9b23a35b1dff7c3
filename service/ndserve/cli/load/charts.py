"""Line charts as SVG, which need no script and no file beside the page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from ndserve.cli.load.wording import figure

# By name, a value for each position. None is a gap.
Lines = Mapping[str, Sequence[float | None]]

_WIDTH, _HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 440, 12, 205
_MOST_DOTS = 20
_MOST_LABELS = 12


def chart(
    title: str,
    axis: str,
    positions: Sequence[float] | Sequence[str],
    lines: Lines,
    budget: float | None = None,
) -> str:
    """Positions that are text are spaced evenly. Every scale starts at zero."""
    places, labels = _across(positions)
    values = [value for line in lines.values() for value in line if value is not None]
    highest = max(values, default=0)
    # A budget far above the lines would flatten them.
    budget = budget if budget and budget <= 4 * highest else None
    ticks = _ticks(max(highest, budget or 0))

    def height(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / ticks[-1], 1)

    parts = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, axis)]
    parts += [_text(x, _BOTTOM + 17, label) for x, label in labels]
    for tick in ticks:
        parts += [
            _rule(height(tick), "grid"),
            _text(_LEFT - 6, height(tick) + 4, figure(tick), "end"),
        ]
    keys = {name: f"line{number}" for number, name in enumerate(lines)}
    for name, line in lines.items():
        points = [
            None if value is None else (x, height(value), f"{name}: {figure(value)}")
            for x, value in zip(places, line, strict=True)
        ]
        parts.append(f'<g class="{keys[name]}">{"".join(_line(points))}</g>')
    if budget:
        keys["p99 budget"] = "budget"
        parts.append(_rule(height(budget), "budget"))
    legend = "".join(
        f'<span class="key {kind}">{escape(name)}</span>' for name, kind in keys.items()
    )
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _across(
    positions: Sequence[float] | Sequence[str],
) -> tuple[list[float], list[tuple[float, str]]]:
    """Where each position lies, and where each label does."""
    numbers = [position for position in positions if not isinstance(position, str)]
    ticks = _ticks(max(numbers, default=0))

    def place(share: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * share, 1)

    if numbers:
        labels = [(place(tick / ticks[-1]), figure(tick)) for tick in ticks]
        return [place(number / ticks[-1]) for number in numbers], labels
    places = [place((index + 0.5) / len(positions)) for index in range(len(positions))]
    every = 1 + (len(places) - 1) // _MOST_LABELS
    return places, list(zip(places, map(str, positions), strict=True))[:: every or 1]


def _ticks(highest: float) -> list[float]:
    """Round values from zero to at least the highest."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 6))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if 6.001 * unit * factor >= highest)
    return [gap * index for index in range(math.ceil(highest / gap - 1e-9) + 1)]


def _line(points: Sequence[tuple[float, float, str] | None]) -> Iterator[str]:
    path = ""
    for before, point, after in zip([None, *points], points, [*points[1:], None], strict=False):
        if point:
            x, y, hint = point
            path += f"{'L' if before else 'M'}{x} {y}"
            if len(points) <= _MOST_DOTS or not (before or after):
                yield f'<circle cx="{x}" cy="{y}" r="3"><title>{escape(hint)}</title></circle>'
    yield f'<path d="{path}"/>'


def _rule(y: float, kind: str) -> str:
    return f'<path class="{kind}" d="M{_LEFT} {y}H{_RIGHT}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
