"""How far ndserve's answers for rows are from a library's, by each way that rows can be sent."""

import csv
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

import ndserve

LIMIT, CALLERS = 1e-5, 16


@dataclass
class TableDifferences:
    compared: int = 0
    largest: float = 0
    faults: list[str] = field(default_factory=list)

    def note(self, way, outputs, want, rows):
        """`outputs` are the graph's, in order, for these rows of the library's answers."""
        self.compared += len(rows)
        first, *others = map(np.asarray, outputs)
        if "labels" in want and first.tolist() != [want["labels"][row] for row in rows]:
            self.faults.append(f"{way}: other labels")
        for key, found in ("values", [first]), ("probabilities", others):
            if key in want:
                self.note_numbers(way, found[0], [want[key][row] for row in rows])

    def note_numbers(self, way, found, want):
        gap = np.abs(np.subtract(np.ravel(found), np.ravel(want))).max()
        self.largest = max(self.largest, gap)
        if not gap <= LIMIT:
            self.faults.append(f"{way}: off by {gap:.1e}")


def choose_answers(answers):
    """Where the converter is at fault, ndserve must give what onnxruntime gives for the file."""
    return answers["converted"] or answers["whole"]


def shape_inputs(kind, records):
    """A model that has no names takes arrays, and one of a single text takes a list of them."""
    if kind.endswith("texts"):
        return [record["text"] for record in records]
    if kind == "array":
        return [[np.nan if x is None else x for x in record.values()] for record in records]
    return [dict(reversed(record.items())) for record in records]


def check_refusal(folder, answers):
    """Give a fault unless the load, the rows or `classify` is refused with the expected words."""
    try:
        ndserve.load(folder).classify(shape_inputs(answers["data"], answers["whole"]["records"]))
    except (ndserve.ModelError, ndserve.InputError) as error:
        return [] if answers["refusal"] in str(error) else [f"another refusal: {error}"]
    return ["not refused"]


def compare_alone(model, answers):
    """All the rows go to `Model` in one call, and some by themselves."""
    found, want = TableDifferences(), choose_answers(answers)
    inputs = shape_inputs(answers["data"], want["records"])
    for rows in range(len(inputs)), *([row] for row in range(10)):
        found.note("predict", model.predict([inputs[row] for row in rows]).values(), want, rows)
    if "probabilities" in want:
        ranked = model.classify(inputs, top=len(answers["classes"]))
        scores = [{x.label: x.score for x in row} for row in ranked]
        ordered = [[row.get(label, np.nan) for label in answers["classes"]] for row in scores]
        found.note_numbers("classify", ordered, want["probabilities"])
    elif "classify" in model.metadata["tasks"] and answers["classes"]:
        best = [row[0].label for row in model.classify(inputs, top=1)]
        found.faults += ["classify: other labels"] * (best != list(map(str, want["labels"])))
    return found


def compare_odd_cells(folder, answers, found):
    """A gap or an unknown category gets the library's answer, or a refusal that names its column.

    Gives the columns that took a gap.
    """
    cases = [(kind, *case) for kind in ("gaps", "unknown") for case in answers[kind].items()]
    if answers["fault"] or not cases:
        return []
    names = {"table": {"columns": list(answers["gaps"])}} if answers["data"] == "array" else {}
    model, taken = ndserve.load(folder, settings=names), []
    for kind, column, want in cases:
        try:
            outputs = model.predict(want["records"]).values()
        except ndserve.InputError as error:
            is_named = f"row 0, column {column!r}" in str(error)
            if not is_named or (
                kind == "unknown" and len(want) > 1 and not answers["refuses_unknown"]
            ):
                found.faults.append(f"{kind} in {column}: {error}")
            continue
        taken += [column] * (kind == "gaps")
        found.faults += [f"{kind} in {column}: the library refuses them"] * (len(want) == 1)
        found.note(f"{kind} in {column}", outputs, want, range(len(want["records"])))
    return taken


def compare_among_callers(name, server, answers):
    """Callers of a real server start together, and send one to three rows in each way in turn."""
    found, want, draw = TableDifferences(), choose_answers(answers), random.Random(0)
    ways = [_send_json, _send_csv] + [_send_columns] * (answers["data"] in ("frame", "named"))
    count = len(want["records"])
    shares = [
        [(send, draw.sample(range(count), draw.randint(1, 3))) for send in ways * 2]
        for _ in range(CALLERS)
    ]
    start = threading.Barrier(CALLERS)

    def ask(send, rows):
        response = send(server, name, answers["data"], [want["records"][row] for row in rows])
        assert response.status_code == 200, f"{name}, {send.__name__}: {response.text}"
        outputs = response.json()["outputs"]
        tensors = outputs.values() if isinstance(outputs, dict) else outputs
        return [np.reshape(x["data"], x["shape"]) for x in tensors]

    def call(share):
        start.wait()
        return [ask(*request) for request in share]

    with ThreadPoolExecutor(CALLERS) as pool:
        for share, results in zip(shares, pool.map(call, shares), strict=True):
            for (send, rows), outputs in zip(share, results, strict=True):
                found.note(send.__name__.removeprefix("_send_"), outputs, want, rows)
    return found


def _send_json(server, name, kind, records):
    return server.post(f"/models/{name}/predict", json={"inputs": shape_inputs(kind, records)})


def _send_csv(server, name, kind, records):
    names, body = list(records[0]), io.StringIO()
    writer = csv.DictWriter(body, names if kind == "array" else names[::-1])
    writer.writeheader()
    writer.writerows(records)
    headers = {"content-type": "text/csv; header=present"}
    return server.post(f"/models/{name}/predict", content=body.getvalue(), headers=headers)


def _send_columns(server, name, kind, records):
    types = {str: "BYTES", int: "INT64", float: "FP64"}
    inputs = [
        {
            "name": column,
            "datatype": types[type(value)],
            "shape": [len(records)],
            "data": [record[column] for record in records],
        }
        for column, value in reversed(records[0].items())
    ]
    return server.post(f"/v2/models/{name}/infer", json={"inputs": inputs})
