"""The decoders that turn a detector's outputs into boxes, one for each family."""

from ndserve.processing.boxes.decoder import BoxDecoder
from ndserve.processing.boxes.detr import Detr, RtDetr
from ndserve.processing.boxes.yolo import FinishedRows, YoloV5, YoloV8, YoloX
from ndserve.processing.boxes.yolo_v2 import YoloV2

DECODERS: dict[str, type[BoxDecoder]] = {
    "boxes": FinishedRows,
    "detr": Detr,
    "rt-detr": RtDetr,
    "yolov2": YoloV2,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolox": YoloX,
}
