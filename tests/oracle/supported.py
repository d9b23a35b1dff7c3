"""The tables of DL4J's classes, from ndserve's registry and the committed recordings."""

from __future__ import annotations

import collections
import functools

from ndserve.formats.dl4j.normalizers import READERS
from ndserve.layers.tracing.component import BY_DL4J_CLASS

from . import fixtures
from .jvm import RELEASES

_NORMALIZERS = {
    "STANDARDIZE": ("NormalizerStandardize", "(x - mean) / std, for each feature"),
    "MIN_MAX": ("NormalizerMinMaxScaler", "Maps each feature's range to the target range"),
    "MULTI_STANDARDIZE": ("MultiNormalizerStandardize", "Standardizes each of several inputs"),
    "MULTI_MIN_MAX": ("MultiNormalizerMinMaxScaler", "Maps the ranges of each of several inputs"),
    "MULTI_HYBRID": ("MultiNormalizerHybrid", "Standardizes, maps or leaves each input"),
    "IMAGE_MIN_MAX": ("ImagePreProcessingScaler", "Maps pixel values to the target range"),
    "IMAGE_VGG16": ("VGG16ImagePreProcessor", "Subtracts VGG16's mean from each channel"),
}


def list_classes(kind: type) -> list[tuple[str, type, str]]:
    """Give each DL4J class that is read as a `kind`, with our class for it and the evidence."""
    seen = _find_releases()
    return [
        (name, cls, ", ".join([*seen[name], "NumPy"]))
        for name, cls in sorted(BY_DL4J_CLASS.items())
        if cls.builtin and issubclass(cls, kind)
    ]


def list_normalizers() -> list[tuple[str, str, str]]:
    """Give each of DL4J's normalizers, with what it computes and the evidence."""
    seen = _find_releases()
    described = (_NORMALIZERS[kind] for kind in READERS)
    return [(name, text, ", ".join([*seen[name], "test file"])) for name, text in described]


@functools.cache
def _find_releases() -> dict[str, list[str]]:
    seen = collections.defaultdict(list)
    for release in RELEASES:
        for name in fixtures.agreeing_classes(release):
            seen[name].append(release.removeprefix("1.0.0-"))
    return seen
