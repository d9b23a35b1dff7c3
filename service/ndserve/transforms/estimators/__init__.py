"""Reads and mends the graphs that skl2onnx and onnxmltools make of fitted estimators."""
