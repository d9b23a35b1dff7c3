"""The sixteen architectures of deeplearning4j-zoo, with random weights."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .recipe import static
from .specs import Spec

#: Input shapes as each architecture's builder has them by default.
ARCHITECTURES = {
    "LeNet": (2, 1, 28, 28),
    "SimpleCNN": (2, 3, 48, 48),
    "TextGenerationLSTM": (2, 47, 40),
    "TinyYOLO": (2, 3, 416, 416),
    "YOLO2": (2, 3, 608, 608),
    "Darknet19": (1, 3, 224, 224),
    "ResNet50": (1, 3, 224, 224),
    "SqueezeNet": (1, 3, 227, 227),
    "FaceNetNN4Small2": (1, 3, 96, 96),
    "InceptionResNetV1": (1, 3, 160, 160),
    "Xception": (1, 3, 299, 299),
    "NASNet": (1, 3, 224, 224),
    "AlexNet": (1, 3, 224, 224),
    "UNet": (1, 3, 512, 512),
    "VGG16": (1, 3, 224, 224),
    "VGG19": (1, 3, 224, 224),
}
_WITHOUT_CLASSES = ("TextGenerationLSTM",)


def zoo_specs(names: list[str]) -> Iterator[tuple[int, Spec]]:
    """Each named architecture, or all of them, with its seed."""
    for seed, (name, shape) in enumerate(ARCHITECTURES.items()):
        if names and name not in names:
            continue
        classes = None if name in _WITHOUT_CLASSES else 20 if "YOLO" in name else 1000
        network = static(name, "builder").having(numClasses=classes).then("build").then("init")
        data = np.random.default_rng(seed).standard_normal(shape, np.float32)
        time_axes = {"input": 2, "output": 2} if len(shape) == 3 else {}
        yield seed, Spec(name, network, {"input": data}, time_axes=time_axes, large=True)
