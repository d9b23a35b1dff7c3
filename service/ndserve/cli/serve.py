"""`ndserve serve`. It imports little, so that a supervisor stays small and safe to fork."""

import gc
import logging
import os
import signal
import socket
from argparse import Namespace
from dataclasses import fields
from importlib.util import find_spec

from ndserve.cli.open_files import allow_many_files
from ndserve.core.errors import NdserveError
from ndserve.core.limits import Limits
from ndserve.server.workers import logs
from ndserve.server.workers.supervisor import supervise


def main(options: Namespace) -> int:
    logs.configure(options.log_format, options.log_level)
    limits = Limits(**{limit.name: getattr(options, limit.name) for limit in fields(Limits)})
    if options.tls_key and not options.tls_cert:
        raise NdserveError("--tls-key needs --tls-cert")
    allow_many_files()
    # As a container's first process, it would otherwise ignore the signal until it serves.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    with _listen(options.host, options.port) as listener:
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        url = f"http{'s' if options.tls_cert else ''}://{address}:{port}"
        if options.grpc_port is not None:
            options.grpc_port = _choose_grpc_port(options.host, options.grpc_port)

        def announce() -> None:
            if options.grpc_port:
                logging.getLogger("ndserve").info("gRPC on %s:%d", address, options.grpc_port)
            logging.getLogger("ndserve").info("listening on %s (console at /, API at /docs)", url)

        if options.workers > 1:
            supervise(options, limits, listener, announce)
        else:
            # Imports make little garbage, and looking for it is a tenth of their time.
            gc.disable()
            from ndserve.server.workers.worker import Worker

            worker = Worker(options, limits, listener)
            announce()
            worker.serve_forever()
    return 0


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Python would switch IPv4 off, although "::" means every address to other servers.
    takes_both = host == "::" and socket.has_dualstack_ipv6()
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=takes_both)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise NdserveError(f"cannot listen on {host}:{port}: {reason}") from None


def _choose_grpc_port(host: str, port: int) -> int:
    """It is settled here, so that every worker takes the same one."""
    if not (find_spec("grpc") and find_spec("open_inference")):
        raise NdserveError("--grpc-port needs ndserve's `grpc` extra")
    # Its C core would write lines of its own into the log.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with _listen(host, port) as trial:
        return int(trial.getsockname()[1])
