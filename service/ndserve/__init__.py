"""ndserve: serve Deeplearning4j and ONNX models with onnxruntime, with no JVM."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# onnxruntime sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from ndserve.core import __version__ as __version__
from ndserve.core.errors import (
    DeadlineMissed,
    DeviceError,
    Forbidden,
    InputError,
    ModelError,
    NdserveError,
    NotFound,
    StateConflict,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unreachable,
)
from ndserve.core.limits import Limits

if TYPE_CHECKING:
    from ndserve import layers
    from ndserve.client import AsyncClient, Client
    from ndserve.core.results import (
        Classification,
        Detection,
        Embeddings,
        Explanation,
        Prediction,
        Relevance,
        Results,
    )
    from ndserve.core.steps import Step
    from ndserve.formats.network import Network
    from ndserve.loading.models import load
    from ndserve.server.http.app import create_app
    from ndserve.tasks.model import Model


__all__ = [
    "AsyncClient",
    "Classification",
    "Client",
    "Detection",
    "Embeddings",
    "Explanation",
    "Limits",
    "Model",
    "Network",
    "Prediction",
    "Relevance",
    "Results",
    "Step",
    "create_app",
    "layers",
    "load",
    # The errors.
    "DeadlineMissed",
    "DeviceError",
    "Forbidden",
    "InputError",
    "ModelError",
    "NdserveError",
    "NotFound",
    "StateConflict",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Unreachable",
]

# These names are imported on first use, so that a program pays only for those that it needs.
_LAZY = {
    "ndserve.client": ["AsyncClient", "Client"],
    "ndserve.core.results": [
        *("Classification", "Detection", "Embeddings", "Explanation", "Prediction"),
        *("Relevance", "Results"),
    ],
    "ndserve.core.steps": ["Step"],
    "ndserve.formats.network": ["Network"],
    "ndserve.loading.models": ["load"],
    "ndserve.server.http.app": ["create_app"],
    "ndserve.tasks.model": ["Model"],
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("ndserve.layers")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'ndserve' has no attribute {name!r}")
