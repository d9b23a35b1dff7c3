"""Runs recorded cases through ndserve and says where it parts from DL4J."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

import ndserve
from ndserve.core.settings import merge_tables
from ndserve.loading.models import open_model, start

from .case import YOLO_IOU, YOLO_THRESHOLD, Case, thinned
from .jvm import RELEASES
from .tolerance import difference

Arrays = dict[str, np.ndarray]

# The settings that ndserve may ask for, where a file does not show which release saved it.
_RELEASE_SETTINGS = ("conv1d_layout", "dl4j_release")


class Outcome(enum.Enum):
    AGREED = "agreed"
    DIFFERED = "differed"
    REFUSED = "refused by us"
    REJECTED = "rejected by DL4J"


@dataclass
class Verdict:
    name: str
    release: str
    outcome: Outcome = Outcome.AGREED
    problems: list[str] = field(default_factory=list)
    needed_release: bool = False
    refused_misfit_mask: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in (Outcome.DIFFERED, Outcome.REFUSED)

    def __str__(self) -> str:
        return "\n    ".join([f"{self.release}/{self.name}: {self.outcome.value}", *self.problems])


def judge(case: Case) -> Verdict:
    verdict = Verdict(case.folder.name, case.description.release)
    if not case.runs:
        verdict.outcome = Outcome.REJECTED
        return verdict
    stage = "load"
    try:
        model, verdict.needed_release = load_model(case)
        for stage, check in _CHECKS.items():
            # Only the first: every layer after a wrong one is wrong too.
            if problem := _first_problem(check(model, case), stage, case, verdict):
                verdict.problems.append(f"{stage}: {problem}")
                verdict.outcome = Outcome.DIFFERED
    except Exception as error:  # A crash of ours must fail this case only.
        verdict.problems.append(f"{stage}: {type(error).__name__}: {error}")
        verdict.outcome = Outcome.REFUSED
    return verdict


def _first_problem(problems: Iterator[str], stage: str, case: Case, verdict: Verdict) -> str | None:
    try:
        return next(problems, None)
    except ndserve.InputError as refusal:
        if stage != "masked" or not case.description.misfit_mask or "mask" not in str(refusal):
            raise
    verdict.refused_misfit_mask = True
    return None


def table(verdicts: Iterable[Verdict]) -> str:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for verdict in verdicts:
        counts[verdict.release, verdict.outcome.value] += 1
        counts[verdict.release, "needed the release named"] += verdict.needed_release
        counts[verdict.release, "misfit mask refused"] += verdict.refused_misfit_mask
    columns = [outcome.value for outcome in Outcome]
    columns += ["needed the release named", "misfit mask refused"]
    rows = [["release", *columns], ["---"] * (1 + len(columns))]
    for release in RELEASES:
        if any(counts[release, column] for column in columns):
            rows.append([release, *(str(counts[release, column]) for column in columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def load_model(case: Case) -> tuple[ndserve.Model, bool]:
    """The model, and whether its release had to be named."""
    try:
        return _load_as_recorded(case, {}), False
    except ndserve.ModelError as refusal:
        asked = [key for key in _RELEASE_SETTINGS if key in str(refusal)]
        if not asked:
            raise
    return _load_as_recorded(case, {asked[0]: case.description.release}), True


def _load_as_recorded(case: Case, settings: dict[str, str]) -> ndserve.Model:
    """A recording has revertLabels on every output. On a softmax, ndserve has to be asked."""
    _, _, blueprint = open_model(case.model, settings)
    outputs = {
        name: {"min": x.shift, "max": np.add(x.shift, x.spread), "range": (x.low, x.high)}
        for name, x in blueprint.normalizer.outputs.items()
        if blueprint.card.activations.get(name) == "none" and name not in blueprint.scalings.outputs
    }
    if outputs:
        outputs = {name: merge_tables(section) for name, section in outputs.items()}
        _, _, blueprint = open_model(case.model, settings | {"outputs": outputs})
    return ndserve.Model(start(blueprint, "model", "1", "auto"))


def _differences(got: Arrays, want: Arrays) -> Iterator[str]:
    for name, array in want.items():
        if problem := difference(np.asarray(got[name]), array):
            yield f"{name}: {problem}"


def _forward(model: ndserve.Model, case: Case, inputs: Arrays, prefix: str) -> Iterator[str]:
    outputs = case.group(f"{prefix}output")
    if not outputs:
        return
    recorded = case.group(f"{prefix}activation") | outputs
    order = dict.fromkeys([*case.description.layers, *outputs])
    want = {name: recorded[name] for name in order if name in recorded}
    got = model.predict(inputs, outputs=list(want))
    yield from _differences({k: x if k in outputs else thinned(x) for k, x in got.items()}, want)
    # Asked for no inner layers, the runtime may fuse them, and so runs other code.
    yield from _differences(model.predict(inputs), outputs)


def _plain(model: ndserve.Model, case: Case) -> Iterator[str]:
    return _forward(model, case, case.group("input"), "")


def _masked(model: ndserve.Model, case: Case) -> Iterator[str]:
    masks = {f"{name}_mask": mask for name, mask in case.group("mask").items()}
    return _forward(model, case, case.group("input") | masks, "masked_")


def _steps(model: ndserve.Model, case: Case) -> Iterator[str]:
    want, inputs, axes = case.group("step_output"), case.group("input"), case.description.time_axes
    if not want:
        return
    first = case.description.inputs[0]
    results, state = [], {}
    for t in range(inputs[first].shape[axes[first]]):
        step = {name: x.take([t], axes[name]) for name, x in inputs.items()}
        results.append(model.predict(step, state=state))
        state = results[-1].state
    got = {name: np.concatenate([r[name] for r in results], axes[name]) for name in want}
    yield from _differences(got, want)


def _boxes(model: ndserve.Model, case: Case) -> Iterator[str]:
    if "boxes" not in case.arrays:
        return
    (x,), (grid,) = case.group("input").values(), case.group("output").values()
    axes = [2, 1, 2, 1] if case.description.channels_last else [3, 2, 3, 2]
    pixels, cells = np.take(x.shape, axes), np.take(grid.shape, axes)
    recorded = case.arrays["boxes"]
    for image, found in enumerate(model.detect(x, threshold=YOLO_THRESHOLD, iou=YOLO_IOU)):
        want = recorded[recorded[:, 0] == image, 1:]
        want[:, 2:] = np.clip(want[:, 2:] * pixels / cells, 0, pixels)
        got = np.array([(d.class_index, d.confidence, *d.box) for d in found]).reshape(-1, 6)
        if len(got) != len(want):
            yield f"image {image}: {len(got)} boxes, expected {len(want)}"
        elif len(want):
            yield from (f"image {image}: {problem}" for problem in _box_differences(got, want))


def _box_differences(got: np.ndarray, want: np.ndarray) -> Iterator[str]:
    """Boxes are paired by nearness, since rounding may reorder those of like confidence."""
    distances = np.abs(want[:, None] - got[None]).max(axis=2)
    order = []
    for row in distances:
        order.append(row.argmin())
        distances[:, order[-1]] = np.inf
    columns = {"class": 0, "confidence": 1, "corners": slice(2, None)}
    yield from _differences(
        {name: got[order][:, column] for name, column in columns.items()},
        {name: want[:, column] for name, column in columns.items()},
    )


_CHECKS = {"plain": _plain, "masked": _masked, "steps": _steps, "boxes": _boxes}
