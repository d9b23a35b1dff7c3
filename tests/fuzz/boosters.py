"""LightGBM's model.txt and XGBoost's model.json, on to a model's columns, categories and trees."""

from ndserve.core.card import Signature, TensorSpec
from ndserve.formats.libraries import read_library
from ndserve.formats.libraries.booster_trees import read_boosters
from ndserve.transforms.estimators.boosters import correct_booster
from tests.fuzz.mutations import mutate_bytes, written
from tests.support import boosters

SIGNATURE = Signature((TensorSpec("x", "float32", (-1, 3)),), ())


def seeds(scratch):
    yield "tree\nversion=v4\nfeature_names=age größe x\nfeature_infos=[0:1] [0:1] none\n".encode()
    yield rb'{"learner":{"attributes":{},"feature_names":["a \"b\" ]","\u20ac","x"],"x":[]}}'
    yield boosters.make_lightgbm("binary sigmoid:2", kind=6, lists=[["a", "b", "c"]]).encode()
    yield boosters.make_xgboost(
        "reg:logistic", categories=["a", "b"], weight_drop=[0.5, 2]
    ).encode()


def mutate(data, random, scratch):
    return mutate_bytes(data, random)


def run(data, scratch):
    paths = [written(scratch / name, data) for name in ("model.txt", "model.json")]
    library = read_library("model.onnx", {}, paths, SIGNATURE)
    if library and library.table:
        assert len(set(library.table["columns"].value)) == 3
    if library:
        assert all(place < 3 and use.is_coded for place, use in library.categories)
    for booster in read_boosters(paths):
        correct_booster(boosters.make_graph(), booster)
