"""Runs a server on one core, pauses it between its turns, and stops it."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import psutil

from benchmarks.bench import Failure
from benchmarks.calls import Caller, Refused
from benchmarks.environments import HOME
from benchmarks.setups import HOST, Setup
from benchmarks.workloads import Workload

SERVER_CORE, CLIENT_CORE = max(os.sched_getaffinity(0)), min(os.sched_getaffinity(0))

_START_SECONDS = 120
_LOOPBACK = {HOST, f"::ffff:{HOST}", "::1"}
# Such variables would change a server's settings, or send its traces somewhere.
_NOT_INHERITED = ("NDSERVE_", "MLSERVER_", "MOSEC_", "BENTOML_", "LIGHTNING_", "OTEL_")
_NO_REPORTING = {"OTEL_SDK_DISABLED": "true", "BENTOML_DO_NOT_TRACK": "true", "DO_NOT_TRACK": "1"}
_given_ports: set[int] = set()


def pinned(core: int | str, command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Pin this thread, and those that it starts meanwhile, to the server's core or to both."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, (SERVER_CORE, CLIENT_CORE)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def free_port() -> int:
    """No port is given twice, since a server that is still starting has yet to bind its own."""
    with socket.create_server((HOST, 0)) as probe:
        port = int(probe.getsockname()[1])
        is_new = port not in _given_ports
        _given_ports.add(port)
    return port if is_new else free_port()


def environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
    # Without cached bytecode a start would time the compiler, and some installers leave none.
    kept.pop("PYTHONDONTWRITEBYTECODE", None)
    # The servers start in folders of their own.
    paths = [os.path.abspath(path) for path in kept.get("PYTHONPATH", "").split(":") if path]
    python = {"PYTHONPYCACHEPREFIX": str(HOME / "bytecode"), "PYTHONPATH": ":".join(paths)}
    return kept | python | _NO_REPORTING


def finish(command: list[str], seconds: float = 600) -> str:
    """Run a command to its end, and give what it printed."""
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=seconds
    )
    if done.returncode:
        raise Failure(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.port = port
        self.ready_seconds = 0.0
        self._root = psutil.Process(process.pid)
        self._known = {self._root}

    def processes(self) -> list[psutil.Process]:
        """Workers are remembered, since some leave the process group or outlive their parent."""
        with suppress(psutil.NoSuchProcess):
            self._known.update(self._root.children(recursive=True))
        return [process for process in self._known if process.is_running()]

    def pause(self) -> None:
        """Some peers poll when idle, which would take from the server whose turn it is."""
        self._each(psutil.Process.suspend)

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._each(psutil.Process.resume)
        try:
            yield
        finally:
            self.pause()

    def kill(self) -> None:
        # Paused first, so that no supervisor replaces a worker.
        self.pause()
        self._each(psutil.Process.kill)

    def check_ports(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                for link in process.net_connections():
                    if {end.ip for end in (link.laddr, link.raddr) if end} - _LOOPBACK:
                        raise Failure(f"it has a socket that is not on loopback: {link}")

    def _each(self, action: Callable[[psutil.Process], None]) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                action(process)


@contextmanager
def serving(setup: Setup, workload: Workload, *, is_pinned: bool = True) -> Iterator[Server]:
    """A server that has given the right answer to the workload's request."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        port = free_port()
        command = setup.prepare(workload, Path(folder), port)
        command = pinned(SERVER_CORE if is_pinned else f"{SERVER_CORE},{CLIENT_CORE}", command)
        started = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment() | {"TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        server = Server(process, port)
        try:
            while (answer := _first_answer(setup, workload, port)) is None:
                if process.poll() is not None or time.monotonic() > started + _START_SECONDS:
                    raise Failure(f"it did not start:\n{Path(log.name).read_text()[-4000:]}")
                time.sleep(0.01)
            server.ready_seconds = time.monotonic() - started
            server.check_ports()
            if not setup.is_right(workload, answer):
                raise Failure(f"its first answer was wrong: {answer[:200]!r}")
            yield server
        finally:
            server.kill()
            process.wait()


@contextmanager
def serving_together(setups: Sequence[Setup], workload: Workload) -> Iterator[list[Server]]:
    """Servers that started at once on their one core, so that a slow spell fell on all alike."""
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(setups)) as pool:
            servers = list(pool.map(stack.enter_context, (serving(s, workload) for s in setups)))
        # Each is charged only for its share of the core, which grows as the others become ready.
        elapsed = charged = 0.0
        for done, server in enumerate(sorted(servers, key=lambda server: server.ready_seconds)):
            charged += (server.ready_seconds - elapsed) / (len(servers) - done)
            elapsed, server.ready_seconds = server.ready_seconds, charged
        yield servers


def _first_answer(setup: Setup, workload: Workload, port: int) -> bytes | None:
    with suppress(OSError, HTTPException, Refused), Caller(port) as caller:
        # Asking for readiness first keeps large bodies from slowing the start.
        caller.get(setup.ready_path)
        return caller.post(setup.request(workload))
    return None
