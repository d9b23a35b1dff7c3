"""A DataVec process as JSON, on to the features of some rows."""

import json
from contextlib import suppress

import numpy as np

from ndserve.core.errors import InputError
from ndserve.core.table import SavedProcess
from ndserve.processing.datavec import read_process
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key
from tests.oracle.datavec.recording import read_recorded
from tests.processing.datavec.support import Columns

TREES = [
    {"process": x["process"], "width": len(x["features"]), "label": None, "rows": x["rows"][:3]}
    for x in read_recorded()[:150]
]
TREES += [x | {"width": None, "label": "c0"} for x in TREES[:30]]
KNOWN = values_by_key(TREES)


def seeds(scratch):
    for tree in TREES:
        yield json.dumps(tree).encode()


def mutate(data, random, scratch):
    if random.random() < 0.9:
        with suppress(ValueError, RecursionError, TypeError):
            return json.dumps(mutate_tree(json.loads(data), random, KNOWN)).encode()
    return mutate_bytes(data, random)


def run(data, scratch):
    try:
        tree = json.loads(data)
        text, label = json.dumps(tree["process"]), tree["label"] and str(tree["label"])
        width, lines = tree["width"] and int(tree["width"]), [[*x, ""] for x in tree["rows"]]
    except (ValueError, RecursionError, LookupError, TypeError, OverflowError):
        text, label, width, lines = data.decode(errors="replace"), None, 1, []
    process = read_process(SavedProcess("fuzzed", text), width or None, label or None, ["a", "b"])
    process.make_example()
    names = [column.name for column in process.columns]
    for line in lines:
        cells = [[line[index % len(line)]] for index in range(len(names))]
        with suppress(InputError):
            values, filtered = process.apply(Columns(names, cells), cells)
            assert values.shape == (1 - len(filtered), len(process.features))
            assert np.isfinite(values).all()
        with suppress(InputError):
            process.is_own_output(Columns(names, [[str(x)] for (x,) in cells], ","))
