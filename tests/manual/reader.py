"""Follows a page from its top, as its reader would, and checks each answer that it shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ndserve.cli.flags import build_parsers
from tests.libraries import environment
from tests.manual.answers import matches
from tests.support.manual import ADDRESS
from tests.support.server import serving

NO_REPORTS = {"HF_HUB_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


class Reader(ExitStack):
    """Works in `folder`, with the ndserve that `python` has. `address` has the examples."""

    def __init__(self, folder, address=None, python=sys.executable):
        super().__init__()
        self.folder, self.address, self.python = folder, address, python
        (folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
        self.env = os.environ | NO_REPORTS
        self.env["PATH"] = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["no_proxy"] = "127.0.0.1"
        self.env["CURL_HOME"] = self.env["YOLO_CONFIG_DIR"] = str(folder)

    def follow(self, step):
        if step.needs_hub and not os.environ.get("NDSERVE_TEST_HUB"):
            pytest.skip("the rest downloads from huggingface.co: set NDSERVE_TEST_HUB=1")
        if step.kind == "file":
            (self.folder / step.path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / step.path).write_text(step.text)
        elif step.kind == "run":
            self._run([self.python, "-c", step.text], step)
        elif step.kind == "library":
            if not environment.is_installed():
                pytest.skip("the rest needs the libraries: run `make libraries`")
            self._run([environment.ENVIRONMENT / "bin/python", "-c", step.text], step)
        else:
            self._type(step)

    def _type(self, step):
        line = step.text
        if line.startswith("curl") and not shutil.which("curl"):
            pytest.skip("the rest needs curl")
        # A synopsis is not a command, and no test may assume a GPU.
        if re.match(r"ndserve \w+ (MODEL|URL|\[PATH)", line) or "--device cuda" in line:
            flags = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)
            known = build_parsers()[1][line.split()[1]]._option_string_actions
            assert set(flags) <= set(known), line
        elif line.startswith("ndserve serve") and not step.fails:
            self._serve(shlex.split(line)[2:])
        elif line.startswith("ndserve load"):
            # Whether a latency budget is met depends on the machine.
            self._run(["sh", "-c", f"{line} --duration 0.2s --warm-up 0"], step, statuses=(0, 3))
        else:
            self._run(["sh", "-c", re.sub(r'"duration": \d+', '"duration": 0.1', line)], step)

    def _serve(self, arguments):
        self.close()
        free_ports = ["0" if word in ("8080", "8081") else word for word in arguments]
        command = [self.python, "-m", "ndserve"]
        started = serving(*free_ports, command=command, env=self.env, cwd=self.folder)
        server = self.enter_context(started)
        expected = "idle" if "--model-memory" in arguments else "ready"
        assert {model["state"] for model in server.states().values()} == {expected}, server.logged
        self.address = str(server.base_url).rstrip("/")

    def _run(self, command, step, statuses=(0,)):
        words = [str(word).replace(ADDRESS, self.address or ADDRESS) for word in command]
        assert not any(ADDRESS in word for word in words), f"nothing serves yet: {step.text}"
        done = subprocess.run(
            words, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=900
        )
        told = f"{step.text}\nprinted:\n{done.stdout}{done.stderr}"
        assert (done.returncode not in statuses) == step.fails, told
        if step.shown is not None:
            assert matches(step.shown, done.stdout or done.stderr), told
