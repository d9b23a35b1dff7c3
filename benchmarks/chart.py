"""The servers' latencies and throughputs, as one SVG."""

from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.findings import Cases, number
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.sections.servers import OURS, Cell, best, values

# Middle tones on no background, which read on a white page and on a black one.
_INK, _OURS, _PEERS = "#768390", "#2f81f7", "#9aa4af"
_STYLE = {
    **dict.fromkeys(("text.color", "ytick.labelcolor"), _INK),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "ytick.major.size": 0,
    # Text stays text, and the same figures give the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "ndserve",
}
_TITLES = {LATENCY: "median ms (lower is better)", THROUGHPUT: "requests a second"}


def draw(cases: Cases, file: Path) -> None:
    shown = {name: cells for name, cells in cases.items() if best(cells, LATENCY)}
    heights = [len(best(cells, LATENCY)) for cells in shown.values()]
    with rc_context(_STYLE):
        chart = Figure((9, 0.22 * sum(heights) + 0.5 * len(heights)), layout="constrained")
        grid = chart.subplots(len(shown), 2, squeeze=False, height_ratios=heights)
        for pair, (name, cells) in zip(grid, shown.items(), strict=True):
            for axes, (figure, title) in zip(pair, _TITLES.items(), strict=True):
                axes.set_title(f"{name}: {title}", loc="left", size=10, weight="bold")
                _bars(axes, best(cells, figure))
        chart.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})


def _bars(axes: Axes, winners: dict[str, Cell]) -> None:
    names = [row if row.startswith(OURS) else cell["server"] for row, cell in winners.items()]
    lengths = [median(values(cell)) for cell in winners.values()]
    colours = [_OURS if name.startswith(OURS) else _PEERS for name in names]
    axes.bar_label(axes.barh(names, lengths, 0.7, color=colours), map(number, lengths), padding=3)
    axes.set(xticks=[], xlim=(0, 1.2 * max(lengths)))
    axes.invert_yaxis()
