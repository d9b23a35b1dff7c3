apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
spec:
  predictor:
    model:
      modelFormat:
        name: onnx
      # Without this, KServe gives an ONNX model to another runtime, such as Triton.
      runtime: ndserve
      protocolVersion: v2
      storageUri: pvc://models/iris
