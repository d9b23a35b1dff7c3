"""Scenes with known shapes in them, and the scores of a detector's boxes."""

import importlib.util
import io

import numpy as np

from tests.support.paths import MODELS


def iou(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared_area = np.prod(np.maximum(sides, 0))
    return shared_area / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - shared_area)


def average_precision(found, truths):
    """`found` is (confidence, scene, box), and `truths` holds each scene's boxes."""
    total, hits = sum(map(len, truths)), []
    for _, scene, box in sorted(found, reverse=True):
        match = max(truths[scene], key=lambda true: iou(true, box), default=None)
        hits.append(match is not None and iou(match, box) >= 0.5)
        if hits[-1]:
            truths[scene].remove(match)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / total


def drawn_scenes(seed, count):
    """Each is a JPEG, and the class and box of each shape in it."""
    spec = importlib.util.spec_from_file_location("draw", MODELS / "shapes/recipe/draw.py")
    spec.loader.exec_module(draw := importlib.util.module_from_spec(spec))
    random = np.random.default_rng(seed)
    for _ in range(count):
        picture, drawn = draw.draw_scene(random, *random.integers(160, 240, 2).tolist())
        picture.save(file := io.BytesIO(), "JPEG")
        yield file.getvalue(), drawn


def mean_average_precision(model, scenes):
    found, truths = [[], [], []], [[], [], []]
    for scene, (picture, drawn) in enumerate(scenes):
        for box in model.detect(picture)[0]:
            found[box.class_index].append((box.confidence, scene, box.box))
        for kind in range(3):
            truths[kind].append([box for label, box in drawn if label == kind])
    return np.mean([average_precision(*pair) for pair in zip(found, truths, strict=True)])
