"""The sixteen architectures of deeplearning4j-zoo, with random weights."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .recipe import static
from .specs import Spec

#: Input shapes as the builders have them by default, but for UNet, which takes minutes at 512.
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
    "NASNet": (1, 3, 224, 224),  # M2.1 cannot build it.
    "AlexNet": (1, 3, 224, 224),
    "UNet": (1, 3, 128, 128),
    "VGG16": (1, 3, 224, 224),
    "VGG19": (1, 3, 224, 224),
}
_INPUT_NAMES = {
    "FaceNetNN4Small2": "input1",
    "InceptionResNetV1": "input1",
    "VGG16": "in",
    "VGG19": "in",
}
_OPTIONS = {
    "TextGenerationLSTM": {"inputShape": [40, 47]},  # Its builder loses the default.
    "TinyYOLO": {"numClasses": 20},
    "YOLO2": {"numClasses": 20},
    "UNet": {"inputShape": [3, 128, 128]},
}


def zoo_specs(names: list[str]) -> Iterator[tuple[int, Spec]]:
    """Each named architecture, or all of them, with its seed."""
    for seed, (name, shape) in enumerate(ARCHITECTURES.items()):
        if names and name not in names:
            continue
        options = _OPTIONS.get(name, {"numClasses": 1000})
        network = static(name, "builder").having(**options).then("build").then("init")
        data = np.random.default_rng(seed).standard_normal(shape, np.float32)
        inputs = {_INPUT_NAMES.get(name, "input"): data}
        time_axes = {"input": 2, "output": 2} if len(shape) == 3 else {}
        yield seed, Spec(name, network, inputs, time_axes=time_axes, large=True)
