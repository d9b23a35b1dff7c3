"""How far ndserve's classes and boxes are from a library's."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import ndserve
from tests.libraries.photos import SIZES, photo_file

SCORE_LIMIT, PIXEL_LIMIT = 0.005, 1


@dataclass
class Differences:
    """These are the largest differences so far, and all that broke a limit."""

    compared: int = 0
    score: float = 0
    pixels: float = 0
    faults: list[str] = field(default_factory=list)

    def note(self, where, want, label, score, pixels=0):
        gap = abs(score - want["score"])
        self.compared += 1
        self.score, self.pixels = max(self.score, gap), max(self.pixels, pixels)
        if not (gap <= SCORE_LIMIT and pixels <= PIXEL_LIMIT and want.get("label", label) == label):
            self.faults.append(f"{where}: {want} got {label!r}, {score:.4f}, {pixels:.2f} px off")


def compare(model_for, task, answers):
    """`model_for` gives the model to ask about a photo, as a stand-in knows only one."""
    differences = Differences()
    check = _check_classes if task == "classify" else _check_boxes
    for answer in answers:
        check(model_for(answer["photo"]), differences, **answer)
    if not any(answer["found"] for answer in answers if answer["threshold"] is None):
        differences.faults.append("the library found nothing at its default threshold")
    return differences


def check_refusal(model, task):
    assert "detect" not in model.metadata["tasks"]
    with pytest.raises(ndserve.InputError, match=task):
        model.detect(photo_file("tiny").read_bytes())


def _check_classes(model, differences, photo, threshold, found):
    [got] = model.classify(photo_file(photo).read_bytes(), top=len(found))
    if got[0].class_index != found[0]["class"]:
        differences.faults.append(f"{photo}: the best is {got[0]}, not {found[0]}")
    by_class = {x.class_index: x for x in got}
    for want, same_rank in zip(found, got, strict=True):
        if match := by_class.get(want["class"]):
            differences.note(photo, want, match.label, match.score)
        else:
            # Classes that nearly tie can change places across the end of the list.
            differences.note(photo, want, want.get("label"), same_rank.score)


def _check_boxes(model, differences, photo, threshold, found):
    [got] = model.detect(photo_file(photo).read_bytes(), threshold=threshold)
    where = f"{photo} above {threshold or 'the default'}"
    if [x.confidence for x in got] != sorted((x.confidence for x in got), reverse=True):
        differences.faults.append(f"{where}: the best box is not first")
    classes = sorted(x.class_index for x in got), sorted(x["class"] for x in found)
    if classes[0] != classes[1]:
        differences.faults.append(f"{where}: the classes are {classes[0]}, not {classes[1]}")
        return
    left = list(got)
    for want in found:
        # ndserve always clips its boxes, and some libraries do not.
        box = np.clip(want["box"], 0, SIZES[photo] * 2)
        # Boxes that nearly tie can change places, so each is paired with the most similar.
        gaps = {
            index: (abs(box - x.box).max(), abs(x.confidence - want["score"]))
            for index, x in enumerate(left)
            if x.class_index == want["class"]
        }
        index = min(gaps, key=lambda i: max(np.divide(gaps[i], (PIXEL_LIMIT, SCORE_LIMIT))))
        match = left.pop(index)
        differences.note(where, want, match.label, match.confidence, gaps[index][0])
