"""Asks DL4J for a recorded case's gradients twice: by its backward pass, and by differences."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ..case import Case
from ..jvm import JavaObject, Jvm, Rejected
from ..network import Arrays
from ..scaling import Scaling
from . import record
from .record import Gradient, Pass, direction
from .trainable import Trainable

_STEP = 1e-6
_MESSAGE_LENGTH = 200
_WITHOUT_EPSILONS = {
    "ActivationRReLU": "RReLU is another function in training, and a random one",
    "OCNNOutputLayer": "OCNNOutputLayer gives the gradient of its own loss only",
    "Yolo2OutputLayer": "Yolo2OutputLayer gives the gradient of its own loss only",
}
# In their place DL4J's backward pass gives the updates of running averages.
_AVERAGES = ("/mean", "/var", "/log10stdev", "/cL")


def record_gradients(jvm: Jvm, case: Case) -> None:
    kinds = {False: "output", True: "masked_output"}
    runs = [masked for masked, kind in kinds.items() if case.group(kind)]
    record.save(case, [_Recording(jvm, case, masked).run() for masked in runs])


class _Recording:
    def __init__(self, jvm: Jvm, case: Case, masked: bool) -> None:
        self.jvm, self.case, self.classes = jvm, case, case.description.classes
        self.train = "ActivationRReLU" not in self.classes
        self.result = Pass(masked, self.train and "BatchNormalization" in self.classes)

    def run(self) -> Pass:
        self._stage("gradients", self._gradients, "FLOAT")
        self._stage("slopes", self._slopes, "DOUBLE")
        return self.result

    def _stage(self, name: str, work: Callable[[], None], precision: str) -> None:
        try:
            with self.jvm.scope():
                self._load(precision)
                with _default_type(self.jvm, precision):
                    work()
        except Rejected as rejection:
            self.result.rejected[name] = " ".join(str(rejection).split())[:_MESSAGE_LENGTH]

    def _load(self, precision: str) -> None:
        """A normalizer lies outside DL4J's network, so its factors are chained on here."""
        masks = self.case.group("mask") if self.result.masked else {}
        self.network = Trainable(self.jvm, self.case, masks, precision, train=self.train)
        scaling = Scaling(self.jvm, self.case.model)
        inputs, epsilons = self.case.group("input"), self.result.epsilons(self.case)
        self.inputs = {k: self.network.array(x) for k, x in scaling.transform(inputs).items()}
        self.factors = _factors(scaling.transform, inputs)
        self.epsilons = {k: epsilons[k] * f for k, f in _factors(scaling.revert, epsilons).items()}

    def _gradients(self) -> None:
        for name, reason in _WITHOUT_EPSILONS.items():
            if name in self.classes:
                raise Rejected(reason)
        # A batch normalization with fixed gamma and beta gives gradients for them all the same.
        known = self.inputs | self.network.parameters()
        found = self.network.gradients(self.inputs, self.epsilons)
        if any(found.get(name, x).shape != x.shape for name, x in self.factors.items()):
            raise Rejected("the gradient of an input has another shape than the input")
        self.result.gradients = {
            name: Gradient.of(array * self.factors.get(name, 1))
            for name, array in found.items()
            if name in known and not name.endswith(_AVERAGES)
        }

    def _slopes(self) -> None:
        epsilons = {name: self.network.array(epsilon) for name, epsilon in self.epsilons.items()}

        def total(array: JavaObject, moved: JavaObject) -> float:
            array.assign(moved)
            outputs = self.network.outputs(self.inputs)
            return sum(float(outputs[name].mul(e).sumNumber()) for name, e in epsilons.items())

        slopes = {}
        for name, array in (self.inputs | self.network.parameters()).items():
            if not name.endswith(_AVERAGES):
                way = direction(self.case, name, tuple(array.shape())) * self.factors.get(name, 1)
                step, start = self.network.array(way * _STEP), array.dup()
                rise = total(array, start.add(step)) - total(array, start.sub(step))
                array.assign(start)
                slopes[name] = float(f"{rise / (2 * _STEP):.6g}") if np.isfinite(rise) else None
        self.result.slopes = slopes


@contextlib.contextmanager
def _default_type(jvm: Jvm, name: str) -> Iterator[None]:
    """Some layers make arrays of the default type, whatever the network's is."""
    jvm.call("Nd4j", "setDefaultDataTypes", name, name)
    try:
        yield
    finally:
        jvm.call("Nd4j", "setDefaultDataTypes", "FLOAT", "FLOAT")


def _factors(affine: Callable[[Arrays], Arrays], like: Arrays) -> Arrays:
    reach = 1024
    low, high = (affine({k: np.full_like(x, at) for k, x in like.items()}) for at in (0, reach))
    return {name: (high[name] - low[name]) / reach for name in like}
