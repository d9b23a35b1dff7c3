"""The model class that MLServer loads."""

import base64

from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput
from model import Model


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
