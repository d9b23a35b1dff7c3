"""ONNX files: foreign ones as a graph source, and our own exports."""
