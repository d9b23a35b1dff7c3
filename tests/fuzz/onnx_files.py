"""An ONNX file, foreign or exported, and an export's record, on to the graph for onnxruntime."""

import json
from contextlib import suppress
from itertools import islice

import onnx
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from ndserve.core.errors import ModelError
from ndserve.core.limits import DEFAULT_LIMITS
from ndserve.core.source import Variant
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.onnx.exports import compute_fingerprint
from ndserve.loading.models import read_blueprint
from tests.fuzz import zips
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key, written
from tests.support import tables
from tests.support.graphs import write_onnx

GRAPHS = [
    """dense (float[N, 2] x) => (float[N, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
        h = Gemm <transB = 1> (x, w, b)  m = MatMul(h, w)  s = Add(m, b)  y = Softmax <axis = 1> (s)
    }""",
    """moves (float[N, 2, 4] x) => (float[N, 8] y, int64[N, 1] z)
    <int64[2] to = {-1, 8}, int64[1] one = {1}, int64[6] pads = {0, 0, 0, 0, 0, 0}> {
        t = Transpose <perm = [0, 2, 1]> (x)  p = Pad(t, pads)  y = Reshape(p, to)
        u = Unsqueeze(y, one)  r = ReduceMean <keepdims = 0> (u, one)  c = Concat <axis = 1> (r, y)
        two = Constant <value = int64[1] {2}> ()  s = Slice(c, one, two, one)
        z = ArgMax <axis = 1> (s)
    }""",
    """picture (uint8[N, 1, H, W] x) => (float[N, K] y)
    <float[1, 1, 1, 1] w = {2}, float[4] scales = {1, 1, 2, 2}> {
        f = Cast <to = 1> (x)  c = Conv(f, w)  r = Resize(c, , scales)
        p = MaxPool <kernel_shape = [2, 2]> (r)  y = Flatten(p)
    }""",
    """branch (float[N, 2] x, bool flag) => (float[N, 2] y) {
        y = If(flag) <then_branch = a () => (float[N, 2] p) { p = Neg(x) },
                      else_branch = b () => (float[N, 2] q) { q = Abs(x) }>
    }""",
]
SCALED = {"inputs": {"x": {"mean": [1, 2], "std": 2}}, "outputs": {"y": {"mean": 1, "std": 2}}}
_UNWRITABLE = (ValueError, TypeError, OverflowError, RecursionError)
_KNOWN = {}


def blueprint(path, settings):
    return read_blueprint(ModelFiles(model=path), settings, DEFAULT_LIMITS)


def seeds(scratch):
    for text in GRAPHS:
        yield write_onnx(scratch / "seed", text).read_bytes()
    for write in tables.write_pipeline, tables.write_forest, tables.write_tfidf:
        model = onnx.load(write(scratch / "seed.onnx"))
        yield model.SerializeToString()
        # Some parts of a graph are mended only if this converter wrote it.
        model.producer_name = "skl2onnx"
        for x in model.graph.input[:1]:
            x.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
        yield model.SerializeToString()
    model = onnx.load(write_onnx(scratch / "seed", GRAPHS[0]), "protobuf")
    blueprint(scratch / "seed", SCALED).export(scratch / "export")
    yield (scratch / "export").read_bytes()
    weight = model.graph.initializer[0]
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value="weight")
    written(scratch / "weight", bytes(16))
    del weight.float_data[:]
    yield model.SerializeToString()
    for data in islice(zips.seeds(scratch), 0, None, 2):
        with suppress(ModelError):
            blueprint(written(scratch / "seed", data), {"dl4j_release": "M1"}).export(
                scratch / "export"
            )
            yield (scratch / "export").read_bytes()


def learnt(tree):
    """Values by key, from this tree and those that came before it."""
    for key, values in values_by_key([tree]).items():
        _KNOWN[key] = [*values[:5], *_KNOWN.get(key, ())][:200]
    return _KNOWN


def mutate(data, random, scratch):
    with suppress(DecodeError, json_format.Error, *_UNWRITABLE):
        model, choice = onnx.ModelProto.FromString(data), random.random()
        if choice < 0.15:
            return mutate_bytes(data, random)
        if choice < 0.75 and model.metadata_props:
            record = [json.loads(model.metadata_props[0].value)]
            mutate_tree(record, random, learnt(record))
            model.metadata_props[0].value = "".join(map(json.dumps, record))
            return model.SerializeToString()
        tree, before = json_format.MessageToDict(model), compute_fingerprint(model)
        model = json_format.ParseDict(mutate_tree(tree, random, learnt(tree)), onnx.ModelProto())
        if choice < 0.9:
            # Otherwise a change to an export's graph would always make it a foreign one.
            for entry in model.metadata_props:
                entry.value = entry.value.replace(before, compute_fingerprint(model))
        return model.SerializeToString()
    return mutate_bytes(data, random)


def run(data, scratch):
    path = written(scratch / "model.onnx", data)
    source = blueprint(path, {}).source
    source.graph(Variant())
    source.graph(Variant(activations=tuple(islice(source.activations, 1))))
    if b"ndserve" not in data:
        blueprint(path, SCALED).export(scratch / "export")
