"""Builds the app."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from ndserve import __version__
from ndserve.api.failures import install_handlers
from ndserve.api.inference import Inference
from ndserve.api.routes import health_routes, model_routes
from ndserve.api.shortcut import PredictShortcut
from ndserve.errors import ModelError, quoted
from ndserve.folders import examples_folder, find_models
from ndserve.runtime.devices import choose_device, cuda_problem
from ndserve.serving.repository import Repository
from ndserve.settings import Device, check_keys

MAX_BODY_BYTES = 256 << 20

log = logging.getLogger("ndserve")


def create_app(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    *,
    device: Device = "auto",
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    strict_ready: bool = False,
    max_body_bytes: int = MAX_BODY_BYTES,
    wait: bool = True,
) -> FastAPI:
    """An app, to run or to mount, that serves the models at `paths`, or else the examples.

    `settings` has the keys of model.toml, and applies to every model. With `wait=False` the
    models load in the background, and the readiness route tells when they have.
    """
    given = [paths] if isinstance(paths, str | PathLike) else paths
    entries = find_models([Path(path) for path in given] or [examples_folder()])
    if name is not None:
        if len(entries) > 1 or not name or "/" in name:
            raise ModelError(
                f"the name {quoted(name)} needs exactly one model, and cannot be empty or hold a "
                f"slash; found {len(entries)} model(s)"
            )
        entries = [replace(entries[0], name=name)]
    check_keys(settings or {})
    chosen = choose_device(device)
    why = f" (not CUDA: {cuda_problem()})" if (device, chosen) == ("auto", "cpu") else ""
    log.info("device: %s%s", chosen, why)

    repository = Repository(entries, chosen, dict(settings or {}))
    if wait:
        repository.load_all()
    else:
        threading.Thread(target=repository.load_all, name="ndserve-load", daemon=True).start()

    app = FastAPIOffline(
        title="ndserve",
        version=__version__,
        redoc_url=None,
        # Swagger UI would otherwise send the schema's address to an online validator.
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    inference = Inference(repository, max_body_bytes)
    app.include_router(model_routes(repository, inference))
    app.include_router(health_routes(repository, strict_ready))
    # Added first, so that middleware which the app's user adds still sees every request.
    app.add_middleware(PredictShortcut, inference=inference)
    install_handlers(app)
    return app
