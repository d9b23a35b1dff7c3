import os

# Some tests import onnxruntime before ndserve has had the chance to set this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    summary = "run the long form of each test that has one: more seeds, sizes and seconds"
    parser.addoption("--long", action="store_true", help=summary)
