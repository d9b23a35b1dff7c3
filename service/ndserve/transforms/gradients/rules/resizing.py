"""Resize, which is linear: running it on known values shows what it does."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from ndserve.transforms.builder import Value
from ndserve.transforms.gradients.rules.movement import undo_move
from ndserve.transforms.gradients.rules.registry import make_refusal, rule


@rule("Resize")
def resize(
    g: Value,
    y: Value,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if coordinate_transformation_mode == "tf_crop_and_resize":
        raise make_refusal("coordinate_transformation_mode", coordinate_transformation_mode)
    how: dict[str, Any] = {
        "antialias": antialias,
        "coordinate_transformation_mode": coordinate_transformation_mode,
        "cubic_coeff_a": cubic_coeff_a,
        "exclude_outside": exclude_outside,
        "mode": mode,
        "nearest_mode": nearest_mode,
    }
    if mode == "nearest":
        how |= {"axes": axes or None, "keep_aspect_ratio_policy": keep_aspect_ratio_policy}
        return undo_move(g, x, lambda numbers: numbers.apply("Resize", None, scales, sizes, **how))
    if keep_aspect_ratio_policy != "stretch":
        raise make_refusal("keep_aspect_ratio_policy", keep_aspect_ratio_policy)

    for index, axis in enumerate(axis % x.rank for axis in axes or range(x.rank)):
        factors = None if sizes else scales
        if factors and factors.constant is not None:
            unchanged = factors.constant[index] == 1
        else:
            # onnxruntime does not interpolate between the rows of a batch.
            unchanged = (axis == 0 and x.rank > 2) or (
                not factors and x.shape[axis] == y.shape[axis]
            )
        if unchanged:
            continue
        positions = x.tape.arange(x.size(axis))
        identity = positions.unsqueeze(1, 2, 3).test("Equal", positions).cast(TensorProto.FLOAT)
        if factors:
            factor = factors.slice(0, index, index + 1)
            # onnxruntime ignores the scales if no size changes, so a spare axis grows if x does.
            same = x.shape_value().test("Equal", y.shape_value()).cast(factor.dtype)
            spare = 2 - same.apply("ReduceMin")
            target: list[Value | None] = [factor.full(1, 2).apply("Concat", spare, factor, axis=0)]
        else:
            target = [None, x.tape.integers([x.size(axis), 1, 1, y.size(axis)])]
        weights = identity.apply("Resize", None, *target, **how).slice(2, 0, 1).reshape(0, -1)
        g = (g.swap(axis, -1, x.rank) @ weights.cast(g.dtype).transpose(1, 0)).swap(
            axis, -1, x.rank
        )
    return g
