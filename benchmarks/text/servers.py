"""The servers of vectors. Each gets the request that OpenAI's client would send."""

import base64
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.environments import install, same_version
from benchmarks.servers.ours import Ndserve
from benchmarks.servers.peer import PROGRAMS
from benchmarks.setups import HOST, Post, Setup
from benchmarks.text.corpus import SETTINGS
from benchmarks.workloads import Array, Workload

_INFINITY = "0.0.78"
_INFINITY_PACKAGES = (
    f"infinity-emb[server,torch]=={_INFINITY}",
    # With later releases, Infinity can use neither BetterTransformer nor Optimum's fusions.
    *("optimum==1.24.0", "transformers==4.48.3", "sentence-transformers==3.4.1"),
    # Optimum imports these. Infinity holds NumPy below 2, which a later pyarrow refuses.
    *("onnx==1.24.0", "datasets==5.0.1", "pyarrow==21.0.0"),
)


class _Embeddings(Setup):
    path = "/v1/embeddings"

    def request(self, workload: Workload) -> Post:
        texts = workload.sample.tolist()
        body = {"model": workload.name, "input": texts, "encoding_format": "base64"}
        return Post(self.path, "application/json", json.dumps(body).encode())

    def decode(self, body: bytes) -> Array:
        rows = json.loads(body)["data"]
        return np.stack([np.frombuffer(base64.b64decode(x["embedding"]), "<f4") for x in rows])


class NdserveText(_Embeddings, Ndserve):
    setting = "OpenAI's API, defaults"

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        flags = [f"--set=text.{key}={json.dumps(value)}" for key, value in SETTINGS.items()]
        return [*super().prepare(workload, folder, port), *flags]


@dataclass(frozen=True)
class Infinity(_Embeddings):
    runtime: str
    model: Path

    server, path, ready_path = f"Infinity {_INFINITY}", "/embeddings", "/health"

    @property
    def setting(self) -> str:
        return self.runtime

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        # Infinity takes OpenVINO where onnxruntime has it.
        name, runtime = "infinity", same_version("onnxruntime")
        if self.runtime == "openvino":
            name, runtime = "infinity-openvino", "onnxruntime-openvino==1.24.1"
        python = install(name, [*_INFINITY_PACKAGES, runtime], with_torch=True) / "python"
        engine = "torch" if self.runtime == "torch" else "optimum"
        # With Optimum it finds a local graph only in the folder that it starts in.
        shutil.copytree(self.model, folder, dirs_exist_ok=True)
        return [
            *("env", "INFINITY_ANONYMOUS_USAGE_STATS=0", "HF_HUB_OFFLINE=1", "OMP_NUM_THREADS=1"),
            # It keeps its optimized graph here, and would reuse one from an earlier run.
            f"HF_HOME={folder / 'hub'}",
            *(str(python), str(PROGRAMS / "on_infinity.py"), "v2", f"--engine={engine}"),
            *("--model-id=.", f"--served-model-name={workload.name}"),
            *("--device=cpu", "--dtype=float32", "--pooling-method=mean", "--no-model-warmup"),
            *(f"--host={HOST}", f"--port={port}", "--log-level=warning"),
        ]
