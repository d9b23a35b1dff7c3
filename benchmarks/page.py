"""The figures of docs/performance.md. Each is marked with the machine that it came from."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median
from string import ascii_uppercase
from typing import NamedTuple

from benchmarks.findings import Cases, number, table, times
from benchmarks.record import DOCS, Record
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.sections import (
    BY_WORKLOAD,
    dl4j,
    int8,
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


def _over_servers(*peers: str) -> Callable[[str, Cases], float]:
    return lambda name, cases: min(
        servers.lead(name, THROUGHPUT, servers.OURS, peer, cases) for peer in peers
    )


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


_PLAIN, _QUICK = "A plain onnxruntime session", ("mlp", "lenet", "bigtensor")
_RATIOS = [
    _Figure(
        *("Running well-known models", _PLAIN),
        *("rewrites", rewrites.WORKLOADS, partial(rewrites.lead, rewrites.SESSION)),
    ),
    _Figure(
        *("", "OpenVINO in float32"),
        *("rewrites", rewrites.WORKLOADS, partial(rewrites.lead, "OpenVINO float32")),
    ),
    _Figure("Running text models in int8", _PLAIN, "int8", int8.TEXTS, int8.gain),
    _Figure("Running picture models in int8", _PLAIN, "int8", int8.PICTURES, int8.gain),
    _Figure("Running DL4J's networks", "DL4J", "dl4j", [x.name for x in dl4j.NETWORKS], dl4j.lead),
    _Figure("Serving quick models", "Triton", "servers", _QUICK, _over_servers("triton")),
    _Figure("", "mosec", "servers", _QUICK, _over_servers("mosec")),
    _Figure(
        *("", "The best of MLServer, BentoML, LitServe and FastAPI"),
        *("servers", _QUICK, _over_servers("mlserver", "bentoml", "litserve", "fastapi")),
    ),
    _Figure("Serving Tiny YOLO", "Triton", "servers", ["tinyyolo"], _over_servers("triton")),
    _Figure("", "mosec", "servers", ["tinyyolo"], _over_servers("mosec")),
    _Figure(
        *("Finding boxes in a JPEG", "Ultralytics"),
        *("ultralytics", ultralytics.SIZES, _over_ultralytics),
    ),
    _Figure(
        *("Embedding 64 texts", "The best of sentence-transformers, fastembed and Infinity"),
        *("text", ["mixed"], _over_embedders),
    ),
    _Figure("Serving a forest", "MLServer", "tables", ["record"], _over_mlserver),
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
        self._letters: dict[str, str] = {}

    def write(self) -> None:
        head = ["Task", "Compared with", "ndserve's speed"]
        blocks = {
            "ratios": self._tabulate(head, _RATIOS, times),
            "timings": self._tabulate(["Model", "Call", "Median ms"], _TIMINGS, number),
            **{name: self._summarize(name) for name in BY_WORKLOAD},
            "memory": self._summarize_memory(),
        }
        # This comes last, since the tables hand out the letters.
        blocks["machines"] = "\n".join(f"- **{x}**: {what}" for what, x in self._letters.items())

        def fill(block: re.Match[str]) -> str:
            start, name, end = block.groups()
            return f"{start}\n{blocks[name] or 'Not measured.'}\n\n{end}"

        file = self._record.page
        file.write_text(_BLOCK.sub(fill, (DOCS / file.name).read_text()))

    def _tabulate(
        self, head: list[str], figures: list[_Figure], show: Callable[[float], str]
    ) -> str:
        rows = [[figure.what, figure.how, *self._read(figure, show)] for figure in figures]
        return table([*head, "Machine"], rows, words=2)

    def _read(self, figure: _Figure, show: Callable[[float], str]) -> list[str]:
        cases = self._record.cases(figure.section)
        try:
            values = [figure.measure(name, cases) for name in figure.names]
        except KeyError:
            return ["not measured", ""]
        ends = dict.fromkeys(map(show, (min(values), max(values))))
        return [" to ".join(ends), self._mark(figure.section, figure.names)]

    def _summarize(self, name: str) -> str:
        section, cases = BY_WORKLOAD[name], self._record.cases(name)
        rows = [[x, *section.summarize(x, cases), self._mark(name, [x])] for x in cases]
        return table([*section.HEAD, "Machine"], rows)

    def _summarize_memory(self) -> str:
        cases = self._record.cases("memory")
        names = [name for name in memory.MODELS if name in cases]
        rows = [[x, *memory.summarize(x, cases), self._mark("memory", [x])] for x in names]
        return table([*memory.HEAD, "Machine"], rows)

    def _mark(self, section: str, names: Iterable[str]) -> str:
        machines = [self._record.conditions(section, name) for name in names]
        for machine in machines:
            self._letters.setdefault(machine, ascii_uppercase[len(self._letters)])
        return ", ".join(sorted({self._letters[machine] for machine in machines}))
