"""All that a transport needs from one worker: its models, their state, and commands for them."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from prometheus_client.registry import Collector

from ndserve.runtime.devices import GPU_LOST
from ndserve.runtime.engine import Engine
from ndserve.runtime.memory import measure_resident
from ndserve.server.repository.budget import NoRoom
from ndserve.server.repository.lifecycle import Action, Lifecycle
from ndserve.server.repository.loader import Loader
from ndserve.server.repository.on_demand import RETRY_SECONDS, OnDemandLifecycle
from ndserve.server.repository.reports import Report, is_ready
from ndserve.server.repository.scrape import Scrape
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.scheduling.queue import ModelQueue

# A server that does not watch its files still looks at those of failed idle models this often.
_FAILED_SECONDS = 1.0

log = logging.getLogger("ndserve")


class ModelHost:
    """A server's only worker. `WorkerSync` is one of several."""

    def __init__(self, loader: Loader, *, watch_seconds: float | None, strict_ready: bool) -> None:
        kind = OnDemandLifecycle if loader.budget else Lifecycle
        self.lifecycle = kind(loader, allow_none=watch_seconds is not None)
        self.repository = self.lifecycle.repository
        self.limits, self.metrics = loader.limits, loader.metrics
        self.started = threading.Event()
        self.stopping = threading.Event()
        self._loader = loader
        self._watch_seconds = watch_seconds
        self._strict_ready = strict_ready
        # A command waits for its load, and so must not take a thread that anything else needs.
        self._commands = ThreadPoolExecutor(32, "ndserve-command")

    def start(self) -> None:
        """Load in the background, and then watch."""
        self._loader.log_device()
        threading.Thread(target=self._load_and_watch, name="ndserve-watch", daemon=True).start()

    def is_live(self) -> bool:
        return not GPU_LOST.is_set()

    def is_ready(self) -> bool:
        is_running = self.is_live() and not self.stopping.is_set()
        return is_running and is_ready(self.read_reports(), strict=self._strict_ready)

    def read_reports(self) -> list[Report]:
        """Give one for each worker."""
        return [self._make_report()]

    def scrape(self) -> Collector:
        return Scrape(self.metrics, None, self.read_reports(), 0)

    async def lease(
        self, name: str, version: str | None, holder: object
    ) -> tuple[VersionSlot, ModelQueue]:
        """Wait until a model is loaded, and keep it so until `holder` releases its slot.

        If its load fails, a lower version may take its place.
        """
        while True:
            slot = self.repository.find(name, version)
            if queue := slot.lease(holder) or await self._lease_after_load(slot, holder):
                return slot, queue
            await asyncio.sleep(RETRY_SECONDS)

    async def _lease_after_load(self, slot: VersionSlot, holder: object) -> ModelQueue | None:
        if slot.queue or not isinstance(self.lifecycle, OnDemandLifecycle):
            return None
        with slot.waiting(), suppress(NoRoom):
            await asyncio.shield(asyncio.wrap_future(self.lifecycle.start_load(slot)))
            return slot.lease(holder, has_waited=True)
        return None

    async def find_engine(self, name: str, version: str | None) -> Engine:
        """Give a model's engine for reading its card, and not for running it."""
        try:
            async with asyncio.timeout(self.limits.deadline_seconds):
                slot, queue = await self.lease(name, version, holder := object())
        except TimeoutError:
            raise NoRoom from None
        slot.release(holder)
        return queue.engine

    async def read_metadata(self, name: str, version: str | None) -> dict[str, Any]:
        """It loads only a version that has never been loaded."""
        while (metadata := self.repository.find(name, version).read_metadata()) is None:
            await self.find_engine(name, version)
        return metadata

    async def apply_command(self, name: str, action: Action) -> str | None:
        """Return when every worker has carried it out, with the reason if it failed."""
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._commands, self.lifecycle.find, name, action)
        return await self._broadcast(name, action)

    async def _broadcast(self, name: str, action: Action) -> str | None:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._commands, self.lifecycle.apply, name, action)

    def _make_report(self) -> Report:
        started, (models, served) = self.started.is_set(), self.lifecycle.describe()
        return Report(started=started, models=models, served=served, memory=measure_resident())

    def _load_and_watch(self) -> None:
        try:
            self._load_first()
        finally:
            self.started.set()
        if self._watch_seconds:
            self._repeat(self.lifecycle.look, self._watch_seconds)
        elif isinstance(self.lifecycle, OnDemandLifecycle):
            self._repeat(self.lifecycle.look_at_failed, _FAILED_SECONDS)

    def _repeat(self, look: Callable[[], None], seconds: float) -> None:
        while not self.stopping.wait(seconds):
            try:
                look()
            except Exception:
                log.exception("looking for changed models failed")

    def _load_first(self) -> None:
        self.lifecycle.load_all()
