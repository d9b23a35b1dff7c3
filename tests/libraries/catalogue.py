"""The models that are compared with their libraries. Both environments import this."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    library: str  # This is the module of `peers/` that saves the model and answers for it.
    task: str
    settings: dict = field(default_factory=dict)

    @property
    def is_refused(self):
        return self.task not in ("classify", "detect")


HUB = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet-50": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "detr": "facebook/detr-resnet-50",
}

CATALOGUE = {
    "resnet18": Entry("timm", "classify"),
    "resnet-50": Entry("transformers", "classify"),
    "vit": Entry("transformers", "classify"),
    "detr": Entry("transformers", "detect"),
    "rt-detr": Entry("transformers", "detect"),
    "yolov8": Entry("ultralytics", "detect"),
    "yolov8-nms": Entry("ultralytics", "detect"),
    "yolov8-dynamic": Entry("ultralytics", "detect"),
    "yolov8-oblong": Entry("ultralytics", "detect"),
    "yolov8-two-classes": Entry("ultralytics", "detect"),
    "yolov5u": Entry("ultralytics", "detect"),
    "yolo11": Entry("ultralytics", "detect"),
    "yolov10": Entry("ultralytics", "detect"),
    "yolo26": Entry("ultralytics", "detect"),
    "yolo26-raw": Entry("ultralytics", "detect"),
    "yolov8-rtdetr": Entry("ultralytics", "detect"),
    "yolov8-cls": Entry("ultralytics", "classify"),
    "yolov8-seg": Entry("ultralytics", "segment"),
    "yolov8-pose": Entry("ultralytics", "pose"),
    "yolov8-obb": Entry("ultralytics", "obb"),
    "yolov5": Entry("yolov5", "detect"),
    "yolox": Entry("yolox", "detect", {"detector": {"kind": "yolox"}}),
}


def graph_file(folder):
    """Hub repositories keep their graph in `onnx/`, and other exports lie at the top."""
    nested = folder / "onnx/model.onnx"
    return nested if nested.exists() else folder / "model.onnx"


ANSWERED = [name for name, entry in CATALOGUE.items() if not entry.is_refused]
DETECTORS = [name for name in ANSWERED if CATALOGUE[name].task == "detect"]
