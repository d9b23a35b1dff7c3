"""A real nginx on loopback, with the settings of deploy/nginx.conf."""

import re
import subprocess
from contextlib import contextmanager

from tests.deploy.support import DEPLOY, tool
from tests.support.server import wait_until


@contextmanager
def nginx(folder, ports, prefix=""):
    """The ports are its own and those of two replicas. It strips `prefix` from each path."""
    config = (DEPLOY / "nginx.conf").read_text()
    config = re.sub(r":808([012])\b", lambda found: f":{ports[int(found[1])]}", config)
    if prefix:
        config = config.replace("location / {", f"location {prefix}/ {{")
        config = config.replace("proxy_pass http://ndserve;", "proxy_pass http://ndserve/;")
    kinds = "client_body proxy fastcgi uwsgi scgi".split()
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(config.replace("http {", f"http {{ {scratch}"))
    settings = f"daemon off; master_process off; pid {folder}/pid;"
    command = [tool("nginx"), "-e", folder / "log", "-c", folder / "nginx.conf", "-g", settings]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or (folder / "pid").exists())
            assert process.poll() is None, (folder / "log").read_text()
            yield
        finally:
            process.terminate()
