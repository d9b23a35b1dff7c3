"""The model class that MLServer loads. It runs in MLServer's environment, not in ours."""

# mypy: disable-error-code="import-not-found, misc"
import base64

import numpy as np
import onnxruntime as ort
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class OnnxModel(MLModel):
    async def load(self) -> bool:
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = ort.InferenceSession(
            self.settings.parameters.uri, options, providers=["CPUExecutionProvider"]
        )
        self._shape = (-1, *self._session.get_inputs()[0].shape[1:])
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        [tensor] = payload.inputs
        if tensor.datatype == "BYTES":
            raw = b"".join(map(base64.b64decode, tensor.data))
            batch = np.frombuffer(raw, np.float32).reshape(self._shape)
        else:
            batch = NumpyCodec.decode_input(tensor)
        [result] = self._session.run(None, {"input": batch})
        return InferenceResponse(
            model_name=self.name, outputs=[NumpyCodec.encode_output("output", result)]
        )
