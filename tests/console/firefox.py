"""Firefox, kept off the network. Playwright drives only its own build, so this uses Marionette."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

from tests.support.server import wait_until

_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
# With the first of these, Firefox ends itself sooner than connect to another machine.
_VARIABLES = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}


@contextmanager
def launched(program, profile):
    """Gives a function that sends a WebDriver command, and returns its value."""
    lines = (f'user_pref("{name}", {json.dumps(x)});' for name, x in _PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    port = profile / "MarionetteActivePort"
    with subprocess.Popen(command, env=os.environ | _VARIABLES | {"HOME": str(profile)}) as process:
        try:
            wait_until(lambda: process.poll() is not None or (port.exists() and port.read_text()))
            address = "127.0.0.1", int(port.read_text())
            with socket.create_connection(address, 120) as link, link.makefile("rb") as answers:

                def send(name, **arguments):
                    message = json.dumps([0, 0, f"WebDriver:{name}", arguments])
                    link.sendall(f"{len(message)}:{message}".encode())
                    _, _, error, result = _receive(answers)
                    assert not error, error
                    return result.get("value")

                assert _receive(answers)["marionetteProtocol"] == 3
                send("NewSession", timeouts={"implicit": 30_000})
                yield send
        finally:
            process.terminate()


def _receive(answers):
    """A message is its length, a colon and JSON."""
    length = b""
    while (digit := answers.read(1)).isdigit():
        length += digit
    return json.loads(answers.read(int(length)))
