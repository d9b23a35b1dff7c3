"""Networks that DL4J's Keras importer builds from a Keras 2 model's JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ..recipe import new
from .draft import Draft
from .spec import Spec

Layer = dict[str, Any]
#: The shape of one example, and the layers.
Model = tuple[list[int], list[Layer]]

_INITIALIZER = {"class_name": "Zeros", "config": {}}


def _layer(class_name: str, **config: Any) -> Layer:
    return {"class_name": class_name, "config": {"trainable": True, **config}}


def _weighted(d: Draft, class_name: str, **config: Any) -> Layer:
    activation = d.pick(["tanh", "relu", "elu", "softsign", "linear"])
    defaults = {"activation": activation, "use_bias": True, "kernel_initializer": _INITIALIZER}
    return _layer(class_name, **defaults | config)


def _dense(d: Draft) -> Layer:
    return _weighted(d, "Dense", units=d.integer(2, 7))


def _window(d: Draft, rank: int, size_key: str) -> dict[str, Any]:
    return {
        size_key: d.integers(2, 3 if size_key == "kernel_size" else 2, rank),
        "strides": d.integers(1, 2, rank),
        "padding": d.pick(["same", "valid"]),
        "data_format": "channels_last",
    }


def _convolution(d: Draft, rank: int) -> Layer:
    options = {"filters": d.integer(2, 4), "dilation_rate": [1] * rank}
    return _weighted(d, f"Conv{rank}D", **options, **_window(d, rank, "kernel_size"))


def _cell(d: Draft, *, sequences: bool) -> Layer:
    return _weighted(
        d,
        d.pick(["LSTM", "SimpleRNN"]),
        name="cell",
        units=d.integer(2, 5),
        activation="tanh",
        recurrent_activation=d.pick(["sigmoid", "hard_sigmoid"]),
        recurrent_initializer=_INITIALIZER,
        unit_forget_bias=True,
        return_sequences=sequences,
        dropout=0.0,
        recurrent_dropout=0.0,
        unroll=False,
    )


def convolutional(d: Draft) -> Model:
    norm = {"axis": 3, "epsilon": 1e-3, "momentum": 0.99, "center": True, "scale": True}
    pool = _layer(d.pick(["MaxPooling2D", "AveragePooling2D"]), **_window(d, 2, "pool_size"))
    end = _layer(d.pick(["Flatten", "GlobalAveragePooling2D"]), data_format="channels_last")
    return [9, 8, 3], [
        _convolution(d, 2),
        _layer("BatchNormalization", **norm),
        pool,
        end,
        _dense(d),
    ]


def temporal(d: Draft) -> Model:
    end = d.pick([_layer("Flatten"), _layer("GlobalMaxPooling1D"), _cell(d, sequences=False)])
    return [9, 4], [_convolution(d, 1), end, _dense(d)]


def recurrent(d: Draft) -> Model:
    first = _cell(d, sequences=True)
    if d.chance(0.5):
        first = _layer("Bidirectional", layer=first, merge_mode=d.pick(["concat", "sum", "mul"]))
    return [6, 4], [first, _cell(d, sequences=d.chance(0.4)), _dense(d)]


def text(d: Draft) -> Model:
    sizes = {"input_dim": 9, "output_dim": 4, "input_length": 6}
    options = {"embeddings_initializer": _INITIALIZER, "mask_zero": d.chance(0.5)}
    return [6], [_layer("Embedding", **sizes, **options), _cell(d, sequences=False), _dense(d)]


def reshaping(d: Draft) -> Model:
    middle = d.pick(
        [
            [_layer("Reshape", target_shape=[5, 4, 3]), _convolution(d, 2), _layer("Flatten")],
            [_layer("Reshape", target_shape=[10, 6]), _cell(d, sequences=False)],
            [_layer("RepeatVector", n=3), _cell(d, sequences=False)],
        ]
    )
    return [5], [_weighted(d, "Dense", units=60), *middle, _dense(d)]


MODELS = (convolutional, temporal, recurrent, text, reshaping)


def imported(model: Callable[[Draft], Model], d: Draft, family: str) -> Spec:
    """Only the architecture is imported: the recorder fills in the weights, as for any network."""
    shape, layers = model(d)
    for index, layer in enumerate(layers):
        layer["config"]["name"] = f"{layer['class_name'].lower()}_{index}"
    layers[0]["config"]["batch_input_shape"] = [None, *shape]
    document = {
        "class_name": "Sequential",
        "config": {"name": "sequential", "layers": layers},
        "keras_version": "2.2.4",
        "backend": "tensorflow",
    }
    importer = new("KerasSequentialModel").then("modelBuilder")
    importer = importer.having(modelJson=json.dumps(document), enforceTrainingConfig=False)
    network = importer.then("buildSequential").then("getMultiLayerNetwork", False)
    size = (d.batch, *shape)
    data = d.rng.integers(9, size=size) if model is text else d.rng.standard_normal(size)
    inputs = {"input": data.astype(np.float32)}
    return Spec(family, network, inputs, channels_last=True, imported=True)
