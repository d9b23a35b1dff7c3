"""Measures ndserve beside its peers. README.md in this folder has the method."""

import os

# Set before onnxruntime and the hub's client are imported; the servers inherit them.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
