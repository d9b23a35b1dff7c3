"""The image's health check: exits with 0 if the server in this container is ready.

It uses http.client because the image has no curl, and urllib would follow HTTP_PROXY.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

PATH = "/v2/health/ready"
DEFAULT_PORT = 8080
SECONDS = 4


def status(connection: HTTPConnection) -> int:
    connection.request("GET", PATH)
    return connection.getresponse().status


def problem() -> str | None:
    host = os.environ.get("NDSERVE_HOST", "").strip() or "127.0.0.1"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    port = int(os.environ.get("NDSERVE_PORT", "").strip() or DEFAULT_PORT)
    # The certificate names the service, not this address, and nothing secret is sent.
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname = False
    trusting.verify_mode = ssl.CERT_NONE
    # TLS may have been turned on by a flag, which cannot be seen from here. Plain HTTP goes first
    # because a plain server logs a TLS greeting as a bad request.
    failures = []
    for connection in (
        HTTPConnection(host, port, timeout=SECONDS),
        HTTPSConnection(host, port, timeout=SECONDS, context=trusting),
    ):
        try:
            code = status(connection)
        except (OSError, HTTPException) as error:
            failures.append(str(error))
        else:
            return None if code == 200 else f"{PATH} answered {code}"
    return f"no answer on {host} port {port}: {'; '.join(dict.fromkeys(failures))}"


if __name__ == "__main__":
    sys.exit(problem())
