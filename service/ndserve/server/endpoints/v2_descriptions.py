"""The server and its models, in the words of the Open Inference Protocol and of Triton."""

from collections.abc import Sequence
from typing import Any

from ndserve.core import __version__
from ndserve.core.card import FREE
from ndserve.server.repository.host import ModelHost
from ndserve.server.scheduling.metrics import Statistics
from ndserve.wire.v2 import DATATYPES

Description = dict[str, Any]

_PLATFORM = "onnxruntime_onnx"
_PICTURE_AXES = 3
_STAGES = {
    "queue": "queue",
    "compute_input": "decode",
    "compute_infer": "run",
    "compute_output": "encode",
}


def describe_server(*extensions: str) -> Description:
    return {"name": "ndserve", "version": __version__, "extensions": extensions}


async def describe_model(host: ModelHost, name: str, version: str | None) -> Description:
    def describe(tensors: Sequence[Description]) -> list[Description]:
        return [
            {"name": x["name"], "datatype": DATATYPES[x["dtype"]], "shape": x["shape"]}
            for x in tensors
        ]

    inputs, outputs = _list_tensors(await host.read_metadata(name, version))
    served = [number for number, item in host.repository.versions(name).items() if item.slot]
    return {
        "name": name,
        "versions": [version] if version else served[::-1],
        "platform": _PLATFORM,
        "inputs": describe(inputs),
        "outputs": describe(outputs),
    }


async def describe_config(host: ModelHost, name: str, version: str | None) -> Description:
    """Where `max_batch_size` is not 0, `dims` leave out the batch axis."""
    metadata = await host.read_metadata(name, version)
    inputs, outputs = _list_tensors(metadata)
    has_rows = all(len(x["shape"]) > 1 and x["shape"][0] == FREE for x in (*inputs, *outputs))

    def describe(tensors: Sequence[Description]) -> list[Description]:
        return [
            {"name": x["name"], "data_type": _name_type(x["dtype"]), "dims": x["shape"][has_rows:]}
            for x in tensors
        ]

    def name_layout(tensor: Description) -> str:
        if metadata["image"] is None or len(tensor["dims"]) != _PICTURE_AXES:
            return "FORMAT_NONE"
        return "FORMAT_NHWC" if metadata["image"]["channels_last"] else "FORMAT_NCHW"

    return {
        "name": name,
        "platform": _PLATFORM,
        "backend": "onnxruntime",
        "max_batch_size": min(host.limits.max_rows, 2**31 - 1) if has_rows else 0,
        "input": [tensor | {"format": name_layout(tensor)} for tensor in describe(inputs)],
        "output": describe(outputs),
        "instance_group": [
            {"count": 1, "kind": "KIND_CPU" if metadata["device"] == "cpu" else "KIND_GPU"}
        ],
    } | ({"dynamic_batching": {}} if has_rows and metadata["batching"] else {})


def _list_tensors(metadata: Description) -> tuple[list[Description], list[Description]]:
    """Masks and state are left out, since tools fill every input that is listed."""
    return [x for x in metadata["inputs"] if not x["optional"]], metadata["outputs"]


def _name_type(dtype: str) -> str:
    return f"TYPE_{DATATYPES[dtype]}".replace("BYTES", "STRING")


def describe_statistics(host: ModelHost, name: str | None, version: str | None) -> Description:
    """Summed over the workers."""
    if name is not None:
        host.repository.find(name, version)
    found: dict[tuple[str, str], list[Statistics]] = {}
    for model in (model for report in host.read_reports() for model in report.models):
        for number, counts in model.statistics.items():
            if name in (None, model.name) and version in (None, number):
                found.setdefault((model.name, number), []).append(counts)
    return {"model_stats": [_sum_statistics(*key, parts) for key, parts in sorted(found.items())]}


def _sum_statistics(name: str, version: str, parts: list[Statistics]) -> Description:
    def total(field: str) -> Any:
        return sum(getattr(part, field) for part in parts)

    def of_batch(rows: int) -> Description:
        counts, times = zip(*(part.batches.get(rows, (0, 0.0)) for part in parts), strict=True)
        untimed = dict.fromkeys(
            ("compute_input", "compute_output"), _describe_duration(sum(counts), 0)
        )
        return {
            "batch_size": rows,
            "compute_infer": _describe_duration(sum(counts), sum(times)),
            **untimed,
        }

    successes = total("successes")
    return {
        "name": name,
        "version": version,
        "last_inference": int(max(part.last for part in parts) * 1e3),
        "inference_count": total("rows"),
        "execution_count": total("runs"),
        "inference_stats": {
            "success": _describe_duration(successes, total("success")),
            "fail": _describe_duration(total("failures"), total("failure")),
            **{
                stage: _describe_duration(successes, total(field))
                for stage, field in _STAGES.items()
            },
            **dict.fromkeys(("cache_hit", "cache_miss"), _describe_duration(0, 0)),
        },
        "batch_stats": [of_batch(n) for n in sorted(set().union(*(x.batches for x in parts)))],
    }


def _describe_duration(count: int, seconds: float) -> Description:
    return {"count": count, "ns": int(seconds * 1e9)}
