"""Runs the code of `peers/` in the libraries' own environment."""

import json
import subprocess

from tests.libraries.text_catalogue import TEXT_CATALOGUE
from tests.support.paths import ROOT

ENVIRONMENT = ROOT / ".ci/tools/libraries"


def is_installed():
    return (ENVIRONMENT / ".installed").exists()


def run(module, *arguments):
    """Gives what the module printed."""
    command = ENVIRONMENT / "bin/python", "-m", module, *arguments
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise RuntimeError(f"{module} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def save_and_ask(out, names):
    """Saves each model that `out` lacks, and has its library answer for every photo or text."""
    if pictures := [name for name in names if name not in TEXT_CATALOGUE]:
        run("tests.libraries.peers", out.resolve(), *pictures)
    if texts := [name for name in names if name in TEXT_CATALOGUE]:
        run("tests.libraries.peers.text", out.resolve(), *texts)


def save_tables(out):
    """Fits and converts every table model afresh, which takes seconds. Gives their names."""
    return run("tests.libraries.peers.tables", out.resolve()).split()


def read_answers(out, name):
    return json.loads((out / f"{name}.json").read_text())


def can_download(*repositories):
    try:
        run("tests.libraries.peers.download", *repositories)
    except RuntimeError:
        return False
    return True
