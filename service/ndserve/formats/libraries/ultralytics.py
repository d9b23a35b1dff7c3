"""Reads the metadata that Ultralytics, and the older YOLOv5, put inside an ONNX file."""

import ast
from collections.abc import Mapping
from typing import Any

from ndserve.core.card import DetectorKind, Signature, Sourced
from ndserve.core.errors import ModelError, quoted
from ndserve.core.settings import Side, Sides
from ndserve.formats.detector_spec import get_preparation
from ndserve.formats.image_spec import find_picture_inputs
from ndserve.formats.libraries.side_files import SideFile, find_logits
from ndserve.formats.library_settings import LibrarySettings

# The values of these keys are Python's `str` of them. The others are plain text.
_LITERALS = ("names", "imgsz", "args", "end2end", "channels")
# Parsing takes some hundred times the memory of the text. This is room for 50,000 classes.
_LONGEST_LITERAL = 1 << 21
_LETTERBOXED_TASKS = ("segment", "pose", "obb")
_TASKS = ("detect", "classify", *_LETTERBOXED_TASKS)


def is_ultralytics(metadata: Mapping[str, str]) -> bool:
    """The older YOLOv5 writes only `stride` and `names`, which was at first a list."""
    names = metadata.get("names")
    if not isinstance(names, str):
        return False
    is_yolo_v5 = "stride" in metadata and names.startswith("['")
    return names.startswith("{0:") or is_yolo_v5 or metadata.keys() >= {"task", "imgsz", "stride"}


def read_metadata(
    name: str, metadata: Mapping[str, str], signature: Signature, found: LibrarySettings
) -> None:
    place = f"the metadata of {name}"
    if not metadata.keys() & {"imgsz", "stride"} and metadata.get("task") not in _TASKS:
        # Another program has written labels in this form, and its other keys are its own.
        metadata = {"names": metadata["names"]}
    literals = {key: _parse(place, key, metadata[key]) for key in _LITERALS if key in metadata}
    file = SideFile(place, {**metadata, **literals})
    task, labels = file.get("task", str), file.get_labels("names")
    if task not in (None, "detect", "classify"):
        found.refusals["detect"] = (
            f"{file.locate('task')} is {quoted(task)}. Such a model gives more than boxes, and "
            "they are not decoded, so use predict"
        )
    else:
        found.labels = labels
    if not find_picture_inputs(signature):
        return
    if size := file.get("imgsz", Side | Sides):
        height, width = (size, size) if isinstance(size, int) else size
        found.add_image_keys(file.locate("imgsz"), height=height, width=width)
    if task == "classify" and size:
        # Its softmax is in the graph, and it has no mean or deviation.
        resize = "crop" if height == width else "stretch"
        keys = {"channels": "rgb", "range": (0, 1), "resize": resize, "filter": "pillow"}
        found.add_image_keys("the defaults of Ultralytics' classifiers", **keys)
    elif task in _LETTERBOXED_TASKS:
        found.add_image_keys("the defaults of Ultralytics", **get_preparation("yolov8", signature))
    elif task in (None, "detect") and labels and not find_logits(signature):
        _read_detector(file, len(labels.value), signature, found)
    if found.image and file.get("channels", int) == 1:
        found.add_image_keys(file.locate("channels"), channels="gray", rounding="ultralytics")


def _read_detector(
    file: SideFile, classes: int, signature: Signature, found: LibrarySettings
) -> None:
    if (chosen := _choose_kind(file, classes, signature.outputs[0].shape)) is None:
        return
    kind, key = chosen
    found.detector["kind"] = Sourced(kind, file.locate(key))
    found.add_image_keys(f'the defaults of kind "{kind}"', **get_preparation(kind, signature))


def _choose_kind(
    file: SideFile, classes: int, shape: tuple[int, ...]
) -> tuple[DetectorKind, str] | None:
    """Give the kind and the key that tells it, or None if neither keys nor shape do."""
    if not file.has("task"):
        is_yolo_v5 = file.has("stride") and len(shape) == 3 and shape[1] != 4 + classes
        return ("yolov5", "stride") if is_yolo_v5 else None
    # Releases before `head` name the network only in `description`.
    key = "head" if file.has("head") else "description"
    if "rtdetr" in (file.get(key, str) or "").lower().replace("-", ""):
        return "rt-detr", key
    if file.get("end2end", bool):
        return "boxes", "end2end"
    if file.get_table("args").get("nms", bool):
        return "boxes", "args"
    if file.has("head") or shape[1:2] == (4 + classes,):
        return "yolov8", "task"
    # Rows of a box and each class's score may be RT-DETR's, or a raw head's that was transposed.
    # With two classes they have six columns too.
    return ("boxes", "task") if shape[2:] == (6,) and classes != 2 else None


def _parse(place: str, key: str, text: str) -> Any:
    if len(text) > _LONGEST_LITERAL:
        raise ModelError(f"`{key}` in {place} is over the limit of {_LONGEST_LITERAL} characters")
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise ModelError(f"`{key}` in {place} is not a Python literal: {quoted(text)}") from None
