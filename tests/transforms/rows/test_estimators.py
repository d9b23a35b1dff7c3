"""The operators of ai.onnx.ml and of texts. onnxruntime bears out each verdict."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from ndserve.transforms.dataflow import find_sized_by_values, is_steady
from ndserve.transforms.rows import find_row_mixing
from tests.support import tables
from tests.transforms.rows.sketches import FLOAT, INT64, Sketch, observe

ML = {"domain": "ai.onnx.ml"}
WEIGHTS = np.random.default_rng(3).normal(size=12).tolist()
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def check(model, is_apart):
    cause = find_row_mixing(model)
    assert (cause is None) is is_apart, cause
    assert observe(model) == ("apart" if is_apart else "mixed")


def linear(g, x, count=3, transform="SOFTMAX"):
    attributes = {"coefficients": WEIGHTS[: 3 * count], "intercepts": WEIGHTS[:count]}
    classes = ["a", "b", "c"][: max(count, 2)]
    return g.LinearClassifier(
        x, outputs=2, classlabels_strings=classes, post_transform=transform, **attributes, **ML
    )


def machine(g, x, count=3, **attributes):
    pairs = count * (count - 1) // 2
    return g.SVMClassifier(
        x,
        outputs=2,
        classlabels_ints=range(count),
        kernel_type="RBF",
        kernel_params=[0.5, 0.0, 3.0],
        vectors_per_class=[1] * count,
        support_vectors=WEIGHTS[: 3 * count],
        coefficients=WEIGHTS[: count * (count - 1)],
        rho=WEIGHTS[:pairs],
        **attributes,
        **ML,
    )


def trees(g, x, kind, **attributes):
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.25, 0.75]}
    leaves = {f"{kind}_{key}": value for key, value in leaves.items()}
    add = g.TreeEnsembleClassifier if kind == "class" else g.TreeEnsembleRegressor
    return add(x, **STUMP, **leaves, **attributes, **ML)


def scan_distances(g, x, axis=1):
    """As skl2onnx's nearest neighbours do, it carries the batch and scans the stored rows."""
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["rows"], ["kept"]),
            helper.make_node("Sub", ["rows", "stored"], ["offsets"]),
            helper.make_node("Softmax", ["offsets"], ["shares"], axis=axis),
            helper.make_node("ReduceSumSquare", ["shares", g.store([1])], ["far"], keepdims=0),
        ],
        "body",
        [helper.make_tensor_value_info(name, FLOAT, None) for name in ("rows", "stored")],
        [helper.make_tensor_value_info(name, FLOAT, None) for name in ("kept", "far")],
    )
    _, distances = g.Scan(x, g.weights(5, 3), outputs=2, body=body, num_scan_inputs=1)
    return g.Transpose(distances)


def pick_classes(g, x, across=False):
    best = g.TopK(x, [2], outputs=2)[1]
    found = g.ArrayFeatureExtractor([5, 6, 7], g.Transpose(best) if across else best, **ML)
    return g.Reshape(found, [-1, 2])


def column(g, x):
    return g.Gather(x, 0, axis=1)


