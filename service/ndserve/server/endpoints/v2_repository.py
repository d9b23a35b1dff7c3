"""Triton's model repository extension, for both transports. They check the admin permission."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from ndserve.core.errors import InputError, ModelError, listed, quoted
from ndserve.core.limits import Limits
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.lifecycle import Action
from ndserve.server.repository.reports import merge_reports

STATES = {"ready": "READY", "idle": "READY", "loading": "LOADING", "failed": "UNAVAILABLE"}

_LARGEST_BODY = 1 << 16


def narrow_limits(limits: Limits) -> Limits:
    """Nothing can be uploaded, so a request has no reason to be large."""
    return replace(limits, max_body_bytes=_LARGEST_BODY)


def check_parameters(names: Iterable[str]) -> None:
    # No model has dependents here, so that flag, which Triton's client always sends, is moot.
    if others := set(names) - {"unload_dependents"}:
        raise InputError(
            f"got the parameters {listed(sorted(others))}; models and their settings cannot "
            "be uploaded, so put them in the repository's folder"
        )


async def list_versions(host: ModelHost, *, only_ready: bool) -> list[dict[str, str]]:
    """Give a row for every version, loaded or only on disk."""
    rows = {
        (model.name, v.version): _make_row(model.name, v.version, STATES[v.state], v.error or "")
        for model in merge_reports(host.read_reports())
        for v in model.versions
    }
    try:
        on_disk = await asyncio.to_thread(host.lifecycle.on_disk)
    except ModelError:
        on_disk = {}
    for name, entry in on_disk.items():
        for files in entry.versions:
            unseen = _make_row(name, files.version, "UNAVAILABLE", "not loaded")
            rows.setdefault((name, files.version), unseen)
    return [row for row in rows.values() if row["state"] == "READY" or not only_ready]


async def apply_command(host: ModelHost, name: str, action: Action) -> None:
    try:
        problem = await host.apply_command(name, action)
    except ModelError as error:
        problem = str(error)
    if problem:
        raise InputError(f"cannot {action} {quoted(name)}: {problem}")


def _make_row(name: str, version: str, state: str, reason: str) -> dict[str, str]:
    return {"name": name, "version": version, "state": state, "reason": reason}
