"""The HTML report: one page with SVG charts, which loads nothing and runs nothing."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import pairwise

from ndserve.cli.load.report import COLUMNS, Report, Step, TimeSlice, describe_load, format_number

_PERCENTILES = {"50": "p50", "75": "p75", "90": "p90", "95": "p95", "99": "p99", "99.9": "p999"}
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 980px; margin: 2em auto; padding: 0 1em }
h1, p { overflow-wrap: anywhere }
h1 { font-size: 1.6em } h2 { font-size: 1.2em; margin-top: 1.6em }
.note { border-left: 4px solid #2a9d6b; padding: .4em .8em; background: #8881 }
.warning { border-color: #e69f00 } .missed, .stopped { border-color: #d53e4f }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3em .7em; text-align: right; border-bottom: 1px solid #8884 }
summary { cursor: pointer; padding: .3em 0 }
.charts { display: grid; gap: 0 2em;
  grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)) }
figure { margin: 1.2em 0 0 }
text { font-size: 12px; fill: currentColor; opacity: .75 }
path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
circle { fill: currentColor }
.grid { stroke: #8884; stroke-width: 1 }
.key { margin-left: .9em; font-size: .85em; white-space: nowrap }
.key::before { content: "\\25cf\\a0" }
.line0 { color: #2b83ba } .line1 { color: #d9730d } .line2 { color: #9467bd }
.budget { color: #d53e4f; stroke-dasharray: 5 4; stroke-width: 1.5 }
</style>
"""

# Each named line has a value for each position, and None is a gap.
_Lines = Mapping[str, Sequence[float | None]]
_Positions = Sequence[float] | Sequence[str]

_WIDTH, _HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 440, 12, 205
_MOST_DOTS = 20
_MOST_LABELS = 12


def render_html(report: Report) -> str:
    return _HEAD + "\n".join(_render_body(report)) + "\n</html>\n"


def _render_body(report: Report) -> Iterator[str]:
    title = escape(f"Load test of {report.model}")
    yield f"<title>{title}</title><h1>{title}</h1>"
    facts = f"POST {report.url}", report.request, f"Version {report.version}, {report.started}"
    yield f"<p>{'<br>'.join(map(escape, facts))}</p>"
    if finding := report.describe_highest_rate():
        yield f'<p class="note">{escape(finding)}</p>'
    for kind, text in report.list_remarks():
        yield f'<p class="note {kind}"><b>{kind.title()}:</b> {escape(text)}</p>'
    rows = "".join(_render_row("td", step.format_cells()) for step in report.steps)
    yield f'<div class="table"><table>{_render_row("th", COLUMNS)}{rows}</table></div>'
    yield _draw_sweep(report)
    yield "<h2>Each step</h2>"
    best = max(report.steps, key=lambda step: step.throughput, default=None)
    shown = next((x for x in report.steps if x.rate and x.rate == report.highest_rate), best)
    for step in report.steps:
        summary = escape(describe_load(step.concurrency, step.rate).capitalize())
        yield f"<details{' open' * (step is shown)}><summary>{summary}</summary>"
        yield f"{_draw_step(step, report.max_p99_ms)}</details>"


def _render_row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _draw_sweep(report: Report) -> str:
    paced = [step for step in report.steps if step.rate]
    steps = sorted(paced or report.steps, key=lambda step: (step.rate, step.concurrency))
    if len(steps) < 2:
        return ""
    axis = "requests sent a second" if paced else "connections"
    levels = [x.rate or 0 for x in steps] if paced else [str(x.concurrency) for x in steps]
    return _render_grid(
        _draw_chart("Per second", axis, levels, _to_rates(steps, [step.seconds for step in steps])),
        _draw_chart("Latency, ms", axis, levels, _to_latencies(steps), report.max_p99_ms),
    )


