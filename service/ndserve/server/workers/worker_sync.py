"""One of several workers, which agree through a board on orders, readiness and metrics."""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future

import msgspec
from msgspec.structs import replace
from prometheus_client.registry import Collector

from ndserve.server.repository.host import Service
from ndserve.server.repository.lifecycle import Action
from ndserve.server.repository.loader import Loader
from ndserve.server.repository.reports import Report
from ndserve.server.scheduling.metrics import Scrape
from ndserve.server.shared_folder import Board

_POLL_SECONDS = 0.1

log = logging.getLogger("ndserve")


class _Order(msgspec.Struct, frozen=True):
    serial: int
    name: str
    action: Action


class Crew(Service):
    def __init__(
        self,
        loader: Loader,
        board: Board,
        seat: int,
        *,
        watch_seconds: float | None,
        strict_ready: bool,
    ) -> None:
        super().__init__(loader, watch_seconds=watch_seconds, strict_ready=strict_ready)
        self._board, self._seat = board, seat
        self._restarts = self._count_restarts()
        self._obeying: dict[str, tuple[int, Future[str | None]]] = {}
        self._obeyed: dict[str, tuple[int, str | None]] = {}
        self._posted = b""
        # A replacement takes no request until it can answer for every model that the others can.
        self.accepting = threading.Event()
        self._born = time.monotonic_ns()
        if not self._restarts:
            self.accepting.set()
        else:
            last = board.read("last", seat)
            self._inherit(self._accepting() or [msgspec.json.decode(last or b"{}", type=Report)])

    def start(self) -> None:
        super().start()
        threading.Thread(target=self._follow_board, name="ndserve-board", daemon=True).start()

    def reports(self) -> list[Report]:
        """From the board, its own too, so that callers get one story from every worker."""
        notes = (self._board.read("report", seat) for seat in range(self._board.workers))
        # An empty seat is a worker that has yet to start, or one that has died.
        empty = Report(accepting=not self._restarts and not self._count_restarts())
        return [msgspec.json.decode(note, type=Report) if note else empty for note in notes]

    def scrape(self) -> Collector:
        return Scrape(self.metrics, self._board.folder, self.reports(), self._count_restarts())

    async def _carry_out(self, name: str, action: Action) -> str | None:
        serial = time.monotonic_ns()
        self._board.write("order", name, msgspec.json.encode(_Order(serial, name, action)))
        while True:
            await asyncio.sleep(_POLL_SECONDS / 4)
            # Another order for this model may have taken the place of ours.
            order = msgspec.json.decode(self._board.read("order", name), type=_Order)
            if order.action != action:
                return f"it was {order.action}ed meanwhile"
            done = [r.obeyed.get(name, (0, None)) for r in self.reports() if r.accepting]
            if all(last == order.serial for last, _ in done):
                return next((error for _, error in done if error), None)

    def _load_first(self) -> None:
        for order in self._read_orders():
            if order.action == "unload":
                self.lifecycle.obey(order.name, order.action)
        super()._load_first()

    def _follow_board(self) -> None:
        while True:
            # A full disk must not end this thread. The note is written again next time.
            try:
                self._take_orders()
                self._post_report()
            except Exception:
                log.exception("agreeing with the other workers failed")
                time.sleep(_POLL_SECONDS * 10)
            time.sleep(_POLL_SECONDS)

    def _take_orders(self) -> None:
        for name, (serial, task) in list(self._obeying.items()):
            if task.done():
                del self._obeying[name]
                self._obeyed[name] = serial, str(task.exception() or "") or task.result()
        for order in self._read_orders():
            last, _ = self._obeyed.get(order.name, (0, None))
            if order.serial != last and order.name not in self._obeying:
                # An order from before its time was not about the files that are there now.
                is_new = order.serial > self._born
                task = self._orders.submit(
                    self.lifecycle.obey, order.name, order.action, force=is_new
                )
                self._obeying[order.name] = order.serial, task
        restarts = self._count_restarts()
        if restarts != self._restarts and self.started.is_set():
            # A replacement serves what is on disk now, and so the others have to as well.
            self._restarts = restarts
            self._orders.submit(self.lifecycle.look, settle=False)

    def _post_report(self) -> None:
        others = [] if self.accepting.is_set() else self._accepting()
        if others:
            self._inherit(others)
        report = self._report()
        has_caught_up = all(report.serving >= other.serving for other in others)
        if report.started and not self._obeying and has_caught_up:
            self.accepting.set()
        note = msgspec.json.encode(
            replace(report, accepting=self.accepting.is_set(), obeyed=self._obeyed)
        )
        if note != self._posted:
            self._board.write("report", self._seat, note)
            self._posted = note

    def _accepting(self) -> list[Report]:
        return [report for report in self.reports() if report.accepting]

    def _inherit(self, reports: list[Report]) -> None:
        """It is not ready without these models, and holds back files that lack their parts."""
        ours = self._report().serving
        self.lifecycle.inherited = {
            name: versions
            for report in reports
            for name, versions in report.served.items()
            if name not in ours
        }

    def _read_orders(self) -> list[_Order]:
        return [msgspec.json.decode(note, type=_Order) for note in self._board.read_all("order")]

    def _count_restarts(self) -> int:
        return int(self._board.read("restarts", 0) or 0)
