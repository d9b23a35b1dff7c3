"""Builds a spec in DL4J, saves it, reloads it, and records what it computes."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import faults, parameters, scaling
from .case import YOLO_IOU, YOLO_THRESHOLD, Case, Description, thinned
from .jvm import OLDEST, Jvm, Missing, Rejected
from .network import Arrays, Network, reload, saved_configuration
from .specs import Spec, candidates
from .tolerance import difference

_MESSAGE_LENGTH = 500
_IMPORT_CHANNELS_FIRST = ("1.0.0-beta6", OLDEST)
_COMPUTING_CLASS = re.compile(
    r'"org\.[\w.]*\.(?:layers|graph|ocnn|preprocessors?|activations)\.(?:\w+\.)*(\w+)"'
)
_LEGACY_PREPROCESSOR = re.compile(r'"((?:cnn|rnn|feedForward)To\w+)"')


def record_seed(jvm: Jvm, seed: int, root: Path) -> Case:
    for spec in candidates(seed):
        if _is_expressible(jvm, spec):
            return record(jvm, spec, seed, root / f"{seed:05d}-{spec.family}")
    raise AssertionError("candidates never end")


def _is_expressible(jvm: Jvm, spec: Spec) -> bool:
    """Whether the release has every class and option that the spec uses."""
    if jvm.release == OLDEST and "ShiftVertex" in spec.network.classes():
        return False  # It can be saved, but not read back.
    try:
        with jvm.scope(), contextlib.suppress(Rejected):
            jvm.make(spec.network)
    except Missing:
        return False
    return True


def record(jvm: Jvm, spec: Spec, seed: int, folder: Path) -> Case:
    if spec.imported and jvm.release in _IMPORT_CHANNELS_FIRST:
        inputs = {name: np.moveaxis(x, -1, 1) for name, x in spec.inputs.items()}
        spec = replace(spec, inputs=inputs, channels_last=False)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    description = Description(
        jvm.release, seed, spec.family, spec.weights, channels_last=spec.channels_last
    )
    case = Case(folder.resolve(), description)
    _Recording(jvm, spec, case).run()
    case.save()
    return case


class _Recording:
    """Each stage reloads the zip, so that no mask or state lingers from the one before."""

    def __init__(self, jvm: Jvm, spec: Spec, case: Case) -> None:
        self.jvm, self.spec, self.case = jvm, spec, case
        self.description = case.description
        self.rng = np.random.default_rng([case.description.seed, 1])

    def run(self) -> None:
        self.description.classes = sorted(self.spec.network.classes())
        self.case.add("input", self.spec.inputs)
        self.case.add("mask", self.spec.masks)
        if not (self._stage("build", self._build) and self._stage("reload", self._describe)):
            return
        if self.spec.normalizer and not self._stage("normalizer", self._store_normalizer):
            return
        if self.spec.masks and self._stage("masked", lambda: self._outputs("masked_")):
            self._stage("masked_activations", lambda: self._activations("masked_"))
            self._stage("mask_sizes", self._mask_sizes)
        if not self._stage("output", self._outputs):
            return
        self._stage("activations", self._activations)
        if self.spec.time_axes:
            self._stage("steps", self._steps)
        if "Yolo2OutputLayer" in self.description.classes:
            self._stage("boxes", self._boxes)

    def _stage(self, name: str, work: Callable[[], None]) -> bool:
        try:
            with self.jvm.scope():
                work()
        except Rejected as rejection:
            self._note(name, rejection)
        return name not in self.description.rejected

    def _note(self, stage: str, rejection: Rejected) -> None:
        self.description.rejected[stage] = " ".join(str(rejection).split())[:_MESSAGE_LENGTH]

    def _reload(self, *, workspaces: bool = False) -> Network:
        return reload(self.jvm, self.case.model, self.spec.weights, workspaces=workspaces)

    def _scaling(self) -> scaling.Scaling:
        return scaling.Scaling(self.jvm, self.case.model)

    def _build(self) -> None:
        java = self.jvm.make(self.spec.network)
        parameters.fill(java, self.rng)
        if self.spec.large:
            parameters.calibrate(java, self.spec.inputs, self.rng)
        self.jvm.call("ModelSerializer", "writeModel", java, self.case.model, False)

        # The file knows best: DL4J adds preprocessors, wrappers and activations of its own.
        saved = saved_configuration(self.case.model)
        classes = set(_COMPUTING_CLASS.findall(saved))
        if self.jvm.release == OLDEST:
            added = _LEGACY_PREPROCESSOR.findall(saved)
            classes = {f"{name[0].upper()}{name[1:]}PreProcessor" for name in added}
            classes |= self.spec.network.classes()
        if self.spec.normalizer:
            classes |= self.spec.normalizer.recipe.classes()
        self.description.classes = sorted(classes)

    def _describe(self) -> None:
        network = self._reload()
        self.description.inputs = network.inputs
        self.description.outputs = network.outputs
        self.description.layers = network.layers

    def _store_normalizer(self) -> None:
        assert self.spec.normalizer is not None
        examples = self.spec.inputs, self._reload().output(self.spec.inputs, {})
        seed = self.description.seed
        scaling.fit_and_store(self.jvm, self.spec.normalizer, self.case.model, examples, seed)

    def _outputs(self, prefix: str = "") -> None:
        # Without workspaces, Xception's activation layers overwrite its skip connections.
        network, scale = self._reload(workspaces=self.spec.large), self._scaling()
        inputs, masks = scale.transform(self.spec.inputs), self.spec.masks if prefix else {}
        outputs = network.output(inputs, masks)
        _require_same(network.output(inputs, masks), outputs, "two calls of output() disagree")
        reverted = scale.revert(outputs)
        if not self.spec.large:
            saved = saved_configuration(self.case.model)
            faults.require_sound_vertices(network, saved, inputs)
            faults.require_reversible_masks(saved, masks)
            self._confirm_with_workspaces(inputs, masks, outputs)
        self.case.add(f"{prefix}output", reverted)

    def _confirm_with_workspaces(self, inputs: Arrays, masks: Arrays, outputs: Arrays) -> None:
        """An answer that depends on how memory is managed is no reference."""
        try:
            again = self._reload(workspaces=True).output(inputs, masks)
        except Rejected as rejection:
            self._note("workspaces", rejection)
        else:
            _require_same(again, outputs, "output() depends on the workspace mode")

    def _activations(self, prefix: str = "") -> None:
        network = self._reload()
        inputs = self._scaling().transform(self.spec.inputs)
        masks = self.spec.masks if prefix else {}
        if self.spec.large:
            found = dict(network.layer_by_layer(inputs))
        elif network.is_legacy:
            found = _not_overwritten(network.feed_forward(inputs, masks))
        else:
            found = {layer: network.activation(layer, inputs, masks) for layer in network.layers}
        kept = {name: thinned(x) for name, x in found.items() if name not in network.outputs}
        self.case.add(f"{prefix}activation", kept)

    def _mask_sizes(self) -> None:
        self.description.misfit_mask = faults.layer_with_a_misfit_mask(
            self._reload(), saved_configuration(self.case.model), self.spec.inputs, self.spec.masks
        )

    def _steps(self) -> None:
        network, scale, axes = self._reload(), self._scaling(), self.spec.time_axes
        inputs, first = scale.transform(self.spec.inputs), network.inputs[0]
        steps = [
            network.step({name: x.take([t], axes[name]) for name, x in inputs.items()})
            for t in range(inputs[first].shape[axes[first]])
        ]
        if any(array.ndim != 3 for array in steps[0].values()):
            raise Rejected("rnnTimeStep returned no time axis")
        joined = {n: np.concatenate([step[n] for step in steps], axes[n]) for n in network.outputs}
        joined = scale.revert(joined)
        # rnnTimeStep skips a MaskZeroLayer. Otherwise it has to agree with the whole sequence.
        if "MaskZeroLayer" not in self.description.classes:
            _require_same(joined, self.case.group("output"), "rnnTimeStep and output() disagree")
        self.case.add("step_output", joined)
        self.description.time_axes = axes

    def _boxes(self) -> None:
        """One image at a time, since DL4J lets boxes of different images suppress each other."""
        (output,) = self.case.group("output").values()
        if self.spec.channels_last:
            output = output.transpose(0, 3, 1, 2)
        priors = self._reload().last_layer().conf().getLayer().getBoundingBoxes()
        rows = []
        for image, grid in enumerate(output):
            arguments = (priors, grid[None], YOLO_THRESHOLD, 0.0)
            unsuppressed = self.jvm.call("YoloUtils", "getPredictedObjects", *arguments)
            # M2.1 gives some boxes empty class scores, and so a class that upsets suppression.
            for box, top in zip(unsuppressed, _top_classes(grid, priors.rows()), strict=True):
                box.setPredictedClass(top)
            for box in self.jvm.call("YoloUtils", "nms", unsuppressed, YOLO_IOU):
                corners = (*box.getTopLeftXY(), *box.getBottomRightXY())
                rows.append((image, box.getPredictedClass(), box.getConfidence(), *corners))
        self.case.arrays["boxes"] = np.array(rows, np.float32).reshape(-1, 7)


def _not_overwritten(activations: Arrays) -> Arrays:
    """In a single pass, a layer that works in place leaves its own result in the one before."""
    last = {(array.shape, array.tobytes()): name for name, array in activations.items()}
    return {name: array for name, array in activations.items() if name in last.values()}


def _top_classes(grid: np.ndarray, prior_count: int) -> list[int]:
    """Of the boxes that pass the threshold, in DL4J's order: by column, row and prior."""
    boxes = grid.reshape(prior_count, -1, *grid.shape[1:]).transpose(3, 2, 0, 1)
    return boxes[boxes[..., 4] >= YOLO_THRESHOLD][:, 5:].argmax(axis=1).tolist()


def _require_same(got: Arrays, want: Arrays, complaint: str) -> None:
    for name in want:
        if problem := difference(got[name], want[name]):
            raise Rejected(f"{complaint} on {name}: {problem}")
