"""One model of each kind, with a request for it and the answer that an outside reference gives."""

import json
import shutil

import numpy as np
from PIL import Image

from tests.support import tables
from tests.support.encoders import write_encoder
from tests.support.paths import MODELS, ROOT

RECORDED = ROOT / "tests/examples/recorded"
# Without a locale that knows É, lowering fails or leaves it, and the word is not found.
TEXTS = ["The old river ran past the small house.", "Un ÉTÉ: a GOOD film", "bad, bad people"]
# For each model, the file of its request and the route that takes it.
REQUESTS = {
    "digits": ("digit.png", "predict"),
    "shapes": ("scene.png", "detect"),
    "iris": ("flowers.csv", "predict"),
    "encoder": ("texts.json", "embed"),
    "reviews": ("texts.json", "predict"),
}
_TYPES = {"png": "image/png", "csv": "text/csv", "json": "application/json"}
_PIXELS_IN_A_CELL = 16


class Kinds:
    """Writes the models into `folder/models`, and the requests beside that folder."""

    def __init__(self, folder):
        self.folder, self.models = folder, folder / "models"
        shutil.copytree(MODELS, self.models)
        tables.write_tfidf(self.models / "reviews/model.onnx")
        self._encoder = write_encoder(self.models / "encoder")
        self._digits = np.load(RECORDED / "digits.npz")
        self._shapes = np.load(RECORDED / "shapes.npz")
        Image.fromarray(self._digits["input"][0].reshape(28, 28)).save(folder / "digit.png")
        Image.fromarray(self._shapes["input"][0].transpose(1, 2, 0)).save(folder / "scene.png")
        shutil.copy(MODELS / "iris/sample.csv", folder / "flowers.csv")
        (folder / "texts.json").write_text(json.dumps({"inputs": TEXTS}))

    def check(self, client, model):
        name, route = REQUESTS[model]
        response = client.post(
            f"/models/{model}/{route}",
            content=(self.folder / name).read_bytes(),
            headers={"content-type": _TYPES[name.partition(".")[2]]},
        )
        assert response.status_code == 200, response.text
        getattr(self, f"_check_{model}")(response.json())

    def _check_digits(self, answer):
        got = answer["outputs"]["output"]["data"]
        np.testing.assert_allclose(got, self._digits["output"][:1], rtol=1e-4, atol=1e-5)

    def _check_shapes(self, answer):
        boxes = self._shapes["boxes"]
        want = np.array(sorted(boxes[boxes[:, 0] == 0, 1:], key=lambda box: -box[1]))
        want[:, 2:] *= _PIXELS_IN_A_CELL
        got = [(box["class"], box["confidence"], *box["box"]) for box in answer["detections"][0]]
        np.testing.assert_allclose(got, want, atol=1e-3)

    def _check_iris(self, answer):
        recorded = json.loads((RECORDED / "iris.json").read_text())
        _check_classes(answer, recorded["labels"], recorded["probabilities"])

    def _check_encoder(self, answer):
        want = [self._encoder.embed(text) for text in TEXTS]
        np.testing.assert_allclose(answer["embeddings"]["data"], want, atol=1e-5)

    def _check_reviews(self, answer):
        _check_classes(answer, *tables.predict_tfidf(TEXTS))


def _check_classes(answer, labels, probabilities):
    outputs = answer["outputs"]
    assert outputs["output_label"]["data"] == labels
    np.testing.assert_allclose(outputs["output_probability"]["data"], probabilities, atol=1e-6)
