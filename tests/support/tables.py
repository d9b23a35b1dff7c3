"""Small graphs of the kinds that skl2onnx writes, each with a reference in plain Python."""

import math
import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING
CLASSES = ("leaves", "stays", "upgrades")
PLANS = ("basic", "plus", "pro")
# skl2onnx would name the third input monthly_fee____.
COLUMNS = ("age", "plan", "monthly fee (€)", "visits")
RECORDS = [
    dict(zip(COLUMNS, row, strict=True))
    for row in [(59, "basic", 9.5, 3), (None, "pro", 40.0, 12), (23.5, None, 1.25, 0)]
]
WORDS = ("bad", "film", "good", "été")

_MEAN_AGE = 41.0
_OFFSETS, _SCALES = (40.0, 20.0), (0.125, 0.0625)
_IDF = (1.5, 1.0, 1.25, 2.0)
# Each tree is one test: its column, its threshold, whether a gap passes it, and its two leaves.
_STUMPS = [
    (0, 0.5, True, (0.75, 0.25, 0.0), (0.0, 0.25, 0.75)),
    (1, -1.0, False, (0.0, 1.0, 0.0), (0.5, 0.125, 0.375)),
    (2, 2.0, True, (0.25, 0.25, 0.5), (0.0, 0.875, 0.125)),
    (3, 0.0, False, (0.125, 0.25, 0.625), (0.625, 0.375, 0.0)),
]


def make_ml(operator, inputs, outputs, **attributes):
    return helper.make_node(operator, inputs, outputs, domain="ai.onnx.ml", **attributes)


def declare(name, kind, *shape):
    return helper.make_tensor_value_info(name, kind, [None, *shape])


def save_graph(path, nodes, inputs, outputs, **constants):
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "pipeline", inputs, outputs, stored)
    versions = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}
    opsets = [helper.make_opsetid(*item) for item in versions.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
    return path


def name_classes(classes, ints="int64s"):
    return {f"classlabels_{'strings' if isinstance(classes[0], str) else ints}": classes}


def save_classifier(path, nodes, inputs, classes, zip_map=True, **constants):
    """`nodes` give `label` and `probabilities`, which a ZipMap renames as skl2onnx does."""
    kind = STRING if isinstance(classes[0], str) else INT64
    outputs = [declare("label", kind), declare("probabilities", FLOAT, len(classes))]
    if zip_map:
        row = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(FLOAT, []))
        maps = helper.make_value_info("output_probability", helper.make_sequence_type_proto(row))
        outputs = [declare("output_label", kind), maps]
        nodes = [
            *nodes,
            helper.make_node("Identity", ["label"], ["output_label"]),
            make_ml("ZipMap", ["probabilities"], ["output_probability"], **name_classes(classes)),
        ]
    return save_graph(path, nodes, inputs, outputs, **constants)


def _make_weights(classes, features):
    return np.random.default_rng(17).normal(size=(len(classes), features + 1)).astype("float32")


def _make_linear(classes, features):
    weights = _make_weights(classes, features)
    return make_ml(
        "LinearClassifier",
        ["features"],
        ["label", "probabilities"],
        coefficients=weights[:, 1:].ravel().tolist(),
        intercepts=weights[:, 0].tolist(),
        post_transform="SOFTMAX",
        **name_classes(classes, "ints"),
    )


def _pick(probabilities, classes):
    return [classes[index] for index in probabilities.argmax(axis=1)], probabilities


def _predict_linear(features, classes):
    weights = _make_weights(classes, len(features[0])).astype(float)
    powers = np.exp(np.array(features, float) @ weights[:, 1:].T + weights[:, 0])
    return _pick(powers / powers.sum(axis=1, keepdims=True), classes)


def write_pipeline(path, classes=CLASSES, zip_map=True, closed=False):
    """One input for each of COLUMNS. Only age and plan have imputers, and visits is an int64.

    A gap in plan is "" and becomes "basic". An unknown plan is ignored, or fails if `closed`.
    """
    age, plan, fee, visits = (re.sub(r"\W", "_", name) for name in COLUMNS)
    inputs = [
        declare(name, kind, 1)
        for name, kind in [(age, FLOAT), (plan, STRING), (fee, FLOAT), (visits, INT64)]
    ]
    node = helper.make_node
    nodes = [
        make_ml(
            "Imputer",
            [age],
            ["filled"],
            imputed_value_floats=[_MEAN_AGE],
            replaced_value_float=math.nan,
        ),
        node("Concat", ["filled", fee], ["numbers"], axis=1),
        make_ml("Scaler", ["numbers"], ["scaled"], offset=_OFFSETS, scale=_SCALES),
        make_ml(
            "LabelEncoder", [plan], ["flag"], keys_strings=[""], values_int64s=[1], default_int64=0
        ),
        node("Cast", ["flag"], ["is_gap"], to=TensorProto.BOOL),
        node("Where", ["is_gap", "usual", plan], ["known"]),
        make_ml("OneHotEncoder", ["known"], ["hot"], cats_strings=PLANS, zeros=int(not closed)),
        node("Reshape", ["hot", "flat"], ["plans"]),
        node("Cast", [visits], ["count"], to=FLOAT),
        node("Concat", ["scaled", "plans", "count"], ["features"], axis=1),
        _make_linear(classes, 6),
    ]
    constants = {"usual": np.array(["basic"], object), "flat": [-1, len(PLANS)]}
    return save_classifier(path, nodes, inputs, classes, zip_map, **constants)


