"""Seeded data, and the estimators of scikit-learn, LightGBM and XGBoost that are fitted to it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, naive_bayes, preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier, XGBRFRegressor

NUMBERS = ["age", "monthly fee (€)", "2nd score", "größe", "visits/week"]
TEXTS = ["plan", "home town"]
# These have pandas' category type. Their order is not that of their values.
CATEGORIES = {
    "tier": [30, 10, 20],
    "region": ["west", "NA", "north east", "01", "south", "east", "abroad"],
    "grade": ["low", "middle", "high"],
}
WORDS = "good bad film plot the and not very Great AWFUL actor scene dull fun 10 x2".split()
FOREIGN_WORDS = "Été ÉTÉ naïve Größe ПЛОХО хорошо I a don't".split()
CLASSES = {
    "names": ["stays", "leaves", "upgrades"],
    "numbers": [7, -1, 30],
    "counted": [0, 1, 2],
    "two names": ["yes", "no"],
    "two numbers": [2, 1],
    "two counted": [0, 1],
}
# The converter's graph differs from its library here, and nothing in the file shows it.
FAULTS = {
    "histogram-rounded": "a threshold is rounded onto a value",
    "lightgbm-rounded-floats": "a threshold is rounded onto a value",
    "mixed-rounded": "scaling in float32 moves a value across a threshold",
    "tfidf-pairs-stop-words": "stop words stay, and part the pairs",
}

# The files show a fault that cannot be mended. The refusal of the load or a task has these words.
REFUSALS = {
    "discriminant-pipeline": "LinearDiscriminantAnalysis",
    "discriminant-pipeline-doubles": "LinearDiscriminantAnalysis",
    "indicator": "add_indicator",
    "indicator-forest": "add_indicator",
    "indicator-mixed": "add_indicator",
    "lightgbm-linear": "linear_tree",
    "xgboost-labels": "several targets",
    "xgboost-foreign-categories": "not ASCII",
}


class Model(NamedTuple):
    estimator: object
    # This is a key of CLASSES, "value" or one of the like in `draw`, or "several" for two lists of
    # classes.
    target: str = "names"
    # This is "array", "named" for an array with names, "frame", "texts" or "foreign texts".
    data: str = "array"
    # It is fitted to data with gaps.
    has_gaps: bool = False
    dtype: str = "float32"
    # With few digits, values fall on the trees' thresholds.
    digits: int = 6
    # These many of its numbers have the gaps.
    gap_columns: int = 2
    # A "named" array has these columns of CATEGORIES too, among its numbers.
    categories: dict | None = None

    @property
    def is_regression(self):
        return self.target in ("value", "values", "size", "share")


def draw(model, count, seed):
    """Give rows with no gaps, and their targets."""
    random = np.random.default_rng(seed)
    if model.data.endswith("texts"):
        words = WORDS + FOREIGN_WORDS * (model.data == "foreign texts")
        picks = [random.integers(len(words), size=random.integers(12)) for _ in range(count)]
        rows = pd.DataFrame({"text": [" ".join(words[i] for i in x) + "." for x in picks]})
        signal = np.array([np.bincount(x, minlength=len(words)) for x in picks])
    else:
        signal = random.normal(size=(count, len(NUMBERS))).round(model.digits).astype(model.dtype)
        rows = pd.DataFrame(signal, columns=NUMBERS)
    if model.data == "frame":
        rows["age"] = rows["age"] * 12 + 40
        rows["visits/week"] = random.integers(5, size=count)
        rows["plan"] = np.array(["basic", "plus", "pro"], object)[(signal[:, 0] > 0) * 1]
        rows.loc[signal[:, 1] > 0.5, "plan"] = "pro"
        rows["home town"] = random.choice(["Köln", "New York", "Oslo"], count).astype(object)
    for place, (name, values) in enumerate((model.categories or {}).items()):
        shares = np.arange(len(values)) % 3 + 1.0
        codes = random.choice(len(values), count, p=shares / shares.sum())
        column = pd.Categorical.from_codes(codes, values, ordered=name == "grade")
        rows.insert(2 * place + 1, name, column if model.data == "named" else column.astype(object))
        signal = np.column_stack([signal, 3 * np.cos(2 * codes)])
    scores = signal @ np.random.default_rng(0).normal(size=(signal.shape[1], 3))
    scores += random.normal(size=scores.shape)
    if model.is_regression:
        share = 1 / (1 + np.exp(-scores[:, 0]))
        kinds = {"value": scores[:, 0], "values": scores, "size": 2 * share, "share": share}
        return rows, kinds[model.target]
    if model.target == "flags":
        return rows, (scores > 0) * 1
    if model.target == "several":
        return rows, np.column_stack([scores.argmax(axis=1) + 1, (scores[:, 0] > 0) * 5])
    classes = np.array(CLASSES[model.target])
    return rows, classes[scores[:, : len(classes)].argmax(axis=1)]


def _mix(last, encoder=None, fills=True):
    """The first two numbers have an imputer, and so has the first text if `fills`."""
    encoder = encoder or preprocessing.OneHotEncoder(handle_unknown="ignore")
    text_imputer = SimpleImputer(missing_values="", strategy="most_frequent")
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), NUMBERS[:2]),
        (preprocessing.MinMaxScaler(), NUMBERS[2:4]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), NUMBERS[4:]),
        (make_pipeline(text_imputer, encoder) if fills else encoder, TEXTS[:1]),
        (encoder, TEXTS[1:]),
    )
    return make_pipeline(columns, last)


def _list_families():
    """Each of these classifiers is fitted to three classes and to two."""
    logistic, few = linear_model.LogisticRegression, {"n_estimators": 20, "random_state": 0}
    pair = [("a", logistic()), ("b", DecisionTreeClassifier(max_depth=3, random_state=0))]
    return {
        "tree": DecisionTreeClassifier(max_depth=6, random_state=0),
        "forest": ensemble.RandomForestClassifier(min_samples_leaf=3, **few),
        "extra-trees": ensemble.ExtraTreesClassifier(min_samples_leaf=3, **few),
        "boosting": ensemble.GradientBoostingClassifier(**few),
        "histogram": ensemble.HistGradientBoostingClassifier(max_iter=20),
        "adaboost": ensemble.AdaBoostClassifier(**few),
        "bagging": ensemble.BaggingClassifier(logistic(), n_estimators=3, random_state=0),
        "voting": ensemble.VotingClassifier(pair, voting="soft", flatten_transform=False),
        "hard-voting": ensemble.VotingClassifier(pair, flatten_transform=False),
        "stacking": ensemble.StackingClassifier(pair),
        "logistic": logistic(),
        "one-vs-rest": OneVsRestClassifier(logistic()),
        "one-vs-rest-svc": OneVsRestClassifier(svm.LinearSVC()),
        "sgd": linear_model.SGDClassifier(loss="log_loss", alpha=0.01, random_state=0),
        "sgd-hinge": linear_model.SGDClassifier(random_state=0),
        "sgd-huber": linear_model.SGDClassifier(loss="modified_huber", alpha=0.1, random_state=0),
        "ridge": linear_model.RidgeClassifier(),
        "discriminant": LinearDiscriminantAnalysis(),
        "linear-svc": svm.LinearSVC(),
        "svc": svm.SVC(),
        "svc-probability": svm.SVC(probability=True, random_state=0),
        "calibrated": CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        "mlp": MLPClassifier((16,), max_iter=100, random_state=0),
        "knn": KNeighborsClassifier(),
        "knn-distance": KNeighborsClassifier(weights="distance"),
        "gaussian-bayes": naive_bayes.GaussianNB(),
        "bernoulli-bayes": naive_bayes.BernoulliNB(),
        "lightgbm": LGBMClassifier(verbose=-1, **few),
    }


def _list_options():
    """These boosters have categories, or options that their converter may drop."""
    few = {"n_estimators": 20, "random_state": 0}
    light, bagged = (
        {"verbose": -1, **few},
        {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
    )
    coded = {"enable_categorical": True, **few}
    stopping = {"n_estimators": 60, "early_stopping_rounds": 2, "learning_rate": 0.5}
    unordered = {name: CATEGORIES[name] for name in ("tier", "region")}
    foreign = {"region": ["Köln", "Zürich", "Oslo"]}

    def fit_to(categories, estimator, target, **others):
        return Model(estimator, target, "named", True, categories=categories, **others)

    zeros = {"dtype": "float64", "digits": 0}
    models = {
        "lightgbm-categories": fit_to(unordered, LGBMClassifier(**light), "names"),
        "lightgbm-ordered": fit_to(CATEGORIES, LGBMRegressor(**light), "value"),
        "lightgbm-foreign-categories": fit_to(foreign, LGBMClassifier(**light), "two names"),
        "lightgbm-zeros": fit_to(
            None, LGBMClassifier(zero_as_missing=True, **light), "names", **zeros
        ),
        "lightgbm-zeros-categories": fit_to(
            CATEGORIES, LGBMClassifier(zero_as_missing=True, **light), "two names", **zeros
        ),
        "xgboost-categories": fit_to(CATEGORIES, XGBClassifier(**coded), "counted"),
        "xgboost-categories-regressor": fit_to(unordered, XGBRegressor(**coded), "value"),
        "xgboost-foreign-categories": fit_to(foreign, XGBClassifier(**coded), "counted"),
    }
    others = {
        "lightgbm-no-missing": (LGBMClassifier(use_missing=False, **light), "names"),
        "lightgbm-sigmoid": (LGBMClassifier(sigmoid=0.5, **light), "two numbers"),
        "lightgbm-one-vs-all": (
            LGBMClassifier(objective="multiclassova", sigmoid=2, **light),
            "names",
        ),
        "lightgbm-forest": (LGBMClassifier(**bagged, **light), "numbers"),
        "lightgbm-forest-binary": (LGBMClassifier(**bagged, **light), "two names"),
        "lightgbm-forest-poisson": (LGBMRegressor(objective="poisson", **bagged, **light), "size"),
        "lightgbm-dart": (LGBMClassifier(boosting_type="dart", **light), "names"),
        "lightgbm-root": (LGBMRegressor(reg_sqrt=True, **light), "value"),
        "lightgbm-tweedie": (LGBMRegressor(objective="tweedie", **light), "size"),
        "lightgbm-stopped": (LGBMClassifier(verbose=-1, **stopping), "names"),
        "lightgbm-linear": (LGBMRegressor(linear_tree=True, **light), "value"),
        "xgboost-forest": (XGBRFClassifier(**few), "counted"),
        "xgboost-forest-binary": (XGBRFClassifier(**few), "two counted"),
        "xgboost-forest-regressor": (XGBRFRegressor(**few), "value"),
        "xgboost-softmax": (XGBClassifier(objective="multi:softmax", **few), "counted"),
        "xgboost-two-margins": (
            XGBClassifier(objective="multi:softmax", num_class=2, **few),
            "two counted",
        ),
        "xgboost-hinge": (XGBClassifier(objective="binary:hinge", **few), "two counted"),
        "xgboost-logistic": (XGBRegressor(objective="reg:logistic", **few), "share"),
        "xgboost-poisson": (XGBRegressor(objective="count:poisson", **few), "size"),
        "xgboost-cox": (XGBRegressor(objective="survival:cox", n_estimators=3), "size"),
        "xgboost-ranking": (XGBRegressor(objective="rank:pairwise", **few), "size"),
        "xgboost-targets": (XGBRegressor(**few), "values"),
        "xgboost-stopped": (XGBClassifier(**stopping), "counted"),
        "xgboost-stopped-regressor": (XGBRegressor(**stopping), "value"),
        "xgboost-labels": (XGBClassifier(**few), "flags"),
    }
    return models | {name: fit_to(None, *pair) for name, pair in others.items()}


def list_models():
    logistic, few = linear_model.LogisticRegression, {"n_estimators": 20, "random_state": 0}
    forest = ensemble.RandomForestClassifier(min_samples_leaf=3, **few)
    lightgbm, families = LGBMClassifier(verbose=-1, **few), _list_families()
    targets = [("names", "two numbers"), ("numbers", "two names")]
    models = {
        f"{name}{suffix}": Model(estimator, target)
        for place, (name, estimator) in enumerate(families.items())
        for suffix, target in zip(("", "-binary"), targets[place % 2], strict=True)
    }
    ordinal = preprocessing.OrdinalEncoder()
    steps = SimpleImputer(), preprocessing.RobustScaler(), SelectKBest(k=4), PCA(3)
    with_text = make_column_transformer((TfidfVectorizer(), TEXTS[1]), ("passthrough", NUMBERS[:4]))
    reviews = TfidfVectorizer(ngram_range=(1, 2))
    flagging, discriminant = SimpleImputer(add_indicator=True), families["discriminant"]
    flagged = make_column_transformer(
        (flagging, NUMBERS[:2]), (preprocessing.OneHotEncoder(), TEXTS)
    )
    partly = clone(flagged).set_params(
        transformers=[("a", flagging, NUMBERS[:3]), flagged.transformers[1]]
    )

    def group_rare(**options):
        encoder = preprocessing.OneHotEncoder(**options)
        columns = make_column_transformer(
            (encoder, ["region", "grade"]), ("passthrough", NUMBERS[:2])
        )
        words = {name: CATEGORIES[name] for name in ("region", "grade")}
        return Model(make_pipeline(columns, logistic()), data="frame", categories=words)

    return (
        models
        | _list_options()
        | {
            "mixed-frequent": group_rare(min_frequency=0.1, handle_unknown="ignore"),
            "mixed-few-categories": group_rare(
                max_categories=3, handle_unknown="infrequent_if_exist"
            ),
            "indicator-all": Model(
                make_pipeline(flagging, logistic()), has_gaps=True, gap_columns=5
            ),
            "indicator-all-doubles": Model(
                make_pipeline(flagging, logistic()), has_gaps=True, dtype="float64", gap_columns=5
            ),
            "indicator-columns": Model(
                make_pipeline(flagged, families["mlp"]), "names", "frame", True
            ),
            "indicator-mixed": Model(make_pipeline(partly, logistic()), "names", "frame", True),
            "indicator-forest": Model(make_pipeline(flagging, forest), has_gaps=True),
            "discriminant-doubles": Model(discriminant, "two names", dtype="float64"),
            "discriminant-pipeline": Model(
                make_pipeline(preprocessing.StandardScaler(), discriminant), "two names"
            ),
            "one-vs-rest-kernel": Model(OneVsRestClassifier(svm.SVC())),
            "discriminant-pipeline-doubles": Model(
                make_pipeline(preprocessing.StandardScaler(), discriminant),
                "two names",
                dtype="float64",
            ),
            "one-vs-rest-sgd-binary": Model(
                OneVsRestClassifier(families["sgd-hinge"]), "two names"
            ),
            "one-vs-rest-kernel-binary": Model(OneVsRestClassifier(svm.SVC()), "two names"),
            "mixed-logistic": Model(_mix(logistic()), "names", "frame", True),
            "mixed-forest": Model(_mix(forest), "two names", "frame", True),
            "mixed-closed": Model(
                _mix(logistic(), preprocessing.OneHotEncoder(), False), data="frame"
            ),
            "mixed-ordinal": Model(_mix(forest, ordinal, False), "numbers", "frame"),
            "mixed-text": Model(make_pipeline(with_text, logistic()), data="frame"),
            "mixed-regressor": Model(_mix(linear_model.Ridge()), "value", "frame", True),
            "mixed-doubles": Model(_mix(logistic()), "names", "frame", True, "float64"),
            "mixed-forest-doubles": Model(_mix(forest), "names", "frame", True, "float64"),
            "mixed-rounded": Model(_mix(forest), "names", "frame", digits=1),
            "forest-default": Model(ensemble.RandomForestClassifier(random_state=0)),
            "forest-default-binary": Model(
                ensemble.RandomForestClassifier(random_state=0), "two names"
            ),
            "forest-rounded": Model(forest, digits=1),
            "forest-doubles": Model(forest, dtype="float64"),
            "forest-rounded-doubles": Model(forest, dtype="float64", digits=1),
            "logistic-doubles": Model(logistic(), dtype="float64"),
            "boosting-doubles": Model(families["boosting"], dtype="float64"),
            "svc-doubles": Model(families["svc-probability"], dtype="float64"),
            "regressor-doubles": Model(
                ensemble.RandomForestRegressor(**few), "value", dtype="float64"
            ),
            "histogram-rounded": Model(families["histogram"], digits=2),
            "lightgbm-rounded": Model(lightgbm, dtype="float64", digits=2),
            "lightgbm-rounded-floats": Model(lightgbm, digits=2),
            "xgboost-rounded": Model(XGBClassifier(**few), "counted", dtype="float64", digits=2),
            "indicator": Model(
                make_pipeline(SimpleImputer(add_indicator=True), logistic()), has_gaps=True
            ),
            "knn-imputer": Model(make_pipeline(KNNImputer(), logistic()), has_gaps=True),
            "steps": Model(make_pipeline(*steps, logistic()), has_gaps=True),
            "polynomial": Model(make_pipeline(preprocessing.PolynomialFeatures(), logistic())),
            "bins": Model(make_pipeline(preprocessing.KBinsDiscretizer(encode="ordinal"), forest)),
            "power": Model(make_pipeline(preprocessing.PowerTransformer(), logistic())),
            "forest-gaps": Model(forest, has_gaps=True),
            "histogram-gaps": Model(families["histogram"], has_gaps=True),
            "forest-several": Model(forest, "several"),
            "logistic-several": Model(MultiOutputClassifier(logistic()), "several"),
            "linear-regressor": Model(linear_model.LinearRegression(), "value"),
            "forest-regressor": Model(ensemble.RandomForestRegressor(**few), "value"),
            "boosting-regressor": Model(ensemble.GradientBoostingRegressor(**few), "value"),
            "svr": Model(svm.SVR(), "value"),
            "mlp-regressor": Model(MLPRegressor(max_iter=50, random_state=0), "value"),
            "knn-distance-regressor": Model(KNeighborsRegressor(weights="distance"), "value"),
            "knn-regressor": Model(KNeighborsRegressor(), "value"),
            "tfidf": Model(make_pipeline(TfidfVectorizer(), logistic()), data="texts"),
            "tfidf-pairs": Model(make_pipeline(reviews, logistic()), "two names", "texts"),
            "tfidf-stop-words": Model(
                make_pipeline(TfidfVectorizer(stop_words="english"), logistic()), data="texts"
            ),
            "tfidf-foreign": Model(
                make_pipeline(TfidfVectorizer(), logistic()), data="foreign texts"
            ),
            "tfidf-foreign-pairs": Model(make_pipeline(reviews, logistic()), data="foreign texts"),
            "tfidf-sublinear": Model(
                make_pipeline(TfidfVectorizer(sublinear_tf=True), logistic()), data="texts"
            ),
            "tfidf-pairs-stop-words": Model(
                make_pipeline(clone(reviews).set_params(stop_words="english"), logistic()),
                data="texts",
            ),
            "counts-bayes": Model(
                make_pipeline(CountVectorizer(), naive_bayes.MultinomialNB()), data="texts"
            ),
            "lightgbm-named": Model(lightgbm, "counted", "named"),
            "lightgbm-gaps": Model(lightgbm, "two counted", "named", True),
            "lightgbm-regressor": Model(LGBMRegressor(verbose=-1, **few), "value", "named", True),
            "xgboost": Model(XGBClassifier(**few), "counted"),
            "xgboost-binary": Model(XGBClassifier(**few), "two counted"),
            "xgboost-gaps": Model(XGBClassifier(**few), "counted", "named", True),
            "xgboost-regressor": Model(XGBRegressor(**few), "value", has_gaps=True),
        }
    )
