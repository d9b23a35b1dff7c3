"""A booster of two trees, as onnxmltools converts it and as LightGBM and XGBoost save it.

The first tree asks whether `fee` is at most 1.5, and the second whether `plan` has the code 1. A
gap fails both tests.
"""

import json
from itertools import accumulate

import numpy as np
import onnx
from onnx import helper

from tests.support.tables import FLOAT, STRING, declare, make_ml

NAMES = ("fee", "age", "plan")
LEAVES = ((0.5, -0.25), (1.0, -2.0))


def make_graph(classes=None):
    side, outputs, others = "target", [declare("y", FLOAT, 1)], {"n_targets": 1}
    if classes:
        side, outputs = "class", [declare("label", STRING), declare("y", FLOAT, 2)]
        others = {"classlabels_strings": classes, "post_transform": "LOGISTIC"}
    leaves = {"treeids": [0, 0, 1, 1], "nodeids": [1, 2] * 2, "ids": [0] * 4}
    trees = make_ml(
        f"TreeEnsemble{'Classifier' if classes else 'Regressor'}",
        ["x"],
        [y.name for y in outputs],
        nodes_treeids=[0, 0, 0, 1, 1, 1],
        nodes_nodeids=[0, 1, 2] * 2,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_EQ", "LEAF", "LEAF"],
        nodes_featureids=[0, 0, 0, 2, 0, 0],
        nodes_values=[1.5, 0.0, 0.0, 1.0, 0.0, 0.0],
        nodes_missing_value_tracks_true=[0] * 6,
        nodes_truenodeids=[1, 0, 0] * 2,
        nodes_falsenodeids=[2, 0, 0] * 2,
        **{f"{side}_{key}": x for key, x in (leaves | {"weights": np.ravel(LEAVES)}).items()},
        **others,
    )
    graph = helper.make_graph([trees], "booster", [declare("x", FLOAT, 3)], outputs)
    opsets = [helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, ir_version=4, opset_imports=opsets, producer_name="OnnxMLTools")


def make_lightgbm(objective="regression", kind=8, lists=None, infos=None, head="", tree=""):
    """`kind` is the first tree's decision_type, and `head` and `tree` are further lines."""
    trees = [
        f"Tree={n}\nsplit_feature={2 * n}\ndecision_type={(kind, 1)[n]}\n"
        f"leaf_value={a} {b}\n{tree}\n"
        for n, (a, b) in enumerate(LEAVES)
    ]
    return (
        f"tree\nversion=v4\nnum_tree_per_iteration=1\nobjective={objective}\n{head}\n"
        f"feature_names={' '.join(NAMES)}\nfeature_infos={infos or '[-1:2.5] [18:79] -1:1:0'}\n\n"
        f"{''.join(trees)}\nend of trees\n\npandas_categorical:{json.dumps(lists)}\n"
    )


def make_xgboost(objective="reg:squarederror", categories=None, weight_drop=None, base=None):
    """An empty list of `categories` stands for a release that does not store them."""
    trees = [
        {"left_children": [1, -1, -1], "split_conditions": [np.nan, *x], "tree_param": {}}
        for x in LEAVES
    ]
    booster = {"model": {"trees": trees, "tree_info": [0, 0]}}
    if categories:
        found = {"values": categories}
        if isinstance(categories[0], str):
            offsets = [0, *accumulate(map(len, categories))]
            found = {
                "offsets": offsets,
                "values": list("".join(categories).encode()[: offsets[-1]]),
            }
        booster["model"]["cats"] = {"enc": [{"offsets": [], "values": []}] * 2 + [found]}
    learner = {
        "feature_names": NAMES,
        "feature_types": ["float", "int", "float" if categories is None else "c"],
        "gradient_booster": {"gbtree": booster, "weight_drop": weight_drop}
        if weight_drop
        else booster,
        "learner_model_param": {"base_score": f"[{base or 0.5 * ('logistic' in objective)}]"},
        "objective": {"name": objective},
    }
    return json.dumps({"learner": learner})


def write_folder(folder, text, classes=None):
    folder.mkdir(exist_ok=True)
    onnx.save(make_graph(classes), folder / "model.onnx")
    if text:
        (folder / ("model.txt" if text.startswith("tree") else "model.json")).write_text(text)
    return folder


def add_leaves(rows, factors=(1, 1)):
    """Give the margins of rows that have codes, and NaN for a gap."""
    fee, _, plan = np.array(rows, float).T
    leaves = np.where(fee <= 1.5, *LEAVES[0]), np.where(plan == 1, *LEAVES[1])
    return np.dot(factors, leaves)
