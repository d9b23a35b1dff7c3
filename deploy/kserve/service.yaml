apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: digits
spec:
  predictor:
    model:
      modelFormat:
        name: dl4j
      protocolVersion: v2
      # A folder that holds the zip, and any model.toml and labels.txt.
      storageUri: pvc://models/digits
