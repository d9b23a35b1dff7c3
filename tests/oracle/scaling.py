"""Fits a DL4J normalizer, stores it in the zip, and applies it as an owner's program would."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from .jvm import Jvm
from .network import Arrays
from .recipe import new
from .specs import Normalizer

_EXAMPLES = 12


def fit_and_store(
    jvm: Jvm, normalizer: Normalizer, model: Path, examples: tuple[Arrays, Arrays], seed: int
) -> None:
    """Fit on random data shaped like the example inputs and outputs."""
    rng = np.random.default_rng(seed)
    features, labels = ([_like(a, rng) for a in side.values()] for side in examples)
    java = jvm.make(normalizer.recipe)
    if normalizer.is_multi:
        java.fit(new("MultiDataSet", features, labels))
    else:
        java.fit(new("DataSet", features[0], labels[0]))
    jvm.call("ModelSerializer", "addNormalizerToModel", model, java)


def _like(example: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Data whose mean and spread differ from channel to channel."""
    per_channel = (1, example.shape[1]) + (1,) * (example.ndim - 2)
    mean, spread = rng.uniform(3, 7, per_channel), rng.uniform(2, 4, per_channel)
    return rng.normal(mean, spread, (_EXAMPLES, *example.shape[1:]))


class Scaling:
    """The normalizer read back from the zip. Without one, arrays pass unchanged."""

    def __init__(self, jvm: Jvm, model: Path) -> None:
        self._jvm, self._java = jvm, None
        with zipfile.ZipFile(model) as archive:
            if "normalizer.bin" in archive.namelist():
                self._java = jvm.call("ModelSerializer", "restoreNormalizerFromFile", model)
        self._kind = self._java.getClass().getSimpleName() if self._java else ""
        self._is_multi = self._kind.startswith("Multi")

    def transform(self, inputs: Arrays) -> Arrays:
        if self._java is None:
            return inputs
        arrays = [self._jvm.to_java(array) for array in inputs.values()]
        self._java.transform(new("MultiDataSet", arrays, []) if self._is_multi else arrays[0])
        return dict(zip(inputs, map(self._jvm.to_numpy, arrays), strict=True))

    def revert(self, outputs: Arrays) -> Arrays:
        if self._java is None or not (self._kind.endswith("Hybrid") or self._java.isFitLabel()):
            return outputs
        arrays = [self._jvm.to_java(array) for array in outputs.values()]
        self._java.revertLabels(arrays if self._is_multi else arrays[0])
        return dict(zip(outputs, map(self._jvm.to_numpy, arrays), strict=True))
