"""Converts table models with default options, and writes their libraries' answers beside them."""

import json
import sys
import warnings
from contextlib import redirect_stdout
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import onnxmltools
import onnxruntime as ort
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common.data_types import StringTensorType
from sklearn.base import clone

from tests.libraries.peers.table_models import FAULTS, NUMBERS, REFUSALS, TEXTS, draw, list_models

ODD_TEXTS = ["", "the", "THE", "?!", "good " * 300, "unheard of", "Very\tGOOD,bad;film"]


def shape_rows(model, rows):
    """Give the rows as this model's owner would pass them."""
    if model.data.endswith("texts"):
        return rows["text"].tolist()
    return rows.to_numpy() if model.data == "array" else rows


def make_gaps(rows, column, where):
    rows = rows.copy()
    rows[column] = rows[column].mask(where, "" if column in TEXTS else np.nan)
    return rows


def make_unknown(rows, column):
    """XGBoost refuses only a value that sorts last, and takes any other for the next one."""
    rows, kind = rows.assign(**{column: 99 if column == "tier" else "zoo"}), rows[column].dtype
    return rows.astype({column: "category"}) if kind == "category" else rows


def fit(model):
    rows, targets = draw(model, 400, seed=1)
    if model.has_gaps:
        random = np.random.default_rng(2)
        words = TEXTS if model.data == "frame" else list(model.categories or ())
        for column in [*NUMBERS[: model.gap_columns], *words[:1]]:
            rows = make_gaps(rows, column, random.random(len(rows)) < 0.15)
    stops = model.estimator.get_params().get("early_stopping_rounds")
    options = {"eval_set": [draw(model, 200, seed=4)]} if stops else {}
    with redirect_stdout(None):
        return clone(model.estimator).fit(shape_rows(model, rows), targets, **options), rows


def convert(model, estimator, rows, folder):
    library, types = type(estimator).__module__, [("input", FloatTensorType([None, rows.shape[1]]))]
    if library.startswith("lightgbm"):
        estimator.booster_.save_model(folder / "model.txt")
        return onnxmltools.convert_lightgbm(estimator, initial_types=types)
    if library.startswith("xgboost"):
        estimator.save_model(folder / "model.json")
        # The converter takes no names.
        unnamed = deepcopy(estimator)
        unnamed.get_booster().feature_names = None
        return onnxmltools.convert_xgboost(unnamed, initial_types=types)
    if model.data.endswith("texts"):
        return skl2onnx.to_onnx(estimator, initial_types=[("text", StringTensorType([None, 1]))])
    return skl2onnx.to_onnx(estimator, shape_rows(model, rows)[:1])


def ask(model, estimator, rows):
    """Give the rows as records, with the library's answers unless it refuses them."""
    cells = rows.astype(object).where(rows.notna(), None)
    cells = cells.where(cells.ne("" if "plan" in rows else None), None)
    found, x = {"records": cells.to_dict("records")}, shape_rows(model, rows)
    try:
        found["values" if model.is_regression else "labels"] = estimator.predict(x).tolist()
    except ValueError:
        return found
    if hasattr(estimator, "predict_proba") and model.target != "several":
        found["probabilities"] = estimator.predict_proba(x).tolist()
    return found


def ask_graph(path, rows, answers):
    """Give what onnxruntime answers for the file, in the form of the library's `answers`."""
    graph = onnx.load(path)
    for node in (x for x in graph.graph.node if x.op_type == "StringNormalizer"):
        node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    session = ort.InferenceSession(graph.SerializeToString())
    names = [x.name for x in session.get_inputs()]
    arrays = [rows[[x]].to_numpy() for x in rows] if len(names) > 1 else [rows.to_numpy()]
    labels, scores = session.run(None, dict(zip(names, arrays, strict=True)))
    found = {"labels": labels.tolist(), "probabilities": [list(x.values()) for x in scores]}
    return {key: found.get(key, value) for key, value in answers.items()}


def save_and_ask(model, folder):
    fault = FAULTS.get(folder.name)
    folder.mkdir(parents=True, exist_ok=True)
    estimator, seen = fit(model)
    (folder / "model.onnx").write_bytes(convert(model, estimator, seen, folder).SerializeToString())
    rows, _ = draw(model, 1000, seed=3)
    if "text" in rows:
        rows.loc[: len(ODD_TEXTS) - 1, "text"] = ODD_TEXTS
    few, everywhere = rows[:20], np.ones(20, bool)
    columns = [] if "text" in rows else rows
    is_classifier = not model.is_regression and model.target != "several"
    whole = ask(model, estimator, rows)
    return {
        "data": model.data,
        "classes": list(map(str, estimator.classes_)) if is_classifier else None,
        "whole": whole,
        "converted": fault and ask_graph(folder / "model.onnx", rows, whole),
        "fault": fault,
        "refusal": REFUSALS.get(folder.name),
        # The graph of such an encoder is that of one which raises an error.
        "refuses_unknown": "infrequent_if_exist" in map(str, estimator.get_params().values()),
        "gaps": {x: ask(model, estimator, make_gaps(few, x, everywhere)) for x in columns},
        "unknown": {
            x: ask(model, estimator, make_unknown(few, x))
            for x in [*TEXTS, *(model.categories or ())]
            if x in rows
        },
    }


def main(out, *names):
    warnings.simplefilter("ignore")
    models = list_models()
    for name in names or models:
        answers = save_and_ask(models[name], Path(out, name))
        Path(out, f"{name}.json").write_text(json.dumps(answers))
        print(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