def predict_pipeline(records, classes=CLASSES):
    """Give the labels and the probabilities of records that have COLUMNS as their keys."""
    features = []
    for age, plan, fee, visits in ([record[name] for name in COLUMNS] for record in records):
        numbers = np.array([_MEAN_AGE if age is None else age, fee])
        plans = [(plan or "basic") == known for known in PLANS]
        features.append([*(numbers - _OFFSETS) * _SCALES, *plans, visits])
    return _predict_linear(features, classes)


def write_forest(path, classes=CLASSES, zip_map=True):
    """One input, X [N, 4], which takes NaN anywhere. There are three classes."""
    trees = range(len(_STUMPS))
    weights = [
        (tree, leaf, index, weight / len(_STUMPS))
        for tree, (*_, left, right) in enumerate(_STUMPS)
        for leaf, row in [(1, left), (2, right)]
        for index, weight in enumerate(row)
    ]
    names = ("class_treeids", "class_nodeids", "class_ids", "class_weights")
    forest = make_ml(
        "TreeEnsembleClassifier",
        ["X"],
        ["label", "probabilities"],
        nodes_treeids=[tree for tree in trees for _ in range(3)],
        nodes_nodeids=[0, 1, 2] * len(trees),
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * len(trees),
        nodes_featureids=[x for stump in _STUMPS for x in (stump[0], 0, 0)],
        nodes_values=[x for stump in _STUMPS for x in (stump[1], 0.0, 0.0)],
        nodes_missing_value_tracks_true=[x for stump in _STUMPS for x in (int(stump[2]), 0, 0)],
        nodes_truenodeids=[1, 0, 0] * len(trees),
        nodes_falsenodeids=[2, 0, 0] * len(trees),
        **dict(zip(names, zip(*weights, strict=True), strict=True)),
        **name_classes(classes),
    )
    return save_classifier(path, [forest], [declare("X", FLOAT, 4)], classes, zip_map)


def predict_forest(rows, classes=CLASSES):
    """Give the labels and the probabilities of rows of four numbers, with None or NaN for a gap."""
    leaves = [
        [
            left if (passes if np.isnan(row[column]) else row[column] <= limit) else right
            for column, limit, passes, left, right in _STUMPS
        ]
        for row in np.array(rows, float)
    ]
    return _pick(np.mean(leaves, axis=1), classes)


def write_tfidf(path, classes=CLASSES, zip_map=True, **normalizing):
    """One input, text [N, 1]. As in skl2onnx's graphs, lowering asks for the default locale."""
    node = helper.make_node
    normalizing = {"case_change_action": "LOWER", "is_case_sensitive": 0} | normalizing
    nodes = [
        node("Reshape", ["text", "flat"], ["texts"]),
        node("StringNormalizer", ["texts"], ["lowered"], **normalizing),
        node(
            "Tokenizer",
            ["lowered"],
            ["tokens"],
            domain="com.microsoft",
            mark=0,
            mincharnum=1,
            pad_value="#",
            tokenexp=r"[\pL\pN_]+",
        ),
        node("Flatten", ["tokens"], ["rows"]),
        node(
            "TfIdfVectorizer",
            ["rows"],
            ["counts"],
            mode="TF",
            min_gram_length=1,
            max_gram_length=1,
            max_skip_count=0,
            ngram_counts=[0],
            ngram_indexes=range(len(WORDS)),
            pool_strings=WORDS,
        ),
        node("Mul", ["counts", "idf"], ["weighted"]),
        make_ml("Normalizer", ["weighted"], ["features"], norm="L2"),
        _make_linear(classes, len(WORDS)),
    ]
    inputs, constants = [declare("text", STRING, 1)], {"flat": [-1], "idf": np.float32(_IDF)}
    return save_classifier(path, nodes, inputs, classes, zip_map, **constants)


def predict_tfidf(texts, classes=CLASSES):
    counts = [[re.findall(r"\w+", text.lower()).count(word) for word in WORDS] for text in texts]
    weighted = np.array(counts) * _IDF
    lengths = np.linalg.norm(weighted, axis=1, keepdims=True)
    return _predict_linear(weighted / np.where(lengths, lengths, 1), classes)
