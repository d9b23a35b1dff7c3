"""The families of detectors: what each brings by default, and which outputs fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ndserve.core.card import FREE, DetectorKind, DetectorSpec, Signature, TensorSpec, YoloSpec
from ndserve.core.errors import ModelError, listed, quoted, unknown
from ndserve.core.settings import DetectorSettings, Settings, Table, YoloSettings

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

_YOLO_V2_THRESHOLD, _YOLO_V2_IOU = 0.5, 0.4
_DETR_OUTPUTS = ("logits", "pred_boxes")
# A YOLO that segments also gives this many masks, from which each box's own is mixed.
_PROTOTYPES = 32
_RGB = {"channels": "rgb", "range": (0, 1)}
_LETTERBOX = {"resize": "letterbox", "padding": 114, "filter": "opencv"}


@dataclass(frozen=True)
class _Family:
    # Its pictures are prepared by these keys of `[image]`.
    image: Mapping[str, Any]
    threshold: float
    # With 0, nothing is suppressed.
    iou: float = 0.0
    max_detections: int | None = None
    # This axis of its first output has the classes, after so many other values.
    axis: int = 2
    others: int = 0


_FAMILIES: dict[DetectorKind, _Family] = {
    "yolov5": _Family(_RGB | _LETTERBOX | {"rounding": "yolov5"}, 0.25, 0.45, 1000, others=5),
    "yolov8": _Family(_RGB | _LETTERBOX, 0.25, 0.7, 300, axis=1, others=4),
    "yolox": _Family(
        _LETTERBOX
        | {"channels": "bgr", "range": (0, 255), "position": "top-left", "rounding": "yolox"},
        threshold=0.3,
        iou=0.45,
        others=5,
    ),
    "boxes": _Family(_RGB | _LETTERBOX, 0.25, others=5),
    "detr": _Family(
        _RGB
        | IMAGENET
        | {"resize": "shorter", "resize_to": 800, "longest_side": 1333, "filter": "pillow"},
        threshold=0.5,
        others=1,
    ),
    "rt-detr": _Family(_RGB | {"resize": "stretch", "filter": "pillow"}, 0.5),
}
# Ultralytics' RT-DETR has its boxes and its scores in one output.
_ULTRALYTICS_RT_DETR = _Family(_RGB | {"resize": "stretch", "filter": "opencv"}, 0.25, 0, 300, 2, 4)


def get_preparation(kind: DetectorKind, signature: Signature) -> Table:
    """Give the keys of `[image]` that a kind brings."""
    return dict(_get_family(kind, len(_list_candidates(signature))).image)


def make_detector_spec(
    settings: Settings, signature: Signature, grid: YoloSpec | None, source: str
) -> DetectorSpec | str:
    """Tell how boxes are decoded, or why they are not.

    `grid` is the network's own YOLOv2 layer, and `source` says where the kind was stated.
    """
    section = settings.detector
    if settings.yolo:
        stated = _read_yolo(settings.yolo, signature)
        if grid and stated.output == grid.output and stated != grid:
            raise ModelError("model.toml, [yolo]: the network's own YOLO layer says otherwise")
        grid = stated
    if grid:
        if section.kind or section.outputs:
            raise ModelError("model.toml, [detector]: a YOLOv2 grid takes no kind and no outputs")
        family = _Family({}, _YOLO_V2_THRESHOLD, _YOLO_V2_IOU)
        return DetectorSpec("yolov2", (grid.output,), *_choose_defaults(section, family), grid)
    if section.kind is None:
        if section != DetectorSettings():
            raise ModelError(
                f"model.toml, [detector]: kind is missing; expected {listed(_FAMILIES)}"
            )
        return (
            "nothing says that this model is a detector, or of which family, so use predict. If it "
            f"is one, add to model.toml:\n[detector]\nkind = <one of {listed(_FAMILIES)}>\n"
            "# A YOLOv2 grid needs a [yolo] section instead."
        )
    if any(len(x.shape) == 4 and x.shape[1] == _PROTOTYPES for x in signature.outputs):
        return "this is a segment model, whose rows hold masks as well as boxes, so use predict"
    outputs = _choose_outputs(section, signature, source)
    family = _get_family(section.kind, len(outputs))
    _check_shapes(section.kind, family, outputs, source)
    names = tuple(spec.name for spec in outputs)
    return DetectorSpec(section.kind, names, *_choose_defaults(section, family))


def count_classes(detector: DetectorSpec, signature: Signature) -> int | None:
    """Give None if the output's shape does not tell."""
    shape = next(spec.shape for spec in signature.outputs if spec.name == detector.outputs[0])
    if detector.kind == "yolov2":
        assert detector.grid
        channels = shape[-1 if detector.grid.channels_last else 1]
        return None if channels == FREE else channels // len(detector.grid.priors) - 5
    family = _get_family(detector.kind, len(detector.outputs))
    size = shape[family.axis] if shape else FREE
    # Six columns hold a box, a score and the number of a class.
    is_finished = detector.kind == "boxes" or (family is _ULTRALYTICS_RT_DETR and size == 6)
    return None if size == FREE or is_finished else size - family.others


