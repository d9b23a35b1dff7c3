"""Networks with what their owners keep around them, against DL4J's own answers."""

import json

import numpy as np
import pytest

import ndserve
from tests.support.paths import shared

pytestmark = pytest.mark.filterwarnings("ignore:ndserve ignores")

KEPT = "labels_and_normalizers_kept"


@pytest.mark.parametrize(
    ("case", "path", "settings"),
    [
        ("bilstm_padding_scaled_too", "", {"scale_padding": True}),
        ("churn_objects_in_zip", "", {}),
        ("classifier_fit_label", "", {}),
        ("double_epoch_seconds", "", {}),
        (KEPT, "kept/serializer", {}),
        (KEPT, "kept/write_model", {}),
        ("training_folders", "checkpoints", {}),
        ("training_folders", "early/bestModel.bin", {}),
    ],
)
def test_the_answer_is_dl4js(case, path, settings):
    folder = shared("dl4j-pipelines") / case
    recorded = json.loads((folder / "case.json").read_text())
    got = ndserve.load(folder / path, settings=settings).predict(recorded["inputs"])["output"]
    want = recorded["best"] if "best" in path else recorded["outputs"]["output"]
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (f"{KEPT}/kept/java_object", "normalizer as a Java object"),
        (f"{KEPT}/kept/object_in_zip", "normalizer as a Java object"),
        (f"{KEPT}/kept/split_files", "saved as bare arrays"),
        ("samediff_mlp", "is a SameDiff model"),
    ],
)
def test_what_cannot_be_honoured_is_refused(path, cause):
    with pytest.raises(ndserve.ModelError, match=cause):
        ndserve.load(shared("dl4j-pipelines") / path)
