import os

# Some tests import onnxruntime before ndserve has had the chance to set this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run tests/reliability at full length")
