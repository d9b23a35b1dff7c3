"""LightGBM's model.txt and XGBoost's model.json, on to the names of a model's columns."""

from ndserve.core.card import Signature, TensorSpec
from ndserve.formats.libraries import read_library
from tests.fuzz.mutations import mutate_bytes, written

SIGNATURE = Signature((TensorSpec("x", "float32", (-1, 2)),), ())


def seeds(scratch):
    yield "tree\nversion=v4\nfeature_names=age größe\nfeature_infos=[0:1] [0:1]\n".encode()
    yield rb'{"learner":{"attributes":{},"feature_names":["a \"b\" ]","\u20ac"],"x":[]}}'


def mutate(data, random, scratch):
    return mutate_bytes(data, random)


def run(data, scratch):
    paths = [written(scratch / name, data) for name in ("model.txt", "model.json")]
    library = read_library("model.onnx", {}, paths, SIGNATURE)
    if library and library.table:
        assert len(set(library.table["columns"].value)) == 2
