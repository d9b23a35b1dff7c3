"""Times OpenVINO on one thread, once for each path that it is sent, and saves the output there."""

import json
import sys
import time

import numpy as np

# Importing OpenVINO reports to Intel through this package. Without it, OpenVINO takes the stub in
# openvino/tools/ovc/telemetry_stub.py, which does nothing.
sys.modules["openvino_telemetry"] = None

import openvino  # noqa: E402

_TYPES = {"float32": "f32", "bfloat16": "bf16"}


def main() -> None:
    graph, inputs, precision = sys.argv[1:]
    feeds, core = dict(np.load(inputs)), openvino.Core()
    model = core.read_model(graph)
    # Fixed shapes let it plan the whole run ahead.
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": _TYPES[precision]}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for file in map(json.loads, sys.stdin):
        started = time.perf_counter()
        outputs = request.infer(feeds)
        elapsed = time.perf_counter() - started
        np.save(file, outputs[0])
        print(json.dumps(elapsed * 1e3), flush=True)


if __name__ == "__main__":
    main()
