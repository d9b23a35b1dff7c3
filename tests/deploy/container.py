"""Builds an image with buildah, and runs commands in it as `docker run --read-only` would."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.deploy.support import free_ports, output, running, tool
from tests.support.paths import ROOT

# Needs no container runtime. The container shares the machine's network and process ids.
_CHROOT = "--isolation=chroot"
# This ends a server that runs away, as a container's memory limit would.
_MEMORY_LIMIT = f"--ulimit=data={6 << 30}"
_MOUNTED_BY_BUILDAH = ("dev", "proc", "run", "sys")


def build_image(target):
    """Give the image's tag."""
    tag = f"ndserve:{target}"
    # The OCI format has no field for a health check.
    options = [_CHROOT, "--layers", "--format=docker", f"--tag={tag}"]
    options += [] if target == "cpu" else [f"--target={target}"]
    options += [f"--build-arg=BASE={base}"] if (base := os.environ.get("CHECK_BASE")) else []
    output(tool("buildah"), "build", *options, ROOT)
    return tag


class Container:
    def __init__(self, target, tag):
        self.target = target
        described = json.loads(output("buildah", "inspect", "--type=image", tag))
        self.config = described["Docker"]["config"]
        self.name = output("buildah", "from", "--pull-never", _MEMORY_LIMIT, tag).strip()
        self.root = Path(output("buildah", "mount", self.name).strip())
        # buildah mounts a file here, and cannot create the place for it in a read-only folder.
        (self.root / "etc/hosts").touch()

    def close(self):
        output("buildah", "rm", self.name)

    def make_volume(self, folder, path):
        """As Docker makes a new volume: with the owner, mode and files of the image's folder."""
        output("cp", "--archive", self.root / path.lstrip("/"), folder)
        return folder

    def command(self, *words, volumes=(), read_only=True, **variables):
        """`volumes` are as for `docker run -v`."""
        mounts = {volume.split(":")[1]: volume for volume in volumes}
        if read_only:
            # buildah has no such option, so each folder is mounted over itself.
            folders = [x.name for x in self.root.iterdir() if x.is_dir() and not x.is_symlink()]
            closed = [*(name for name in folders if name not in _MOUNTED_BY_BUILDAH), "run/lock"]
            mounts = {f"/{name}": f"{self.root}/{name}:/{name}:ro" for name in closed} | mounts
        options = [f"--volume={volume}" for volume in mounts.values()]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        return ["buildah", "run", _CHROOT, "--cap-drop=all", *options, self.name, *map(str, words)]

    @contextmanager
    def serving(self, log, *arguments, **options):
        """A client of the entry point, which listens on loopback and must end well on SIGTERM."""
        [port] = free_ports(1)
        variables = {"NDSERVE_HOST": "127.0.0.1", "NDSERVE_PORT": port, "NDSERVE_DEVICE": "cpu"}
        words = [*self.config["Entrypoint"], *(arguments or self.config["Cmd"])]
        command = self.command(*words, NDSERVE_STRICT_READY=1, **variables, **options)
        address = f"http://127.0.0.1:{port}"
        with (
            httpx.Client(base_url=address, timeout=60, trust_env=False) as client,
            running(command, log, client, "/v2/health/ready", _terminate) as process,
        ):
            yield client
        assert process.returncode == 0, log.read_text()

    def health_command(self, port):
        words = self.config["Healthcheck"]["Test"][1:]
        return self.command(*words, NDSERVE_HOST="127.0.0.1", NDSERVE_PORT=port)


def _terminate(process):
    if process.poll() is None:
        os.kill(_find_entry_point(process.pid), signal.SIGTERM)


def _find_entry_point(parent):
    """Give the first process below `parent` that is not buildah's own."""
    [child] = [
        int(word)
        for task in Path(f"/proc/{parent}/task").iterdir()
        for word in (task / "children").read_text().split()
    ]
    is_buildah = b"buildah" in Path(f"/proc/{child}/cmdline").read_bytes()
    return _find_entry_point(child) if is_buildah else child
