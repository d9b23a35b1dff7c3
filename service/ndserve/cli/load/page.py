"""The HTML report: one page that loads nothing and runs nothing."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise

from ndserve.cli.load import wording
from ndserve.cli.load.charts import Lines, chart
from ndserve.cli.load.results import Moment, Report, Step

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


def page(report: Report) -> str:
    return _HEAD + "\n".join(_parts(report)) + "\n</html>\n"


def _parts(report: Report) -> Iterator[str]:
    title = escape(f"Load test of {report.model}")
    yield f"<title>{title}</title><h1>{title}</h1>"
    facts = f"POST {report.url}", report.request, f"Version {report.version}, {report.started}"
    yield f"<p>{'<br>'.join(map(escape, facts))}</p>"
    if finding := wording.finding(report):
        yield f'<p class="note">{escape(finding)}</p>'
    for kind, text in wording.remarks(report):
        yield f'<p class="note {kind}"><b>{kind.title()}:</b> {escape(text)}</p>'
    rows = [_row("th", wording.COLUMNS), *(_row("td", wording.cells(x)) for x in report.steps)]
    yield f'<div class="table"><table>{"".join(rows)}</table></div>'
    yield _curves(report)
    yield "<h2>Each step</h2>"
    best = max(report.steps, key=lambda step: step.throughput, default=None)
    shown = next((x for x in report.steps if x.rate and x.rate == report.highest_rate), best)
    for step in report.steps:
        summary = escape(wording.level(step.concurrency, step.rate).capitalize())
        yield f"<details{' open' * (step is shown)}><summary>{summary}</summary>"
        yield f"{_details(step, report.max_p99_ms)}</details>"


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _curves(report: Report) -> str:
    paced = [step for step in report.steps if step.rate]
    steps = sorted(paced or report.steps, key=lambda step: (step.rate, step.concurrency))
    if len(steps) < 2:
        return ""
    axis = "requests sent a second" if paced else "connections"
    levels = [x.rate or 0 for x in steps] if paced else [str(x.concurrency) for x in steps]
    return _grid(
        chart("Per second", axis, levels, _rates(steps, [step.seconds for step in steps])),
        chart("Latency, ms", axis, levels, _latencies(steps), report.max_p99_ms),
    )


def _details(step: Step, budget: float | None) -> str:
    ends = [moment.second for moment in step.timeline]
    lengths = [end - start for start, end in pairwise([0, *ends])]
    spread = [getattr(step.latency_ms, name, None) for name in [*_PERCENTILES.values(), "max"]]
    return _grid(
        chart("Per second", "seconds", ends, _rates(step.timeline, lengths)),
        chart("Latency, ms", "seconds", ends, _latencies(step.timeline), budget),
        chart("Latency, ms", "percentile", [*_PERCENTILES, "100"], {"answers": spread}, budget),
    )


def _rates(spans: Sequence[Step | Moment], seconds: Sequence[float]) -> Lines:
    lines = {"answers": [span.throughput for span in spans]}
    if any(span.failed for span in spans):
        lines["failed"] = [x.failed / max(n, 1e-3) for x, n in zip(spans, seconds, strict=True)]
    return lines


def _latencies(spans: Sequence[Step | Moment]) -> Lines:
    names = "p50", "p90", "p99"
    return {name: [getattr(span.latency_ms, name, None) for span in spans] for name in names}


def _grid(*charts: str) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'
