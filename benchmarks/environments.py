"""A virtual environment for each peer, since their dependencies conflict with ours."""

import importlib
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

HOME = Path(__file__).with_name(".peers").resolve()


def same_version(module: str) -> str:
    """A requirement for the version that ndserve runs on here."""
    return f"{module}=={importlib.import_module(module).__version__}"


def install(name: str, packages: Sequence[str]) -> Path:
    """The environment's folder of programs. It is rebuilt when the packages or Python change."""
    folder, wanted = HOME / name, "\n".join([sys.version, *packages])
    programs, stamp = folder / "bin", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {' '.join(packages)}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = [str(programs / "python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *packages], check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    return programs