APART = {
    "linear": linear,
    "one logit": lambda g, x: linear(g, x, 1, "LOGISTIC"),
    "one margin": lambda g, x: linear(g, x, 1, "NONE"),
    "pairs": lambda g, x: machine(g, x, 4),
    "two classes": lambda g, x: machine(g, x, 2),
    "coupled": lambda g, x: machine(g, x, prob_a=WEIGHTS[:3], prob_b=WEIGHTS[3:6]),
    "forest": lambda g, x: trees(g, x, "class", outputs=2, classlabels_int64s=[4, 9]),
    "regression": lambda g, x: [
        trees(g, x, "target", n_targets=1),
        g.LinearRegressor(x, coefficients=WEIGHTS[:6], targets=2, **ML),
        g.SVMRegressor(x, coefficients=WEIGHTS[:3], rho=[1.0], kernel_params=[0.0] * 3, **ML),
    ],
    "columns": lambda g, x: [
        g.Normalizer(x, norm="L2", **ML),
        g.Scaler(x, offset=WEIGHTS[:3], scale=WEIGHTS[3:6], **ML),
        g.Scaler(column(g, x), offset=[1.0], scale=[2.0], **ML),
        g.Imputer(g.Log(x), imputed_value_floats=WEIGHTS[:3], replaced_value_float=np.nan, **ML),
        g.Binarizer(x, threshold=0.5, **ML),
        g.ArrayFeatureExtractor(x, [2, 0], **ML),
        g.FeatureVectorizer(x, x, inputdimensions=[2, 4], **ML),
    ],
    "codes": lambda g, x: [
        g.OneHotEncoder(codes := g.Cast(x, to=INT64), cats_int64s=[0, 1], **ML),
        g.LabelEncoder(codes, keys_int64s=[0, 1], values_strings=["a", "b"], **ML),
        g.CategoryMapper(codes, cats_int64s=[0, 1], cats_strings=["a", "b"], **ML),
    ],
    "classes": lambda g, x: [pick_classes(g, x)],
    "neighbours": lambda g, x: [
        scan_distances(g, x),
        g.CDist(x, g.weights(5, 3), metric="euclidean", domain="com.microsoft"),
    ],
}
MIXED = {
    "a column as one row": lambda g, x: g.Normalizer(column(g, x), norm="L1", **ML),
    "rows as columns": lambda g, x: g.Transpose(g.Normalizer(g.Transpose(x), norm="L1", **ML)),
    "a fill for each row": lambda g, x: g.Imputer(
        g.Mul(column(g, x), 0.0), imputed_value_floats=[1.0, 2.0], replaced_value_float=0.0, **ML
    ),
    "rows as features": lambda g, x: g.Add(x, g.ArrayFeatureExtractor(column(g, x), [0], **ML)),
    "indices across rows": lambda g, x: pick_classes(g, x, across=True),
    "a body across rows": lambda g, x: scan_distances(g, x, axis=0),
}


@pytest.mark.parametrize("name", APART)
def test_an_operator_keeps_the_rows_of_a_matrix_apart(name):
    g = Sketch()
    check(g.finish(*APART[name](g, g.input("N", 3))), is_apart=True)


@pytest.mark.parametrize("name", MIXED)
def test_an_operator_that_works_along_the_batch_is_found(name):
    g = Sketch()
    check(g.finish(MIXED[name](g, g.input("N", 3))), is_apart=False)


def count_words(pool=("good", "bad"), mark=0, between=lambda g, x: x, **normalizing):
    g = Sketch()
    texts = g.Reshape(g.input("N", 1, dtype=TensorProto.STRING), [-1])
    texts = g.StringNormalizer(texts, case_change_action="LOWER", locale="C", **normalizing)
    tokens = g.Tokenizer(
        texts, mark=mark, mincharnum=1, pad_value="#", tokenexp="[a-z]+", domain="com.microsoft"
    )
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    words = {"pool_strings": pool, "ngram_counts": [0], "ngram_indexes": range(len(pool))}
    return g.finish(g.TfIdfVectorizer(between(g, g.Flatten(tokens)), mode="TF", **lengths, **words))


def test_padded_tokens_may_be_counted():
    check(count_words(), is_apart=True)


@pytest.mark.parametrize(
    "options",
    [
        {"pool": ["good", "#"]},
        {"pool": ["good", "\x02"], "mark": 1},
        {"stopwords": ["the"]},
        {"between": lambda g, x: g.Slice(x, [-1], [9], [1])},
    ],
    ids=["padding", "marks", "stop words", "the last token"],
)
def test_a_text_that_would_depend_on_its_neighbours_is_not_batched(options):
    check(count_words(**options), is_apart=False)


def test_the_cost_of_texts_is_not_steady_and_stop_words_may_drop_rows(tmp_path):
    assert is_steady(onnx.load(tables.write_pipeline(tmp_path / "model.onnx")))
    assert not is_steady(plain := count_words())
    assert not find_sized_by_values(plain, ["v0"])
    dropping = count_words(stopwords=["the"])
    assert dropping.graph.output[0].name in find_sized_by_values(dropping, ["v0"])
