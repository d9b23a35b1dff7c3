"""Writes DL4J's files by hand, for the cases that no real release can be made to save."""

import json
import struct
import zipfile

import numpy as np

LAYERS = "org.deeplearning4j.nn.conf.layers."
_TYPES = {
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "float16": "HALF",
    "int32": "INT",
    "int64": "LONG",
}


def utf(text):
    return struct.pack(">H", len(text)) + text.encode()


def nd4j(array, mode="MIXED_DATA_TYPES", order="C"):
    """The bytes of Nd4j.write."""
    array = np.asarray(array, order=order)
    wide = mode in ("LONG_SHAPE", "MIXED_DATA_TYPES")

    def buffer(values):
        count = struct.pack(">q" if wide else ">i", values.size)
        data = values.astype(values.dtype.newbyteorder(">")).tobytes()
        return utf(mode) + count + utf(_TYPES[values.dtype.name]) + data

    strides = [stride // array.itemsize for stride in array.strides]
    info = [array.ndim, *array.shape, *strides, 0, 1, ord(order.lower())]
    return buffer(np.array(info, "int64" if wide else "int32")) + buffer(array.ravel(order))


def normalizer(kind, *parts):
    """Each part is raw bytes, or statistics to be written as a [1, C] array."""
    body = (p if isinstance(p, bytes) else nd4j(np.array([p], "float32")) for p in parts)
    return utf("NORMALIZER") + struct.pack(">i", 1) + utf(kind) + b"".join(body)


def activation(name, **fields):
    return {"@class": f"org.nd4j.linalg.activations.impl.Activation{name}", **fields}


def layer(kind, function="Identity", **fields):
    return {"@class": LAYERS + kind, "activationFn": activation(function), **fields}


def dense(n_in, n_out, **fields):
    return layer("DenseLayer", nin=n_in, nout=n_out, **fields)


def stack(*layers, preprocessors=None):
    return {
        "confs": [{"layer": item} for item in layers],
        "inputPreProcessors": preprocessors or {},
    }


def write_zip(path, config, parameters=(), *, mode="MIXED_DATA_TYPES", date=(2022, 1, 1), **extra):
    """`parameters` is the flat vector, or the bytes to store in its place."""
    if not isinstance(parameters, bytes):
        vector = parameters if isinstance(parameters, np.ndarray) else np.array([parameters], "f4")
        parameters = nd4j(vector, mode) if vector.size else b""
    text = config if isinstance(config, bytes) else json.dumps(config)
    entries = {"configuration.json": text, "coefficients.bin": parameters}
    entries |= {f"{name}.bin": data for name, data in extra.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(name, (*date, 0, 0, 0)), data)
    return path


def write_affine(path, scale=2.0, **extra):
    """A network from [N, 2] to [N, 2] that computes scale * x + [10, 20]."""
    return write_zip(path, stack(dense(2, 2)), [scale, 0, 0, scale, 10, 20], **extra)
