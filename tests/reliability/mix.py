"""Models of pictures, texts and records, and requests whose answers show whose they are."""

import asyncio
import collections
import io
import itertools
import random
from contextlib import contextmanager
from functools import cache

import numpy as np
from PIL import Image

from ndserve import Network, layers
from tests.support import raw
from tests.support.encoders import write_encoder
from tests.support.load import traffic
from tests.support.tables import predict_pipeline, write_pipeline
from tests.tasks.test_tables import draw_records
from tests.tasks.test_texts import draw_texts

# The references are slow, so these many texts and tables come round again.
_DIFFERENT = 500


class Mix:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        average = Network.stack([layers.GlobalPooling("avg")], (3, 16, 16))
        average.export(folder / "colour.onnx", {"image": {"channels": "rgb", "range": [0, 255]}})
        write_pipeline(folder / "pipeline.onnx")
        self._embed = cache(write_encoder(folder / "encoder").embed)
        self._texts = draw_texts(_DIFFERENT)
        self.answered = collections.Counter()
        self.askers = self.picture, self.text, self.records

    async def picture(self, connection, serial):
        colour = tuple(serial.to_bytes(3))
        Image.new("RGB", (40, 30), colour).save(file := io.BytesIO(), "PNG")
        request = raw.post("/models/colour/predict", file.getvalue(), "Content-Type: image/png")
        answer = await self._ask("pictures", connection, request)
        np.testing.assert_allclose(answer["outputs"]["output"]["data"], [colour], atol=1e-3)

    async def text(self, connection, serial):
        texts = [self._texts[(serial + n) % _DIFFERENT] for n in range(1 + serial % 3)]
        request = raw.post("/models/encoder/embed", {"inputs": texts})
        answer = await self._ask("texts", connection, request)
        expected = [self._embed(text) for text in texts]
        np.testing.assert_allclose(answer["embeddings"]["data"], expected, atol=1e-5)

    async def records(self, connection, serial):
        records, (labels, probabilities) = _draw_table(serial % _DIFFERENT)
        request = raw.post("/models/pipeline/predict", {"inputs": records})
        outputs = (await self._ask("records", connection, request))["outputs"]
        assert outputs["output_label"]["data"] == list(labels)
        np.testing.assert_allclose(outputs["output_probability"]["data"], probabilities, atol=1e-5)

    @contextmanager
    def asking(self, port, pause=0.01):
        """One caller for each kind goes on in the background."""
        serials = itertools.count()

        async def step(connection, number):
            await self.askers[number](connection, next(serials))
            await asyncio.sleep(pause)

        with traffic(port, len(self.askers), step):
            yield
        assert len(self.answered) == len(self.askers)

    async def _ask(self, kind, connection, request):
        answer = await connection.ask(request)
        assert answer.status == 200, answer
        self.answered[kind] += 1
        return answer.json()


@cache
def _draw_table(seed):
    records = list(draw_records(random.Random(seed), 1 + seed % 4))
    return records, predict_pipeline(records)
