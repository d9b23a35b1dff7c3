"""`ndserve serve`."""

import logging
import os
import socket
from argparse import Namespace

import uvicorn

from ndserve.api.app import MAX_BODY_BYTES, create_app
from ndserve.cli.options import apply_model_options
from ndserve.errors import NdserveError

_BACKLOG = 2048


def main(options: Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    settings = apply_model_options(options)
    with _listening(options.host, options.port) as listener:
        app = create_app(
            options.paths,
            device=options.device,
            name=options.name,
            settings=settings,
            strict_ready=options.strict_ready,
            max_body_bytes=options.max_body_bytes or MAX_BODY_BYTES,
            wait=False,
        )
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        logging.getLogger("ndserve").info("listening on http://%s:%d (API at /docs)", address, port)
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            backlog=_BACKLOG,
        )
        uvicorn.Server(config).run([listener])
    return 0


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise NdserveError(f"cannot listen on {host}:{port}: {reason}") from None