def _draw_step(step: Step, budget: float | None) -> str:
    ends = [part.second for part in step.timeline]
    lengths = [end - start for start, end in pairwise([0, *ends])]
    percentiles = [*_PERCENTILES, "100"]
    spread = [getattr(step.latency_ms, name, None) for name in [*_PERCENTILES.values(), "max"]]
    return _render_grid(
        _draw_chart("Per second", "seconds", ends, _to_rates(step.timeline, lengths)),
        _draw_chart("Latency, ms", "seconds", ends, _to_latencies(step.timeline), budget),
        _draw_chart("Latency, ms", "percentile", percentiles, {"answers": spread}, budget),
    )


def _to_rates(spans: Sequence[Step | TimeSlice], seconds: Sequence[float]) -> _Lines:
    lines = {"answers": [span.throughput for span in spans]}
    if any(span.failed for span in spans):
        lines["failed"] = [x.failed / max(n, 1e-3) for x, n in zip(spans, seconds, strict=True)]
    return lines


def _to_latencies(spans: Sequence[Step | TimeSlice]) -> _Lines:
    names = "p50", "p90", "p99"
    return {name: [getattr(span.latency_ms, name, None) for span in spans] for name in names}


def _render_grid(*charts: str) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'


def _draw_chart(
    title: str, axis: str, positions: _Positions, lines: _Lines, budget: float | None = None
) -> str:
    """Draw lines as SVG. Positions that are text are spaced evenly, and scales start at zero."""
    places, labels = _lay_out_x_axis(positions)
    values = [value for line in lines.values() for value in line if value is not None]
    highest = max(values, default=0)
    # A budget far above the lines would flatten them.
    budget = budget if budget and budget <= 4 * highest else None
    ticks = _choose_ticks(max(highest, budget or 0))

    def to_y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / ticks[-1], 1)

    parts = [_draw_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, axis)]
    parts += [_draw_text(x, _BOTTOM + 17, label) for x, label in labels]
    for tick in ticks:
        parts.append(_draw_rule(to_y(tick), "grid"))
        parts.append(_draw_text(_LEFT - 6, to_y(tick) + 4, format_number(tick), "end"))
    keys = {name: f"line{number}" for number, name in enumerate(lines)}
    for name, line in lines.items():
        points = [
            None if value is None else (x, to_y(value), f"{name}: {format_number(value)}")
            for x, value in zip(places, line, strict=True)
        ]
        parts.append(f'<g class="{keys[name]}">{"".join(_draw_line(points))}</g>')
    if budget:
        keys["p99 budget"] = "budget"
        parts.append(_draw_rule(to_y(budget), "budget"))
    legend = (f'<span class="key {kind}">{escape(name)}</span>' for name, kind in keys.items())
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{''.join(legend)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _lay_out_x_axis(positions: _Positions) -> tuple[list[float], list[tuple[float, str]]]:
    """Return the x of each position, and the x and the text of each label."""
    numbers = [position for position in positions if not isinstance(position, str)]
    ticks = _choose_ticks(max(numbers, default=0))

    def to_x(share: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * share, 1)

    if numbers:
        labels = [(to_x(tick / ticks[-1]), format_number(tick)) for tick in ticks]
        return [to_x(number / ticks[-1]) for number in numbers], labels
    places = [to_x((index + 0.5) / len(positions)) for index in range(len(positions))]
    every = 1 + (len(places) - 1) // _MOST_LABELS
    return places, list(zip(places, map(str, positions), strict=True))[:: every or 1]


def _choose_ticks(highest: float) -> list[float]:
    """Return round values from zero to at least the highest."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 6))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if 6.001 * unit * factor >= highest)
    return [gap * index for index in range(math.ceil(highest / gap - 1e-9) + 1)]


def _draw_line(points: Sequence[tuple[float, float, str] | None]) -> Iterator[str]:
    path = ""
    for before, point, after in zip([None, *points], points, [*points[1:], None], strict=False):
        if point:
            x, y, hint = point
            path += f"{'L' if before else 'M'}{x} {y}"
            if len(points) <= _MOST_DOTS or not (before or after):
                yield f'<circle cx="{x}" cy="{y}" r="3"><title>{escape(hint)}</title></circle>'
    yield f'<path d="{path}"/>'


def _draw_rule(y: float, kind: str) -> str:
    return f'<path class="{kind}" d="M{_LEFT} {y}H{_RIGHT}"/>'


def _draw_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
