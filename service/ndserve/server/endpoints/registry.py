"""Finds the endpoint that an HTTP path leads to."""

import importlib
import pkgutil
import re
from functools import lru_cache
from typing import Any, NamedTuple

from ndserve.core.errors import NdserveError, make_printable
from ndserve.server import endpoints
from ndserve.server.endpoints.endpoint import Endpoint
from ndserve.server.endpoints.foreign import FOREIGN
from ndserve.server.endpoints.infer import RestInferEndpoint
from ndserve.server.endpoints.native import NATIVE
from ndserve.server.endpoints.openai import OpenAiEndpoint

# A task's endpoint needs no listing: every module of this package is imported.
for _module in pkgutil.iter_modules(endpoints.__path__):
    importlib.import_module(f"{endpoints.__name__}.{_module.name}")

# A pattern's first group is the model, and any second one is its version.
_PATHS: dict[str, type[Endpoint[Any]]] = {
    **FOREIGN,
    **{f"/models/([^/]+)/{route}": endpoint for route, endpoint in NATIVE.items()},
    "/v2/models/([^/]+)(?:/versions/([^/]+))?/infer": RestInferEndpoint,
}


class Target(NamedTuple):
    endpoint: type[Endpoint[Any]]
    # This is empty where the body names the model.
    model: str = ""
    version: str | None = None


@lru_cache(64)
def find_target(path: str) -> Target | None:
    """Find what a POST to this path asks for, if that is a task."""
    found = ((endpoint, re.fullmatch(pattern, path)) for pattern, endpoint in _PATHS.items())
    return next((Target(endpoint, *match.groups()) for endpoint, match in found if match), None)


def describe_error(path: str, error: NdserveError) -> dict[str, Any]:
    """Give an error's body, in the form of the API that the path belongs to."""
    message = make_printable(str(error))
    endpoint = FOREIGN.get(path, OpenAiEndpoint if path.startswith("/v1/") else None)
    return endpoint.describe_error(error, message) if endpoint else {"error": message}
