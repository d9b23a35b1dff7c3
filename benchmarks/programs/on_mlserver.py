"""The model classes that MLServer loads."""

import base64

import numpy as np
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput
from model import Model, open_session


class OnnxModel(MLModel):
    async def load(self) -> bool:
        self._model = Model(self.settings.parameters.uri)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        [tensor] = payload.inputs
        results = self._model.run([base64.b64decode(row) for row in tensor.data])
        rows = [base64.b64encode(row).decode() for row in results]
        output = ResponseOutput(name="output", datatype="BYTES", shape=[len(rows)], data=rows)
        return InferenceResponse(model_name=self.name, outputs=[output])


class OnnxForest(MLModel):
    async def load(self) -> bool:
        self._session = open_session(self.settings.parameters.uri)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        [tensor] = payload.inputs
        rows = np.array(tensor.data.root, np.float32).reshape(tensor.shape)
        [shares] = self._session.run(["probabilities"], {"X": rows})
        output = ResponseOutput(
            name="probabilities", datatype="FP32", shape=shares.shape, data=shares.ravel().tolist()
        )
        return InferenceResponse(model_name=self.name, outputs=[output])
