"""Symbolic tensors, the ONNX builder and the wiring of layers."""
