"""all-MiniLM-L6-v2: many texts against the peers, and one query alone and beside a bulk request."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np

from benchmarks.bench import Bench
from benchmarks.calls import Caller, paced
from benchmarks.direct import in_process_ms, loaded, request_ms, require
from benchmarks.findings import Cases, Target, number, spread, table, times
from benchmarks.pairs import Series, interleave, median_ms, paired_ratio
from benchmarks.processes import serving
from benchmarks.text import corpus
from benchmarks.text.corpus import Texts
from benchmarks.text.plain import PlainSession
from benchmarks.text.servers import Infinity, NdserveText
from benchmarks.text.sides import in_process, over_http

_MIXED, _BULK, _QUERY_TOKENS = 64, 2000, 12
_QUERIES_PER_SECOND, _TURN_SECONDS = 20, 0.05
# A side's name starts with its peer's.
_TITLES = {
    "ndserve": "ndserve, over HTTP",
    "sentence-transformers": "sentence-transformers, in process",
    "session": "A plain session on sorted batches of 32, in process",
    "fastembed": "fastembed, in process",
    "infinity onnxruntime": "Infinity with onnxruntime, over HTTP",
    "infinity openvino": "Infinity with OpenVINO, over HTTP",
    "infinity torch": "Infinity with torch, over HTTP",
}


def measure(bench: Bench) -> Iterator[tuple[str, Series]]:
    graph = corpus.fetch_graph(bench.folder)
    yield "mixed", _compare_peers(bench, corpus.make_texts(graph, corpus.draw_lengths(_MIXED)))
    query = corpus.make_texts(graph, [_QUERY_TOKENS])
    yield "query", _compare_session(bench, query)
    yield "bulk", _probe(bench, query, corpus.make_texts(graph, corpus.draw_lengths(_BULK)))


def _compare_peers(bench: Bench, texts: Texts) -> Series:
    graph, weights = texts.file, corpus.fetch_weights(bench.folder)
    peers = {
        "sentence-transformers": in_process("sentence-transformers", weights, texts),
        "session": in_process("session", graph, texts),
        "fastembed": in_process("fastembed", graph, texts),
        "infinity onnxruntime": over_http(Infinity("onnxruntime", graph), texts),
        "infinity openvino": over_http(Infinity("openvino", graph), texts),
        "infinity torch": over_http(Infinity("torch", weights), texts),
    }
    with ExitStack() as stack:
        sides = {"ndserve": stack.enter_context(over_http(NdserveText(bench.device), texts))}
        for name, peer in peers.items():
            if name.split()[0] in ("session", *bench.peers):
                with bench.attempt(name):
                    sides[name] = stack.enter_context(peer)
        return interleave(sides, bench.rounds + 2)


def _compare_session(bench: Bench, query: Texts) -> Series:
    plain, texts = PlainSession(query.file), query.sample.tolist()
    run = partial(plain.session.run, None, plain.pad([plain.tokenizer.encode(*texts)]))
    embed = partial(loaded(query.file, bench.device, {"text": corpus.SETTINGS}).embed, texts)
    sides = {
        "session": partial(in_process_ms, run, _TURN_SECONDS),
        "ndserve": partial(
            in_process_ms, embed, _TURN_SECONDS, lambda vectors: require(query.is_right(vectors))
        ),
    }
    return interleave(sides, 20 * bench.rounds)


def _probe(bench: Bench, query: Texts, bulk: Texts) -> Series:
    setup, series = NdserveText(bench.device), {"alone": [], "beside": [], "bulk": []}
    with serving(setup, query) as server:
        for _ in range(max(1, bench.rounds // 2)):
            series["alone"].append(request_ms(setup, query, server.port, seconds=1))
            delays, bulk_ms = _time_beside(setup, query, bulk, server.port)
            series["beside"] += delays
            series["bulk"].append(bulk_ms)
    return {name: np.round(values, 3).tolist() for name, values in series.items()}


def _time_beside(
    setup: NdserveText, query: Texts, bulk: Texts, port: int
) -> tuple[list[float], float]:
    """The milliseconds of each query that fell due during the bulk request, and of that request."""
    small, large, vectors = setup.request(query), setup.request(bulk), []
    with Caller(port) as first, Caller(port) as second, ThreadPoolExecutor() as pool:
        sent = pool.submit(median_ms, partial(first.post, large), check=vectors.append)
        delays, answers = paced(partial(second.post, small), _QUERIES_PER_SECOND, sent.done)
        bulk_ms = sent.result()
    # Checked only now, since decoding so many vectors would hold up the queries' thread.
    require(setup.is_right(bulk, *vectors) and all(setup.is_right(query, x) for x in answers))
    return delays, bulk_ms


def lead(peer: str, cases: Cases) -> float:
    """A peer with several engines counts with its quickest."""
    series = cases["mixed"]
    names = [name for name in _TITLES if name.startswith(peer)]
    return min(paired_ratio(series[name], series["ndserve"]) for name in names)


def _query_ratio(cases: Cases) -> float:
    return paired_ratio(cases["query"]["ndserve"], cases["query"]["session"])


def _p99_ratio(cases: Cases) -> float:
    return np.percentile(cases["bulk"]["beside"], 99) / median(cases["bulk"]["alone"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [_TITLES[name], spread(values), "" if name == "ndserve" else times(lead(name, cases))]
        for name, values in cases.get("mixed", {}).items()
    ]
    yield table([f"{_MIXED} texts of mixed length", "ms", "ndserve's lead"], rows)
    title = f"{_QUERY_TOKENS} tokens"
    if query := cases.get("query"):
        row = [title, spread(query["session"]), spread(query["ndserve"])]
        head = ["One query", "`session.run`, ms", "`Model.embed`, ms", "Ratio"]
        yield table(head, [[*row, times(_query_ratio(cases))]])
    if bulk := cases.get("bulk"):
        delays = map(number, np.percentile(bulk["beside"], [50, 99, 100]))
        row = [title, spread(bulk["alone"]), f"{len(bulk['beside']):,}", *delays]
        head = ["Over HTTP", "Alone, ms", f"Queries beside {_BULK:,} texts", "Median ms", "p99"]
        yield table(
            [*head, "Longest", "p99 to alone", "The bulk request, ms"],
            [[*row, times(_p99_ratio(cases)), spread(bulk["bulk"])]],
        )


TARGETS = [
    *(
        Target(f"MiniLM, {_MIXED} texts: lead over {words}", partial(lead, peer), at_least=least)
        for peer, words, least in [
            ("sentence-transformers", "sentence-transformers", 2),
            ("session", "a plain session on sorted batches of 32", 2),
            ("fastembed", "fastembed", 1.5),
            ("infinity", "Infinity", 1.5),
        ]
    ),
    Target(
        "MiniLM, one query: time of `embed`, relative to `session.run`", _query_ratio, at_most=1.2
    ),
    Target(
        f"MiniLM, one query: p99 beside {_BULK:,} texts, relative to its time alone",
        _p99_ratio,
        at_most=10,
    ),
]
