"""Every normalizer that DL4J can write into a zip."""

from __future__ import annotations

from ..recipe import new
from .draft import Draft
from .spec import Normalizer, Spec

SINGLE = ("NormalizerStandardize", "NormalizerMinMaxScaler", "ImagePreProcessingScaler")
MULTI = ("MultiNormalizerStandardize", "MultiNormalizerMinMaxScaler", "MultiNormalizerHybrid")


def normalize(d: Draft, spec: Spec, name: str, output_count: int) -> None:
    """Give the spec a normalizer, and raw inputs that need one."""
    target = d.pick([(), (d.real(-2, -0.5), d.real(0.5, 2))])
    if name == "ImagePreProcessingScaler":
        bits = [d.pick([8, 10])] if target else []
        spec.normalizer = Normalizer(new(name, *target, *bits))
        spec.inputs = {key: abs(data * 80).round() % 256 for key, data in spec.inputs.items()}
        return
    if name == "MultiNormalizerHybrid":
        spec.normalizer = _hybrid(d, len(spec.inputs), output_count)
    else:
        fit_labels = d.chance(0.6)
        recipe = new(name, *(target if "MinMax" in name else ()))
        spec.normalizer = Normalizer(recipe.then("fitLabel", fit_labels))
    spec.inputs = {key: data * 3 + 5 for key, data in spec.inputs.items()}


def _hybrid(d: Draft, input_count: int, output_count: int) -> Normalizer:
    recipe = new("MultiNormalizerHybrid")
    for side, count in (("Input", input_count), ("Output", output_count)):
        if d.chance(0.6):
            recipe = recipe.then(d.pick([f"standardizeAll{side}s", f"minMaxScaleAll{side}s"]))
        for index in range(count):
            if d.chance(0.3):
                recipe = recipe.then(f"standardize{side}", index)
            elif d.chance(0.5):
                recipe = recipe.then(f"minMaxScale{side}", index, -1.5, 0.5)
    return Normalizer(recipe)
