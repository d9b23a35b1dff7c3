"""Says where ndserve's gradients part from DL4J's, and who is right."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

import ndserve

from ..case import Case
from ..comparison import load_model
from ..jvm import LATEST
from ..network import Arrays
from . import record
from .faults import faults_reaching
from .record import Pass, direction

RELATIVE_ERROR = 1e-3
# A gradient that cancels to zero keeps the rounding errors of the largest beside it.
_LEAST_SHARE = 1e-2
_SMALLEST_SCALE = 1e-3


class Outcome(enum.Enum):
    """A network counts under the last of these that applies to it, with masks or without."""

    CANNOT = "DL4J cannot"
    AGREED = "agreed"
    WRONG = "DL4J is wrong"
    REFUSED = "refused by us"
    DIFFERED = "differed"


@dataclass
class Verdict:
    name: str
    release: str
    outcome: Outcome = Outcome.CANNOT
    problems: list[str] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)

    @property
    def failed(self) -> bool:
        return self.outcome in (Outcome.DIFFERED, Outcome.REFUSED)

    def count(self, outcome: Outcome, *problems: str) -> None:
        self.outcome = max(self.outcome, outcome, key=list(Outcome).index)
        self.problems += problems

    def __str__(self) -> str:
        return "\n    ".join([f"{self.release}/{self.name}: {self.outcome.value}", *self.problems])


def judge(case: Case) -> Verdict:
    verdict = Verdict(case.folder.name, case.description.release)
    try:
        model, _ = load_model(case)
        for run in record.load(case):
            _judge_pass(model, case, run, verdict)
    except Exception as error:  # A crash of ours must fail this case only.
        verdict.count(Outcome.REFUSED, f"{type(error).__name__}: {error}")
    return verdict


def _judge_pass(model: ndserve.Model, case: Case, run: Pass, verdict: Verdict) -> None:
    got = _ours(model, case, run)
    floor = max(_SMALLEST_SCALE, *(_LEAST_SHARE * _scale(x) for x in got.values()), 0)
    for name, ours in got.items():
        label = f"{name} under masks" if run.masked else name
        has_slope = run.slopes.get(name) is not None
        if has_slope and (off := _slope_error(case, run, name, ours, floor)):
            verdict.count(Outcome.DIFFERED, f"{label}: {off}")
        elif name not in run.gradients:
            continue
        elif not (off := _error(ours, run.gradients[name].array, floor, verdict.release)):
            verdict.count(Outcome.AGREED)
        elif not has_slope:
            verdict.count(Outcome.DIFFERED, f"{label}: {off}, with no central difference to decide")
        elif faults := faults_reaching(case, run, name):
            verdict.count(Outcome.WRONG)
            verdict.notes |= faults
        else:
            verdict.count(Outcome.DIFFERED, f"{label}: {off}, by no known fault of DL4J")
    facts = {
        "checked by differences": got and run.slopes,
        "with masks": got and run.gradients and run.masked,
        "with batch statistics": got and run.gradients and run.batch_statistics,
    }
    verdict.notes |= {note for note, holds in facts.items() if holds}


def _ours(model: ndserve.Model, case: Case, run: Pass) -> Arrays:
    inputs = case.group("input")
    if run.masked:
        inputs |= {f"{name}_mask": mask for name, mask in case.group("mask").items()}
    tokens = [spec["name"] for spec in model.metadata["inputs"] if "vocabulary" in spec]
    wrt = [name for name in run.gradients | run.slopes if name not in tokens]
    options = {"wrt": wrt, "batch_statistics": run.batch_statistics}
    try:
        return model.backward(inputs, run.epsilons(case), **options) if wrt else {}
    except ndserve.InputError as refusal:
        if run.masked and case.description.misfit_mask and "mask" in str(refusal):
            return {}
        raise


def _scale(array: np.ndarray) -> float:
    return float(np.abs(array).max())


def _error(ours: np.ndarray, theirs: np.ndarray, floor: float, release: str) -> str | None:
    # Before M2.1, a vector is a row and a 1D kernel has a last axis of size 1.
    padded = [] if release == LATEST else [(1, *ours.shape), (*ours.shape, 1)]
    if theirs.shape not in (ours.shape, *padded):
        return f"shape {ours.shape}, expected {theirs.shape}"
    error, scale = _scale(ours - theirs.reshape(ours.shape)), max(_scale(theirs), floor)
    agrees = error <= RELATIVE_ERROR * scale
    return None if agrees else f"off by {error:.3g} at a scale of {scale:.3g}"


def _slope_error(case: Case, run: Pass, name: str, ours: np.ndarray, floor: float) -> str | None:
    want = run.slopes[name]
    got, scale = float(np.sum(ours * direction(case, name, ours.shape))), max(_scale(ours), floor)
    agrees = abs(got - want) <= RELATIVE_ERROR * scale < np.inf
    return None if agrees else f"a slope of {got:.5g}, where differences give {want:.5g}"


def table(verdicts: Iterable[Verdict]) -> str:
    counts: collections.Counter[str] = collections.Counter({x.value: 0 for x in Outcome})
    for verdict in verdicts:
        kind = verdict.outcome.value
        counts.update([kind, *(f"{kind}, {note}" for note in verdict.notes)])
    rows = [("gradients", "networks"), ("---", "---"), *sorted(counts.items())]
    return "\n".join(f"| {label} | {count} |" for label, count in rows)
