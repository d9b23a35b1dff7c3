"""Reverse mode from ONNX to ONNX, and the explanations that are made from it."""
