"""All that a transport needs from one worker: its models, their state, and commands for them."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.registry import Collector

from ndserve.runtime.devices import GPU_LOST
from ndserve.server.repository.lifecycle import Action, Lifecycle
from ndserve.server.repository.loader import Loader
from ndserve.server.repository.reports import Report, is_ready
from ndserve.server.repository.scrape import Scrape, measure_memory

log = logging.getLogger("ndserve")


class ModelHost:
    """A server's only worker. `WorkerSync` is one of several."""

    def __init__(self, loader: Loader, *, watch_seconds: float | None, strict_ready: bool) -> None:
        self.lifecycle = Lifecycle(loader, allow_none=watch_seconds is not None)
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
        return Report(started=started, models=models, served=served, memory=measure_memory())

    def _load_and_watch(self) -> None:
        try:
            self._load_first()
        finally:
            self.started.set()
        while self._watch_seconds and not self.stopping.wait(self._watch_seconds):
            try:
                self.lifecycle.look()
            except Exception:
                log.exception("looking for changed models failed")

    def _load_first(self) -> None:
        self.lifecycle.load_all()
