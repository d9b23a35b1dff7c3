"""Measures ndserve beside its peers. docs/performance.md has the method."""

import os

# Set before onnxruntime is imported; the servers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
