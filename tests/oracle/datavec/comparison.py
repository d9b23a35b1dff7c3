"""Compares ndserve with DataVec's recorded answers, row by row and then all rows at once."""

import json
from collections import Counter

import numpy as np

from ndserve.core.errors import InputError, ModelError
from ndserve.core.table import Records, SavedProcess
from ndserve.processing.datavec import read_process

_STATED_LIMITS = ("within the years 1 to 9999", "would cut in two", "its step reads at most")


def judge(cases):
    """Give the number of rows with each outcome, and a line for each disagreement."""
    counts, failures = Counter(), []
    for case in cases:
        counts["processes"] += 1
        for outcome in _judge_case(case):
            if ":" in outcome:
                failures.append(f"seed {case['seed']}, {outcome}")
            counts["disagreed" if ":" in outcome else outcome] += 1
    return counts, failures


def _apply(process, records):
    return process.apply(Records(records), [[x[c.name] for x in records] for c in process.columns])


def _judge_case(case):
    text = json.dumps(case["process"])
    try:
        process = read_process(SavedProcess("drawn", text), len(case["features"]), None, None)
    except ModelError as error:
        yield "constant" if "no feature depends" in str(error) else f"at load: {error}"
        return
    if list(process.features) != case["features"]:
        yield f"features: {process.features}"
    removes = any(name in text for name in ("RemoveColumns", "RemoveAll", "WithDefault"))
    accepted = []
    for row, expected in zip(case["rows"], case["answers"], strict=True):
        record = dict(zip(case["names"], row, strict=True))
        try:
            values, filtered = _apply(process, [record])
            got = None if filtered else values[0].tolist()
            accepted.append((record, got))
        except InputError as error:
            got = str(error)
        yield _compare(got, expected, removes) or f"{row}: {got}, but DataVec gave {expected}"
    if accepted:
        records, answers = zip(*accepted, strict=True)
        values, filtered = _apply(process, records)
        dropped = [n for n, answer in enumerate(answers) if answer is None]
        if (values.tolist(), filtered) != ([x for x in answers if x is not None], dropped):
            yield f"all rows at once: {values}, {filtered}"


def _compare(got, expected, removes):
    if isinstance(got, str) and any(limit in got for limit in _STATED_LIMITS):
        return "past a stated limit"
    if expected is None:
        return "filtered" if got is None else None
    if isinstance(expected, str) or not np.isfinite(expected).all():
        if isinstance(got, str):
            return "refused"
        # ndserve skips the steps of a column that is removed or overwritten later, and DataVec's
        # ConvertToFloat cannot take a double.
        is_excused = isinstance(expected, str) and (removes or expected == "ClassCastException")
        return "failed only in DataVec" if is_excused else None
    # Java's functions, such as exp and sin, may differ from the C library's in the last bit.
    return "equal" if isinstance(got, list) and np.allclose(got, expected, 1e-12, 1e-15) else None
