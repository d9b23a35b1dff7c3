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


def _list_ratios() -> list[_Figure]:
    def over_server(peer: str) -> Callable[[str, Cases], float]:
        return lambda name, cases: servers.lead(name, THROUGHPUT, servers.OURS, peer, cases)

    def over_python_servers(name: str, cases: Cases) -> float:
        peers = "mlserver", "bentoml", "litserve", "fastapi"
        return min(over_server(peer)(name, cases) for peer in peers)

    def over_embedders(_: str, cases: Cases) -> float:
        return min(text.lead(x, cases) for x in ("sentence-transformers", "fastembed", "infinity"))

    def over_mlserver(_: str, cases: Cases) -> float:
        return tables.lead_over_mlserver(cases)

    networks = [network.name for network in dl4j.NETWORKS]
    plain, light = "A plain onnxruntime session", ("mlp", "lenet", "bigtensor")
    over_session = partial(rewrites.lead, rewrites.SESSION)
    over_openvino = partial(rewrites.lead, "OpenVINO float32")
    sizes, over_ultralytics = ultralytics.SIZES, lambda *case: 1 / ultralytics.ratio(*case)
    running, serving = "Running eight well-known models", "Serving models that run quickly"
    python_servers = "The best of MLServer, BentoML, LitServe and FastAPI"
    embedders = "The best of sentence-transformers, fastembed and Infinity"
    return [
        _Figure(running, plain, "rewrites", rewrites.WORKLOADS, over_session),
        _Figure("", "OpenVINO in float32", "rewrites", rewrites.WORKLOADS, over_openvino),
        _Figure("Running text models in int8", plain, "int8", int8.TEXTS, int8.gain),
        _Figure("Running picture models in int8", plain, "int8", int8.PICTURES, int8.gain),
        _Figure("Running DL4J's networks", "DL4J", "dl4j", networks, dl4j.lead),
        _Figure(serving, "Triton", "servers", light, over_server("triton")),
        _Figure("", "mosec", "servers", light, over_server("mosec")),
        _Figure("", python_servers, "servers", light, over_python_servers),
        _Figure("Serving Tiny YOLO", "Triton", "servers", ["tinyyolo"], over_server("triton")),
        _Figure("", "mosec", "servers", ["tinyyolo"], over_server("mosec")),
        _Figure("Finding boxes in a JPEG", "Ultralytics", "ultralytics", sizes, over_ultralytics),
        _Figure("Embedding 64 texts", embedders, "text", ["mixed"], over_embedders),
        _Figure("Serving a forest", "MLServer", "tables", ["record"], over_mlserver),
    ]


def _list_timings() -> list[_Figure]:
    def served_ms(name: str, cases: Cases) -> float:
        return median(servers.values(servers.best(cases[name], LATENCY)[servers.OURS]))

    def predicted_ms(name: str, cases: Cases) -> float:
        return median(cases[name]["shapes"][rewrites.ALONE]["ms"][rewrites.OURS])

    def embedded_ms(name: str, cases: Cases) -> float:
        return median(cases[name]["ndserve"])

    # tinyyolo has this architecture, and so stands for it.
    predicted = [name for name in rewrites.WORKLOADS if name != "TinyYOLO"]
    return [
        *(_Figure(x, "One row over HTTP", "servers", [x], served_ms) for x in servers.WORKLOADS),
        _Figure("forest", "One record over HTTP", "tables", ["record"], served_ms),
        _Figure("MiniLM", "64 texts over HTTP", "text", ["mixed"], embedded_ms),
        *(_Figure(x, "One row in process", "rewrites", [x], predicted_ms) for x in predicted),
    ]


class Page:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._letters: dict[str, str] = {}

    def write(self) -> None:
        head = ["Task", "Compared with", "ndserve's speed"]
        blocks = {
            "ratios": self._tabulate(head, _list_ratios(), times),
            "timings": self._tabulate(["Model", "Call", "Median ms"], _list_timings(), number),
            **{name: self._summarize(name) for name in BY_WORKLOAD},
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

    def _mark(self, section: str, names: Iterable[str]) -> str:
        machines = [self._record.conditions(section, name) for name in names]
        for machine in machines:
            self._letters.setdefault(machine, ascii_uppercase[len(self._letters)])
        return ", ".join(sorted({self._letters[machine] for machine in machines}))
