"""Writes DL4J's files by hand, for the cases that no real release can be made to save."""

import base64
import json
import struct
import zipfile

import numpy as np

from tests.support.paths import ROOT

LAYERS = "org.deeplearning4j.nn.conf.layers."
DATAVEC = "org.datavec.api.transform."
_TYPES = {
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "float16": "HALF",
    "int32": "INT",
    "int64": "LONG",
}


def utf(text):
    return struct.pack(">H", len(text)) + text.encode()


def java(value):
    """The stream of a string, an ArrayList or a HashMap, with each class described anew."""

    def describe(name, flags, *fields):
        header = b"sr" + utf(name) + bytes(8) + struct.pack(">BH", flags, len(fields))
        return header + b"".join(b"I" + utf(field) for field in fields) + b"xp"

    def write(item):
        if isinstance(item, str):
            data = item.encode()
            return b"|" + struct.pack(">Q", len(data)) + data
        if isinstance(item, int):
            return describe("java.lang.Integer", 2, "value") + struct.pack(">i", item)
        is_map = isinstance(item, dict)
        items = [x for pair in item.items() for x in pair] if is_map else item
        name = {dict: "HashMap", list: "ArrayList", set: "HashSet"}[type(item)]
        count = b"w\4" + struct.pack(">i", len(item))
        return describe(f"java.util.{name}", 3) + count + b"".join(map(write, items)) + b"x"

    return b"\xac\xed\0\5" + write(value)


def schema(**columns):
    """A DataVec schema as a tree. Each column has the name of its type, or its states."""

    def describe(name, kind):
        states = {} if isinstance(kind, str) else {"stateNames": kind}
        kind = "Categorical" if states else kind
        return {"@class": f"{DATAVEC}metadata.{kind}MetaData", "name": name, **states}

    described = [describe(*column) for column in columns.items()]
    return {"@class": f"{DATAVEC}schema.Schema", "columns": described}


def process(columns, *removed):
    """The JSON of a DataVec process that removes these of a schema's columns."""
    kind = f"{DATAVEC}transform.column.RemoveColumnsTransform"
    steps = [{"transform": {"@class": kind, "columnsToRemove": [name]}} for name in removed]
    return json.dumps({"actionList": steps, "initialSchema": columns})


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


def write_classifier(path, width=2, classes=3, function="Softmax", **objects):
    """Its best class is the last. Each object is bytes, or a value that Java would save."""
    parameters = [*[0] * (width * classes), *range(classes)]
    write_zip(path, stack(dense(width, classes, function=function)), parameters)
    with zipfile.ZipFile(path, "a") as archive:
        for key, value in objects.items():
            archive.writestr(f"objects/{key}", value if isinstance(value, bytes) else java(value))
    return path


def parse_streams(text=None):
    """The streams that JavaStreams.java printed, by name. By default, those that are recorded."""
    text = text or (ROOT / "tests/formats/dl4j/java_streams.txt").read_text()
    return {name: base64.b64decode(data) for name, data in map(str.split, text.splitlines())}


def write_products_zip(path, matrices):
    """The same network as `graphs.write_products` makes."""
    width = len(matrices[0])
    parts = [part for x in matrices for part in (x.ravel("F"), np.zeros(width, "float32"))]
    layers = [dense(width, width, function="TanH") for _ in matrices]
    return write_zip(path, stack(*layers), np.concatenate(parts)[None])
