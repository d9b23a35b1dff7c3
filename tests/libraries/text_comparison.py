"""How far ndserve's vectors and scores are from a library's, alone and among other callers."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest

import ndserve
from tests.support.server import serving

LIMIT, CALLERS = 1e-4, 32
# On a slow machine, the usual deadline would turn away some callers of the larger models.
_DEADLINE_SECONDS = 3600


@dataclass
class TextDifferences:
    """This is the largest difference so far, and all that broke the limit."""

    compared: int = 0
    largest: float = 0
    faults: list[str] = field(default_factory=list)

    def note(self, case, values, is_truncated, labels):
        self.compared += 1
        if np.shape(values) != np.shape(case.values):
            self.faults.append(f"{case}: {len(values)} values, not {len(case.values)}")
            return
        gap = np.abs(np.subtract(values, case.values)).max()
        self.largest = max(self.largest, gap)
        if not gap <= LIMIT:
            self.faults.append(f"{case}: off by {gap:.2g}")
        if is_truncated != case.is_truncated:
            self.faults.append(f"{case}: truncated is {is_truncated}")
        if labels != case.labels:
            self.faults.append(f"{case}: the labels are {labels}")


@dataclass
class Case:
    """This is one text or pair, with the library's answer for it."""

    name: str
    options: dict
    input: str | tuple
    values: list
    is_truncated: bool
    labels: list | None

    def __str__(self):
        kind = "text" if isinstance(self.input, str) else "pair"
        return f"the {kind} {self.name!r}" + (f" with {self.options}" if self.options else "")


def list_requests(entry, answers):
    """Each is a list of cases that can go in one request, which for rerank has one query."""
    requests = {}
    for index, (question, answer) in enumerate(zip(entry.list_questions(), answers, strict=True)):
        options, inputs = question
        for row, (name, x) in enumerate(inputs.items()):
            want = answer["values"][row], row in answer["truncated"], answer.get("labels")
            key = index, x[0] if entry.task == "rerank" else None
            requests.setdefault(key, []).append(Case(name, options, x, *want))
    return list(requests.values())


def compare_alone(model, entry, answers):
    """Each input goes to `Model` by itself, and then with the others of its kind."""
    differences, ask = TextDifferences(), _IN_PROCESS[entry.task]
    for cases in list_requests(entry, answers):
        for some in *([case] for case in cases), cases:
            _note(differences, some, *ask(model, [x.input for x in some], **some[0].options))
    return differences


def compare_among_callers(folder, entry, answers):
    """The inputs are dealt to callers of a real server, who all start together."""
    requests, draw = list_requests(entry, answers), random.Random(0)
    cases = [(case, peers) for peers in requests for case in peers]
    # Every input is sent, and every caller sends. Half of the requests have a second row.
    dealt = [cases[index % len(cases)] for index in range(max(len(cases), 2 * CALLERS))]
    sent = [[case, *draw.sample(peers, draw.randrange(2))] for case, peers in dealt]
    flags = [f"--deadline-seconds={_DEADLINE_SECONDS}"] + [
        f"--set={table}.{key}={json.dumps(value)}"
        for table, keys in entry.settings.items()
        for key, value in keys.items()
    ]
    start, differences = threading.Barrier(CALLERS), TextDifferences()
    with serving(folder, *flags) as server, ThreadPoolExecutor(CALLERS) as pool:
        server.timeout = _DEADLINE_SECONDS

        def call(share):
            start.wait()
            return [_ask_server(server, folder.name, entry.task, some) for some in share]

        shares = [sent[caller::CALLERS] for caller in range(CALLERS)]
        for share, results in zip(shares, pool.map(call, shares), strict=True):
            for some, result in zip(share, results, strict=True):
                _note(differences, some, *result)
    return differences


def check_text_refusal(model, entry):
    assert entry.task not in model.metadata["tasks"]
    with pytest.raises(ndserve.InputError, match=entry.refusal):
        getattr(model, entry.task)(["Hello."])


def _note(differences, cases, rows, truncated, labels=None):
    for row, (case, values) in enumerate(zip(cases, rows, strict=True)):
        differences.note(case, values, row in truncated, labels and labels[row])


def _embed(model, texts, **options):
    vectors = model.embed(texts, **options)
    return vectors, vectors.truncated


def _classify(model, inputs):
    rows = model.classify([x if isinstance(x, str) else list(x) for x in inputs])
    classes = [[(x.class_index, x.score, x.label) for x in row] for row in rows]
    return _order_classes(classes, rows.truncated)


def _rerank(model, pairs, **options):
    results = model.rerank(pairs[0][0], [document for _, document in pairs], **options)
    return _order_documents([(x.index, x.relevance_score) for x in results], results.truncated)


_IN_PROCESS = {"embed": _embed, "classify": _classify, "rerank": _rerank}


def _ask_server(server, name, task, cases):
    inputs = [case.input for case in cases]
    body = {"inputs": inputs}
    if task == "rerank":
        body = {"query": inputs[0][0], "documents": [document for _, document in inputs]}
    response = server.post(f"/models/{name}/{task}", params=cases[0].options, json=body)
    assert response.status_code == 200, response.text
    answer = response.json()
    truncated = answer.get("truncated", [])
    if task == "embed":
        return np.reshape(answer["embeddings"]["data"], answer["embeddings"]["shape"]), truncated
    if task == "rerank":
        results = [(x["index"], x["relevance_score"]) for x in answer["results"]]
        return _order_documents(results, truncated)
    classes = [[(x["class"], x["score"], x["label"]) for x in row] for row in answer["classes"]]
    return _order_classes(classes, truncated)


def _order_classes(rows, truncated):
    """Gives each row's scores and labels in the order of the classes."""
    rows = [_sort_by_index(row) for row in rows]
    return [[x[1] for x in row] for row in rows], truncated, [[x[2] for x in row] for row in rows]


def _order_documents(results, truncated):
    return [[score] for _, score in _sort_by_index(results)], truncated


def _sort_by_index(ranked):
    scores = [x[1] for x in ranked]
    assert scores == sorted(scores, reverse=True), "the best is not first"
    return sorted(ranked)
