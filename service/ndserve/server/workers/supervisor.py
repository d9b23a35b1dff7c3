"""Runs several workers on one socket, and replaces any that dies. It loads no model itself."""

import json
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from ndserve.core.errors import NdserveError
from ndserve.core.limits import Limits
from ndserve.loading.hub_names import is_remote
from ndserve.server.shared_folder import SharedFolder

_WAKE_SECONDS = 0.1
# A worker that dies younger than this is started again ever more slowly.
_YOUNG_SECONDS, _LONGEST_PAUSE = 10.0, 10.0
_EXIT_SECONDS = 2.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT)

log = logging.getLogger("ndserve")


def supervise(
    options: Namespace, limits: Limits, listener: socket.socket, announce: Callable[[], None]
) -> None:
    if not hasattr(os, "fork"):
        raise NdserveError("--workers needs Linux or macOS")
    try:
        folder = tempfile.TemporaryDirectory(prefix="ndserve-")
    except OSError:
        raise NdserveError("--workers needs a writable temporary folder; set TMPDIR") from None
    with folder:
        # prometheus_client reads this when a worker imports it.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder.name
        shared = SharedFolder(Path(folder.name), options.workers)
        _Supervisor(options, limits, listener, shared).run(announce)


class _Supervisor:
    def __init__(
        self, options: Namespace, limits: Limits, listener: socket.socket, shared: SharedFolder
    ) -> None:
        self._options, self._limits, self._listener, self._shared = (
            options,
            limits,
            listener,
            shared,
        )
        self._workers: dict[int, tuple[BaseProcess, float]] = {}
        self._due = dict.fromkeys(range(shared.workers), 0.0)
        self._pauses = dict.fromkeys(range(shared.workers), 0.0)
        self._pid = os.getpid()
        self._restarts = 0
        self._signalled = False

    def run(self, announce: Callable[[], None]) -> None:
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        announced = False
        try:
            if any(is_remote(Path(path)) for path in self._options.paths):
                self._download()
            while not self._signalled:
                for index in [index for index, due in self._due.items() if due <= time.monotonic()]:
                    self._start(index)
                wait([process.sentinel for process, _ in self._workers.values()], _WAKE_SECONDS)
                if not announced and self._shared.read_all("report"):
                    announced = True
                    announce()
                for index, (process, _) in list(self._workers.items()):
                    if not (process.is_alive() or self._signalled):
                        self._replace(index, fatal=not announced)
        finally:
            self._stop()

    def _on_signal(self, number: int, frame: object) -> None:
        self._signalled = True

    def _download(self) -> None:
        """A child does it, since the hub's client leaves threads that make forking unsafe."""
        process = multiprocessing.get_context("fork").Process(target=self._download_in_child)
        process.start()
        while process.is_alive() and not self._signalled:
            process.join(_WAKE_SECONDS)
        process.kill()
        process.join()
        if paths := self._shared.read("paths", 0):
            self._options.paths = json.loads(paths)
        elif not self._signalled:
            why = self._shared.read("refusal", 0).decode()
            raise NdserveError(why or f"the download ended with {process.exitcode}")

    def _download_in_child(self) -> None:
        with self._run_as_child(0):
            from ndserve.core.settings import parse_overrides
            from ndserve.loading.hub import download_if_remote

            file = parse_overrides(self._options.set).get("file")
            paths = [str(download_if_remote(Path(path), file)) for path in self._options.paths]
        self._shared.write("paths", 0, json.dumps(paths).encode())

    def _start(self, index: int) -> None:
        del self._due[index]
        # Forking is safe here: this process has no threads, and has not imported onnxruntime.
        process = multiprocessing.get_context("fork").Process(target=self._work, args=[index])
        process.start()
        self._workers[index] = process, time.monotonic()
        log.info("worker %d has the pid %d", index, process.pid)

    def _replace(self, index: int, *, fatal: bool) -> None:
        process, born = self._workers.pop(index)
        why = self._shared.read("refusal", index).decode()
        if fatal:
            raise NdserveError(why or f"a worker ended at its start with {process.exitcode}")
        log.error("worker %d ended with %s, and is replaced. %s", index, process.exitcode, why)
        self._restarts += 1
        self._shared.write("restarts", 0, b"%d" % self._restarts)
        # If no other worker is left, only this tells the replacement what it has to serve.
        if last := self._shared.read("report", index):
            self._shared.write("last", index, last)
        for kind in ("report", "refusal"):
            self._shared.write(kind, index, b"")
        now = time.monotonic()
        pause = self._pauses[index] if now - born < _YOUNG_SECONDS else 0
        self._due[index], self._pauses[index] = (
            now + pause,
            min(2 * pause or 0.5, _LONGEST_PAUSE),
        )

    def _stop(self) -> None:
        self._listener.close()
        processes = [process for process, _ in self._workers.values()]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + self._limits.drain_seconds + _EXIT_SECONDS
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def _work(self, index: int) -> None:
        with self._run_as_child(index):
            from ndserve.server.workers.worker import Worker

            worker = Worker(self._options, self._limits, self._listener, self._shared, index)
        worker.serve_forever()

    @contextmanager
    def _run_as_child(self, index: int) -> Iterator[None]:
        """Set up a new process, and pass an error in the block on to the supervisor."""
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=self._follow_supervisor, daemon=True).start()
        try:
            yield
        except NdserveError as error:
            with suppress(OSError):
                self._shared.write("refusal", index, str(error).encode(errors="backslashreplace"))
            raise SystemExit(1) from None

    def _follow_supervisor(self) -> None:
        """A worker that outlived it would hold the port for good."""
        while os.getppid() == self._pid:
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)
