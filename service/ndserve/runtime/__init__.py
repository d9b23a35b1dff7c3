"""Runs ONNX graphs with onnxruntime. It knows nothing of layers or of DL4J."""
