"""The figures of docs/performance.md. If several machines gave them, each figure names its own."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median
from string import ascii_uppercase
from typing import NamedTuple

from benchmarks.findings import MET, MISSED, Cases, number, show, table, times
from benchmarks.record import DOCS, Record
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.sections import (
    BY_WORKLOAD,
    SECTIONS,
    dl4j,
    memory,
    rewrites,
    servers,
    tables,
    text,
    ultralytics,
)

_BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


class _Figure(NamedTuple):
    """It is shown as its range over some cases of one section."""

    what: str
    how: str
    section: str
    names: Iterable[str]
    measure: Callable[[str, Cases], float]


def _over_server(peer: str, name: str, cases: Cases) -> float:
    return servers.lead(name, THROUGHPUT, servers.OURS, peer, cases)


def _over_ultralytics(name: str, cases: Cases) -> float:
    return 1 / ultralytics.ratio(name, cases)


def _over_embedders(_: str, cases: Cases) -> float:
    return min(text.lead(x, cases) for x in ("sentence-transformers", "fastembed", "infinity"))


def _over_mlserver(_: str, cases: Cases) -> float:
    return tables.lead_over_mlserver(cases)


def _served_ms(name: str, cases: Cases) -> float:
    return median(servers.values(servers.best(cases[name], LATENCY)[servers.OURS]))


def _predicted_ms(name: str, cases: Cases) -> float:
    return median(cases[name]["shapes"][rewrites.ALONE]["ms"][rewrites.OURS])


def _embedded_ms(name: str, cases: Cases) -> float:
    return median(cases[name]["ndserve"])


_QUICK = ("mlp", "lenet", "bigtensor")
_RATIOS = [
    _Figure(
        *("Running well-known models", "A plain onnxruntime session"),
        *("rewrites", rewrites.WORKLOADS, partial(rewrites.lead, rewrites.SESSION)),
    ),
    _Figure(
        *("", "OpenVINO in float32"),
        *("rewrites", rewrites.WORKLOADS, partial(rewrites.lead, "OpenVINO float32")),
    ),
    _Figure("Running DL4J's networks", "DL4J", "dl4j", [x.name for x in dl4j.NETWORKS], dl4j.lead),
    _Figure("Serving small models", "Triton", "servers", _QUICK, partial(_over_server, "triton")),
    _Figure("", "mosec", "servers", _QUICK, partial(_over_server, "mosec")),
    _Figure(
        *("Finding boxes in a JPEG", "Ultralytics"),
        *("ultralytics", ultralytics.SIZES, _over_ultralytics),
    ),
    _Figure(
        *("Embedding 64 texts", "The best of sentence-transformers, fastembed and Infinity"),
        *("text", ["mixed"], _over_embedders),
    ),
    _Figure("Serving a random forest", "MLServer", "tables", ["record"], _over_mlserver),
]
_TIMINGS = [
    *(_Figure(x, "One row over HTTP", "servers", [x], _served_ms) for x in servers.WORKLOADS),
    _Figure("forest", "One record over HTTP", "tables", ["record"], _served_ms),
    _Figure("MiniLM", "64 texts over HTTP", "text", ["mixed"], _embedded_ms),
    *(
        _Figure(name, "One row in process", "rewrites", [name], _predicted_ms)
        for name in rewrites.WORKLOADS
        # tinyyolo has this architecture, and so stands for it.
        if name != "TinyYOLO"
    ),
]


class Page:
    def __init__(self, record: Record) -> None:
        self._record = record
        machines = (record.conditions(x, case) for x in SECTIONS for case in record.cases(x))
        self._letters = dict(zip(dict.fromkeys(machines), ascii_uppercase, strict=False))

    def write(self) -> None:
        blocks = {
            "ratios": self._tabulate(["Task", "Compared with", "ndserve's lead"], _RATIOS, times),
            "machines": self._list_machines(),
            "timings": self._tabulate(["Model", "Call", "Median ms"], _TIMINGS, number),
            **{name: self._summarize(name) for name in BY_WORKLOAD},
            "fast_path": self._summarize_fast_path(),
            "memory": self._summarize_memory(),
            "missed": self._list_missed(),
        }

        def fill(block: re.Match[str]) -> str:
            start, name, end = block.groups()
            return f"{start}\n{blocks[name] or 'Not measured.'}\n\n{end}"

        file = self._record.page
        file.write_text(_BLOCK.sub(fill, (DOCS / file.name).read_text()))

    def _list_machines(self) -> str:
        if len(self._letters) == 1:
            return f"- {next(iter(self._letters))}"
        return "\n".join(f"- **{letter}**: {what}" for what, letter in self._letters.items())

    def _tabulate(
        self, head: list[str], figures: list[_Figure], write: Callable[[float], str]
    ) -> str:
        rows = [[figure.what, figure.how, *self._read(figure, write)] for figure in figures]
        return _make_table(head, rows, words=2)

    def _read(self, figure: _Figure, write: Callable[[float], str]) -> list[str]:
        cases = self._record.cases(figure.section)
        try:
            values = [figure.measure(name, cases) for name in figure.names]
        except KeyError:
            return ["not measured", ""]
        ends = dict.fromkeys(map(write, (min(values), max(values))))
        return [" to ".join(ends), self._mark(figure.section, figure.names)]

    def _summarize(self, name: str) -> str:
        section, cases = BY_WORKLOAD[name], self._record.cases(name)
        rows = [[x, *section.summarize(x, cases), self._mark(name, [x])] for x in cases]
        return _make_table(section.HEAD, rows)

    def _summarize_fast_path(self) -> str:
        cases, sides = self._record.cases("servers"), (servers.OURS, servers.ASGI)
        rows = [
            [
                name,
                *(show(servers.lead, name, x, *sides, cases) for x in (LATENCY, THROUGHPUT)),
                self._mark("servers", [name]),
            ]
            for name in _QUICK
            if name in cases
        ]
        return _make_table(["Model", "Lead in latency", "Lead in throughput"], rows)

    def _summarize_memory(self) -> str:
        cases = self._record.cases("memory")
        names = [name for name in memory.MODELS if name in cases]
        rows = [[x, *memory.summarize(x, cases), self._mark("memory", [x])] for x in names]
        return _make_table(memory.HEAD, rows)

    def _list_missed(self) -> str:
        rows = [
            [*target.row(cases), self._mark(name, cases)]
            for name, section in SECTIONS.items()
            for cases in [self._record.cases(name)]
            for target in section.TARGETS
        ]
        met = sum(verdict == MET for *_, verdict, _ in rows)
        missed = [[*cells, mark] for *cells, verdict, mark in rows if verdict == MISSED]
        counts = (
            f"Of the {len(rows)} targets, ndserve meets {met} and misses {len(missed)}, "
            f"and {len(rows) - met - len(missed)} have no verdict."
        )
        return f"{counts}\n\n{_make_table(['Missed', 'Target', 'Measured'], missed, 2)}".strip()

    def _mark(self, section: str, names: Iterable[str]) -> str:
        letters = {self._letters[self._record.conditions(section, name)] for name in names}
        return ", ".join(sorted(letters)) if len(self._letters) > 1 else ""


def _make_table(head: list[str], rows: list[list[str]], words: int = 1) -> str:
    """Each row ends with its machines. A column with nothing in it is left out."""
    columns = [x for x in zip([*head, "Machine"], *rows, strict=True) if any(x[1:])]
    titles, *cells = zip(*columns, strict=True) if columns else [()]
    return table(titles, cells, words)
