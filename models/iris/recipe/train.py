"""Fits the iris example, and records scikit-learn's own answers for the tests."""

import json
from pathlib import Path

import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FOLDER = Path(__file__).parents[1]
RECORDED = FOLDER.parents[1] / "tests/examples/recorded/iris.json"
COLUMNS = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
# These flowers are made up, so that no row of the data set is in the project.
SAMPLE = [[5.0, 3.3, 1.6, 0.3], [6.0, 2.8, 4.4, 1.3], [6.7, 3.0, 5.6, 2.2]]

iris = load_iris(as_frame=True)
flowers = iris.data.set_axis(COLUMNS, axis=1).astype("float32")
species = iris.target_names[iris.target]
x_train, x_test, y_train, y_test = train_test_split(
    flowers, species, test_size=50, stratify=species, random_state=0
)
pipeline = make_pipeline(make_column_transformer((StandardScaler(), COLUMNS)), LogisticRegression())
pipeline.fit(x_train, y_train)
print(f"{(pipeline.predict(x_test) == y_test).sum()} of {len(y_test)} test flowers are right")

(FOLDER / "model.onnx").write_bytes(to_onnx(pipeline, x_train[:1], name="iris").SerializeToString())
sample = pd.DataFrame(SAMPLE, columns=COLUMNS)
sample.to_csv(FOLDER / "sample.csv", index=False)
answers = {
    "labels": pipeline.predict(sample).tolist(),
    "probabilities": pipeline.predict_proba(sample).round(7).tolist(),
}
RECORDED.write_text(json.dumps(answers) + "\n")