def _get_family(kind: DetectorKind, outputs: int) -> _Family:
    return _ULTRALYTICS_RT_DETR if (kind, outputs) == ("rt-detr", 1) else _FAMILIES[kind]


def _choose_defaults(section: DetectorSettings, family: _Family) -> tuple[float, float, int | None]:
    return (
        family.threshold if section.threshold is None else section.threshold,
        family.iou if section.iou is None else section.iou,
        section.max_detections or family.max_detections,
    )


def _list_candidates(signature: Signature) -> list[TensorSpec]:
    """List the outputs that may hold boxes. An ONNX file need not declare an output's rank."""
    specs = {spec.name: spec for spec in signature.outputs}
    if specs.keys() >= set(_DETR_OUTPUTS):
        return [specs[name] for name in _DETR_OUTPUTS]
    return [spec for spec in specs.values() if len(spec.shape) in (0, 3)]


def _choose_outputs(
    section: DetectorSettings, signature: Signature, source: str
) -> list[TensorSpec]:
    specs = {spec.name: spec for spec in signature.outputs}
    if strange := [name for name in section.outputs or () if name not in specs]:
        raise ModelError(f"model.toml, [detector]: {unknown('output', strange[0], specs)}")
    found = [specs[name] for name in section.outputs or ()] or _list_candidates(signature)
    if len(found) in {"detr": (2,), "rt-detr": (1, 2)}.get(str(section.kind), (1,)):
        return found
    wanted = "its logits and then its boxes" if "detr" in str(section.kind) else "one output"
    shapes = " and ".join(f"{quoted(name)} {list(x.shape)}" for name, x in specs.items())
    raise ModelError(
        f"{source}: a detector of kind {quoted(section.kind)} has {wanted}, of rank 3, and this "
        f"model has {shapes[:400]}. If the kind is right, set [detector] outputs to their names"
    )


def _check_shapes(
    kind: DetectorKind, family: _Family, outputs: Sequence[TensorSpec], source: str
) -> None:
    columns = {"boxes": "6", "detr": "classes + 1"}.get(kind) or f"{family.others} + classes"
    sizes = [columns.removeprefix("0 + "), "boxes"][:: 1 if family.axis == 1 else -1]
    expected = [f"[N, {', '.join(sizes)}]", "[N, boxes, 4]"]
    for number, spec in enumerate(outputs):
        exact = 4 if number else 6 if kind == "boxes" else None
        size = spec.shape[family.axis] if len(spec.shape) == 3 else 0
        if spec.shape and size != FREE and (size != exact if exact else size <= family.others):
            raise ModelError(
                f"{source}: output {quoted(spec.name)} has shape {list(spec.shape)}, but a "
                f"detector of kind {quoted(kind)} gives {expected[number]}"
            )


def _read_yolo(settings: YoloSettings, signature: Signature) -> YoloSpec:
    outputs = {spec.name: spec for spec in signature.outputs}
    name = settings.output or next(iter(outputs))
    if name not in outputs:
        raise ModelError(f"model.toml, [yolo]: {unknown('output', name, outputs)}")
    yolo = YoloSpec(name, settings.priors, settings.layout == "nhwc", settings.activated)
    shape, boxes = outputs[name].shape, len(yolo.priors)
    channels = shape[-1 if yolo.channels_last else 1] if len(shape) == 4 else 0
    if channels != FREE and (channels % boxes or channels < 6 * boxes):
        raise ModelError(
            f"model.toml, [yolo]: output {quoted(name)} has shape {list(shape)}; expected rank 4 "
            f"with {boxes} * (5 + classes) channels"
        )
    return yolo
