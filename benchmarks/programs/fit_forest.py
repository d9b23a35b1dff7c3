"""Fits a forest in scikit-learn, and saves it with new rows and its own answers to them."""

import sys
from pathlib import Path

import joblib
import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

TRAINING_ROWS, CLASSES = 5000, ("leaves", "stays", "upgrades")


def main(folder: Path, columns: int, rows: int) -> None:
    x, y = make_classification(
        TRAINING_ROWS + rows, columns, n_informative=12, n_classes=len(CLASSES), random_state=0
    )
    seen, new = np.split(x.round(4), [TRAINING_ROWS])
    forest = RandomForestClassifier(100, random_state=0)
    forest.fit(seen, np.take(CLASSES, y[:TRAINING_ROWS]))
    joblib.dump(forest, folder / "forest.joblib")
    # ndserve would drop a ZipMap, and only the peer would pay for it.
    graph = to_onnx(forest, np.float32(seen[:1]), options={"zipmap": False})
    (folder / "forest.onnx").write_bytes(graph.SerializeToString())
    np.savez(folder / "rows.npz", rows=new, shares=forest.predict_proba(new), classes=CLASSES)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
