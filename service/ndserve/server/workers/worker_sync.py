"""One of several workers, which agree through a shared folder on commands and readiness."""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future
from typing import Any

import msgspec
from msgspec.structs import replace
from prometheus_client.registry import Collector

from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.lifecycle import Action
from ndserve.server.repository.loader import Loader
from ndserve.server.repository.reports import Report
from ndserve.server.repository.scrape import Scrape
from ndserve.server.shared_folder import SharedFolder

_POLL_SECONDS = 0.1
# A report on many models takes a while, and may have this share of the time.
_MOST_SHARE = 0.03

log = logging.getLogger("ndserve")


class _Command(msgspec.Struct, frozen=True):
    serial: int
    name: str
    action: Action


class WorkerSync(ModelHost):
    def __init__(self, loader: Loader, shared: SharedFolder, index: int, **options: Any) -> None:
        super().__init__(loader, **options)
        self._shared, self._index = shared, index
        self._restarts = self._count_restarts()
        self._applying: dict[str, tuple[int, Future[str | None]]] = {}
        self._applied: dict[str, tuple[int, str | None]] = {}
        self._posted = b""
        # A replacement takes no request until it can answer for every model that the others can.
        self.accepting = threading.Event()
        self._born = time.monotonic_ns()
        if not self._restarts:
            self.accepting.set()
        else:
            last = shared.read("last", index)
            self._inherit(
                self._list_accepting() or [msgspec.json.decode(last or b"{}", type=Report)]
            )

    def start(self) -> None:
        super().start()
        threading.Thread(target=self._synchronize, name="ndserve-sync", daemon=True).start()

    def read_reports(self) -> list[Report]:
        """Its own is read from the folder too, so that every worker gives the same answer."""
        notes = (self._shared.read("report", index) for index in range(self._shared.workers))
        # An empty report is from a worker that has yet to start, or one that has died.
        empty = Report(accepting=not self._restarts and not self._count_restarts())
        return [msgspec.json.decode(note, type=Report) if note else empty for note in notes]

    def scrape(self) -> Collector:
        return Scrape(
            self.metrics, self._shared.folder, self.read_reports(), self._count_restarts()
        )

    async def _broadcast(self, name: str, action: Action) -> str | None:
        serial = time.monotonic_ns()
        self._shared.write("command", name, msgspec.json.encode(_Command(serial, name, action)))
        while True:
            await asyncio.sleep(_POLL_SECONDS / 4)
            # Another command for this model may have taken the place of ours.
            command = msgspec.json.decode(self._shared.read("command", name), type=_Command)
            if command.action != action:
                return f"it was {command.action}ed meanwhile"
            done = [r.applied.get(name, (0, None)) for r in self.read_reports() if r.accepting]
            if all(last == command.serial for last, _ in done):
                return next((error for _, error in done if error), None)

    def _load_first(self) -> None:
        for command in self._read_commands():
            if command.action == "unload":
                self.lifecycle.apply(command.name, command.action)
        super()._load_first()

    def _synchronize(self) -> None:
        while True:
            started = time.thread_time()
            # A full disk must not end this thread. The note is written again next time.
            try:
                self._take_commands()
                self._post_report()
            except Exception:
                log.exception("agreeing with the other workers failed")
                time.sleep(_POLL_SECONDS * 10)
            time.sleep(max(_POLL_SECONDS, (time.thread_time() - started) / _MOST_SHARE))

    def _take_commands(self) -> None:
        for name, (serial, task) in list(self._applying.items()):
            if task.done():
                del self._applying[name]
                self._applied[name] = serial, str(task.exception() or "") or task.result()
        for command in self._read_commands():
            last, _ = self._applied.get(command.name, (0, None))
            if command.serial != last and command.name not in self._applying:
                # A command from before its time was not about the files that are there now.
                is_new = command.serial > self._born
                task = self._commands.submit(
                    self.lifecycle.apply, command.name, command.action, force=is_new
                )
                self._applying[command.name] = command.serial, task
        restarts = self._count_restarts()
        if restarts != self._restarts and self.started.is_set():
            # A replacement serves what is on disk now, and so the others have to as well.
            self._restarts = restarts
            self._commands.submit(self.lifecycle.look, settle=False)

    def _post_report(self) -> None:
        others = [] if self.accepting.is_set() else self._list_accepting()
        if others:
            self._inherit(others)
        report = self._make_report()
        has_caught_up = all(report.serving >= other.serving for other in others)
        if report.started and not self._applying and has_caught_up:
            self.accepting.set()
        note = msgspec.json.encode(
            replace(report, accepting=self.accepting.is_set(), applied=self._applied)
        )
        if note != self._posted:
            self._shared.write("report", self._index, note)
            self._posted = note

    def _list_accepting(self) -> list[Report]:
        return [report for report in self.read_reports() if report.accepting]

    def _inherit(self, reports: list[Report]) -> None:
        """It is not ready without these models, and holds back files that lack their parts."""
        ours = self._make_report().serving
        self.lifecycle.inherited = {
            name: versions
            for report in reports
            for name, versions in report.served.items()
            if name not in ours
        }

    def _read_commands(self) -> list[_Command]:
        return [
            msgspec.json.decode(note, type=_Command) for note in self._shared.read_all("command")
        ]

    def _count_restarts(self) -> int:
        return int(self._shared.read("restarts", 0) or 0)
