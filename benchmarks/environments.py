"""A virtual environment for each peer, since their dependencies conflict with ours."""

import importlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.bench import Failure

HOME = Path(__file__).with_name(".peers").resolve()
# PyPI's torch brings gigabytes of CUDA. This build multiplies with MKL, as PyPI's does.
_TORCH = ("python=3.11", "pip", "pytorch=2.10.0=cpu_mkl*")


def same_version(module: str) -> str:
    """A requirement for the version that ndserve runs on here."""
    return f"{module}=={importlib.import_module(module).__version__}"


def install(name: str, packages: Sequence[str], with_torch: bool = False) -> Path:
    """The environment's folder of programs. It is rebuilt when the packages or Python change."""

    def build(folder: Path) -> None:
        if with_torch:
            _run(_install_torch() / "python", "-m", "venv", "--system-site-packages", folder)
        else:
            _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/python", "-m", "pip", "install", "--quiet", *packages)

    return _keep_current(name, [*_TORCH, *packages] if with_torch else packages, build)


def _install_torch() -> Path:
    def build(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise Failure("a peer that runs on torch needs micromamba on the PATH")
        channel = "--override-channels", "--channel=conda-forge"
        _run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, *_TORCH)

    return _keep_current("torch", _TORCH, build)


def _keep_current(name: str, packages: Sequence[str], build: Callable[[Path], None]) -> Path:
    folder, wanted = HOME / name, "\n".join([sys.version, *packages])
    stamp = folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {' '.join(packages)}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        stamp.write_text(wanted)
    return folder / "bin"


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
