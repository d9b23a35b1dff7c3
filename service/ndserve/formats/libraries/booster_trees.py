"""Reads how LightGBM's model.txt or XGBoost's model.json makes an answer of its trees."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ndserve.core.errors import ModelError, quoted
from ndserve.formats.libraries.booster_categories import decode_xgboost
from ndserve.formats.libraries.boosters import read_booster_file
from ndserve.formats.model_files import LIGHTGBM_MODEL, XGBOOST_MODEL
from ndserve.transforms.estimators.boosters import Booster, Link, Tree
from ndserve.transforms.graphs import MALFORMED

_LINE = re.compile(r"^(\w++)=?([^\r\n]*+)", re.MULTILINE)
# The lowest bit of a decision_type marks a split by category, and these two say what a gap is.
_KIND_BITS, _ZERO_IS_GAP, _NAN_IS_GAP = 0b1101, 0b0100, 0b1000
_LIGHTGBM_LINKS: dict[Link, str] = {
    "identity": "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg",
    "exp": "poisson gamma tweedie",
    "sigmoid": "binary multiclassova cross_entropy",
    "softmax": "multiclass",
}
_XGBOOST_LINKS: dict[Link, str] = {
    "identity": "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror "
    "reg:absoluteerror reg:quantileerror binary:logitraw rank:pairwise rank:ndcg rank:map",
    "exp": "count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
    "sigmoid": "binary:logistic reg:logistic",
    "softmax": "multi:softprob multi:softmax",
    "step": "binary:hinge",
}


class _Tree(msgspec.Struct):
    left_children: list[int]
    # A leaf has its value here.
    split_conditions: list[float]
    tree_param: dict[str, str]

    def list_leaves(self) -> list[float]:
        return [self.split_conditions[n] for n, child in enumerate(self.left_children) if child < 0]


class _Model(msgspec.Struct):
    trees: list[_Tree] = []
    tree_info: list[int] = []
    gbtree_model_param: dict[str, str] = {}


class _Booster(msgspec.Struct):
    model: _Model | None = None
    # DART wraps another booster.
    gbtree: "_Booster | None" = None
    weight_drop: list[float] = []


class _Objective(msgspec.Struct):
    name: str


class _Learner(msgspec.Struct):
    gradient_booster: _Booster | None = None
    objective: _Objective | None = None
    learner_model_param: dict[str, str] = {}
    attributes: dict[str, str] = {}


class _File(msgspec.Struct):
    learner: _Learner | None = None


def read_boosters(paths: Sequence[Path]) -> list[Booster]:
    """Of two paths with one name, the later counts."""
    files, found = {path.name: path for path in paths}, []
    for name, read in (LIGHTGBM_MODEL, _read_lightgbm), (XGBOOST_MODEL, _read_xgboost):
        if name in files and (data := read_booster_file(files[name])):
            try:
                found.append(read(data))
            except (*MALFORMED, RecursionError) as error:
                raise ModelError(f"{name} is damaged: {quoted(str(error))}") from None
    return [booster for booster in found if booster and booster.trees]


def _find_link(objective: str, links: dict[Link, str]) -> Link | None:
    return next((link for link, names in links.items() if objective in names.split()), None)


def _read_lightgbm(data: bytes) -> Booster | None:
    parts = data.partition(b"\nend of trees")[0].decode(errors="replace").split("\nTree=")
    head, *trees = (dict(_LINE.findall(part)) for part in parts)
    if not trees:
        return None
    objective, *words = head.get("objective", "custom").split(" ")
    slope = next((float(x.partition(":")[2]) for x in words if x.startswith("sigmoid:")), 1.0)
    count, is_mean = int(head["num_tree_per_iteration"]), "average_output" in head
    factor = slope * count / len(trees) if is_mean else slope
    splits = {
        (int(column), int(kind) & _KIND_BITS)
        for x in trees
        for column, kind in zip(x["split_feature"].split(), x["decision_type"].split(), strict=True)
    }
    zeros = frozenset(column for column, kind in splits if kind == _ZERO_IS_GAP)
    options = {
        "zero_as_missing": bool(zeros),
        "sigmoid": slope != 1,
        'boosting = "rf"': is_mean,
        "reg_sqrt": "sqrt" in words,
    }
    lost = {
        "linear_tree": any(x.get("is_linear") == "1" for x in trees),
        "zero_as_missing in only some trees": any((x, _NAN_IS_GAP) in splits for x in zeros),
    }
    link = "identity" if objective == "custom" else _find_link(objective, _LIGHTGBM_LINKS)
    return Booster(
        LIGHTGBM_MODEL,
        [
            Tree(list(map(float, x["leaf_value"].split())), number % count, factor)
            for number, x in enumerate(trees)
        ],
        objective,
        "square" if "sqrt" in words else link,
        options=[name for name, is_set in options.items() if is_set],
        lost=[name for name, is_set in lost.items() if is_set],
        zero_gaps=zeros,
        width=len(head["feature_names"].split(" ")),
    )


def _read_xgboost(data: bytes) -> Booster | None:
    learner = decode_xgboost(data, _File).learner
    if not (learner and learner.objective and (booster := learner.gradient_booster)):
        return None
    model, sizes = (booster.gbtree or booster).model or _Model(), learner.learner_model_param
    factors = booster.weight_drop or [1.0] * len(model.trees)
    trees = [
        Tree(tree.list_leaves(), target, factor)
        for tree, target, factor in zip(model.trees, model.tree_info, factors, strict=True)
    ]
    link = _find_link(learner.objective.name, _XGBOOST_LINKS)
    bases = list(map(float, sizes["base_score"].strip("[]").split(",")))
    if link in ("exp", "sigmoid"):
        bases = [math.log(x if link == "exp" else x / (1 - x)) for x in bases]
    parallel = int(model.gbtree_model_param.get("num_parallel_tree", 1))
    per_round = parallel * len(set(model.tree_info))
    best = learner.attributes.get("best_iteration")
    options = {
        'booster = "dart"': any(x != 1 for x in factors),
        "num_parallel_tree": parallel > 1,
        # onnxruntime takes two bases for those of a single margin.
        "num_class = 2": sizes.get("num_class") == "2",
        "several targets": int(sizes.get("num_target", 1)) > 1,
    }
    has_vectors = any(int(x.tree_param.get("size_leaf_vector", 1)) > 1 for x in model.trees)
    return Booster(
        XGBOOST_MODEL,
        trees,
        learner.objective.name,
        link,
        bases,
        options=[name for name, is_set in options.items() if is_set],
        lost=["multi_output_tree"] * has_vectors,
        best_count=(int(best) + 1) * per_round if best else None,
    )
