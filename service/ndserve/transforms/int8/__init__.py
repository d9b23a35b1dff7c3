"""Rewrites a float32 graph to multiply in int8, with standard operators that onnxruntime fuses."""
