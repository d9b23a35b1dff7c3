"""ndserve's source as it is in the checkout and as it was released, for one interpreter to run."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Failure
from benchmarks.environments import HOME
from benchmarks.processes import finish

RELEASE = "8ffd2df"

_REPOSITORY = Path(__file__).resolve().parents[1]
_SOURCE = "service"
CHECKOUT = _REPOSITORY / _SOURCE


def why_unavailable(commit: str) -> str | None:
    if not shutil.which("git"):
        return "git is not on the PATH"
    command = _git("cat-file", "-e", f"{commit}^{{commit}}")
    if subprocess.run(command, capture_output=True, timeout=60).returncode:
        return f"commit {commit} is not in this checkout's history"
    return None


def extract(commit: str) -> Path:
    """Unpack the commit's source afresh, so that no stray edit is measured, and give its folder."""
    folder = HOME / "release"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.NamedTemporaryFile() as archive:
        finish(_git("archive", "--format=tar", f"--output={archive.name}", commit, _SOURCE))
        shutil.unpack_archive(archive.name, folder, "tar")
    return folder / _SOURCE


def importing_from(source: Path, command: list[str]) -> list[str]:
    return ["env", f"PYTHONPATH={source}", *command]


def check_import(source: Path) -> None:
    """An installed ndserve could win the import, and then a side would be compared with itself."""
    # A server starts in an empty folder, so -P keeps this one off the path too.
    probe = [sys.executable, "-P", "-c", "import ndserve; print(ndserve.__file__)"]
    found = Path(finish(importing_from(source, probe)).strip())
    if found != source / "ndserve" / "__init__.py":
        raise Failure(f"ndserve was imported from {found.parent}, and not from {source}")


def compile_bytecode(source: Path) -> None:
    finish([sys.executable, "-m", "compileall", "-q", "-f", str(source)])


def _git(*arguments: str) -> list[str]:
    return ["git", "-C", str(_REPOSITORY), *arguments]
