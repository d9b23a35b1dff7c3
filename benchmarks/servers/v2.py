"""The Open Inference Protocol with Triton's binary tensors, both ways."""

import json

import numpy as np

from benchmarks.setups import Post, Setup
from benchmarks.workloads import Array, Workload


class V2Binary(Setup):
    def request(self, workload: Workload) -> Post:
        sample = workload.sample
        tensor = {"name": "input", "datatype": "FP32", "shape": sample.shape}
        call = {
            "inputs": [tensor | {"parameters": {"binary_data_size": sample.nbytes}}],
            "parameters": {"binary_data_output": True},
        }
        head = json.dumps(call).encode()
        # Triton runs on the body's own bytes, and unaligned values are summed slowly and roughly.
        head += b" " * (-len(head) % sample.itemsize)
        return Post(
            f"/v2/models/{workload.name}/infer",
            "application/octet-stream",
            head + sample.tobytes(),
            {"Inference-Header-Content-Length": str(len(head))},
        )

    def decode(self, body: bytes) -> Array:
        # Latin-1 keeps one character to a byte, so the JSON's end is where the tensor starts.
        head, end = json.JSONDecoder().raw_decode(body.decode("latin-1"))
        [output] = head["outputs"]
        return np.frombuffer(body[end:], np.float32).reshape(output["shape"])
