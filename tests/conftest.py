import os

# Some tests import onnxruntime before ndserve has had the chance to set this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
