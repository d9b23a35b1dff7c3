"""The decoders that turn a detector's output into boxes, one for each family."""

from ndserve.processing.boxes.decoder import BoxDecoder
from ndserve.processing.boxes.yolo_v2 import YoloV2

DECODERS: dict[str, type[BoxDecoder]] = {"yolov2": YoloV2}
