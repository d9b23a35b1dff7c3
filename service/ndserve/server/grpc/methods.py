"""The gRPC methods: who may call each, and the answers of those that run no model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ndserve.core.errors import InputError, NotFound, Unavailable, quoted, unknown
from ndserve.server.endpoints import v2_descriptions, v2_repository
from ndserve.server.endpoints.v2_descriptions import Description
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.lifecycle import Action
from ndserve.tasks.task import Permission

# It takes the request's message, and gives the response's fields.
Answer = Callable[[ModelHost, Any], Awaitable[Description]]

INFERENCE = "inference.GRPCInferenceService"
HEALTH = "grpc.health.v1.Health"

_EXTENSIONS = "classification", "model_configuration", "model_repository", "statistics"


@dataclass(frozen=True)
class Method:
    name: str
    # This is its label in the metrics, as for the same route over HTTP.
    route: str
    permission: Permission
    # Inference has none, since the pipeline answers it.
    answer: Answer | None
    service: str = INFERENCE

    def name_message(self, suffix: str) -> str:
        return f"{'Health' if self.service == HEALTH else ''}{self.name}{suffix}"


async def _check_health(host: ModelHost, message: Any) -> Description:
    """The whole server's health is its readiness, as in Triton. A probe may name a service."""
    checks = dict.fromkeys(["", INFERENCE, "readiness"], host.is_ready) | {"liveness": host.is_live}
    if message.service not in checks:
        raise NotFound(unknown("service", message.service, [name for name in checks if name]))
    return {"status": "SERVING" if checks[message.service]() else "NOT_SERVING"}


async def _check_live(host: ModelHost, _: Any) -> Description:
    return {"live": host.is_live()}


async def _check_ready(host: ModelHost, _: Any) -> Description:
    return {"ready": host.is_ready()}


async def _check_model(host: ModelHost, message: Any) -> Description:
    try:
        host.repository.find(message.name, message.version or None)
    except (InputError, Unavailable):
        return {"ready": False}
    return {"ready": True}


async def _describe_server(host: ModelHost, _: Any) -> Description:
    return v2_descriptions.describe_server(*_EXTENSIONS)


async def _describe_model(host: ModelHost, message: Any) -> Description:
    return await v2_descriptions.describe_model(host, message.name, message.version or None)


async def _describe_config(host: ModelHost, message: Any) -> Description:
    config = await v2_descriptions.describe_config(host, message.name, message.version or None)
    return {"config": config}


async def _describe_statistics(host: ModelHost, message: Any) -> Description:
    return v2_descriptions.describe_statistics(host, message.name or None, message.version or None)


async def _list_versions(host: ModelHost, message: Any) -> Description:
    _refuse_repository_name(message)
    return {"models": await v2_repository.list_versions(host, only_ready=message.ready)}


async def _apply_command(action: Action, host: ModelHost, message: Any) -> Description:
    _refuse_repository_name(message)
    v2_repository.check_parameters(entry.key for entry in message.parameters)
    await v2_repository.apply_command(host, message.model_name, action)
    return {}


def _refuse_repository_name(message: Any) -> None:
    if name := message.repository_name:
        raise InputError(f"got the repository_name {quoted(name)}; expected none, as there is one")


METHODS = (
    Method("Check", "health", "public", _check_health, HEALTH),
    Method("ServerLive", "health", "public", _check_live),
    Method("ServerReady", "health", "public", _check_ready),
    Method("ServerMetadata", "metadata", "caller", _describe_server),
    Method("ModelReady", "metadata", "caller", _check_model),
    Method("ModelMetadata", "metadata", "caller", _describe_model),
    Method("ModelConfig", "metadata", "caller", _describe_config),
    Method("ModelStatistics", "stats", "caller", _describe_statistics),
    Method("ModelInfer", "grpc", "caller", None),
    Method("RepositoryIndex", "repository", "admin", _list_versions),
    Method("RepositoryModelLoad", "repository", "admin", partial(_apply_command, "load")),
    Method("RepositoryModelUnload", "repository", "admin", partial(_apply_command, "unload")),
)
