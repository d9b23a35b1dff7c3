"""The servers of the forest. ndserve gets records by name, and MLServer a tensor by position."""

from pathlib import Path

import numpy as np
import orjson

from benchmarks.servers.mlserver import MLServer
from benchmarks.servers.ours import Ndserve
from benchmarks.setups import Post
from benchmarks.tables.forest import Forest
from benchmarks.workloads import Array


class NdserveRecords(Ndserve):
    setting = "a record in JSON, defaults"

    def prepare(self, workload: Forest, folder: Path, port: int) -> list[str]:
        return [*super().prepare(workload, folder, port), workload.naming_flag]

    def request(self, workload: Forest) -> Post:
        rows = workload.sample.tolist()
        records = [dict(zip(workload.columns, row, strict=True)) for row in rows]
        body = orjson.dumps({"inputs": records})
        return Post(f"/models/{workload.name}/predict", "application/json", body)

    def decode(self, body: bytes) -> Array:
        return np.array(orjson.loads(body)["outputs"]["probabilities"]["data"])

    def is_right(self, workload: Forest, body: bytes) -> bool:
        if not super().is_right(workload, body):
            return False
        return workload.has_right_labels(np.array(orjson.loads(body)["outputs"]["label"]["data"]))


class MLServerOnnx(MLServer):
    package, manner = "mlserver-sklearn", "onnxruntime, no workers"
    extras = (f"mlserver=={MLServer.version}", *MLServer.extras)
    # The forest is fitted here too, since only the same release can read its pickle.
    extras += ("scikit-learn==1.9.1", "skl2onnx==1.20.0")
    # These are the request's keys beside its inputs.
    options = ()

    def choose_runtime(self, workload: Forest) -> tuple[str, Path]:
        return "on_mlserver.OnnxForest", workload.file

    def request(self, workload: Forest) -> Post:
        rows = workload.sample
        data = rows.ravel().tolist()
        tensor = {"name": "X", "datatype": "FP32", "shape": rows.shape, "data": data}
        body = orjson.dumps(dict(self.options, inputs=[tensor]))
        return Post(f"/v2/models/{workload.name}/infer", "application/json", body)

    def decode(self, body: bytes) -> Array:
        [output] = orjson.loads(body)["outputs"]
        return np.array(output["data"])


class MLServerSklearn(MLServerOnnx):
    manner = "its scikit-learn runtime, no workers"
    options = (("outputs", [{"name": "predict_proba"}]),)

    def choose_runtime(self, workload: Forest) -> tuple[str, Path]:
        return "mlserver_sklearn.SKLearnModel", workload.file.with_suffix(".joblib")
