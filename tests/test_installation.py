"""A wheel and a git URL, each installed outside the checkout, run the README's calls."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.support import output, run, tool
from tests.manual.reader import Reader
from tests.manual.steps import find_steps
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(monkeypatch):
    """It is deleted at once, as an installation is too large to keep."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with tempfile.TemporaryDirectory() as name:
        yield Path(name).resolve()


def copy_checkout(source):
    """Copy the files that a commit of the working tree would hold."""
    listing = run(
        tool("git"), "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    if listing.returncode:
        pytest.skip("needs a git checkout")
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)


def build_wheel(source, pip):
    output(*pip, "wheel", "--no-deps", "--wheel-dir=dist", ".", cwd=source)
    [wheel] = source.glob("dist/*.whl")
    return wheel


def make_git_url(source, pip):
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Add everything"]:
        output(*git, *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [build_wheel, make_git_url], ids=["wheel", "git"])
def test_an_installation_runs_the_readmes_calls(package, folder):
    source, environment, work = folder / "source", folder / "environment", folder / "work"
    python = environment / "bin/python"
    pip = python, "-m", "pip"
    output(sys.executable, "-m", "venv", environment)
    if run(*pip, "index", "versions", "--retries=1", "--timeout=20", "hatchling").returncode:
        pytest.skip("no package index can be reached")
    copy_checkout(source)
    pins = f"--constraint={ROOT}/constraints.txt"
    output(*pip, "install", "--no-compile", pins, package(source, pip), cwd=folder)
    shutil.rmtree(source)

    work.mkdir()
    # With no address, only a server that this installation starts can answer.
    with Reader(work, python=python) as reader:
        find = "import ndserve; print(ndserve.__path__[0])"
        installed = Path(output(python, "-c", find, cwd=work, env=reader.env).strip())
        assert installed.is_relative_to(environment)
        assert shutil.which("ndserve", path=reader.env["PATH"]) == f"{environment}/bin/ndserve"
        shutil.copytree(installed / "examples", work / "models")
        steps = find_steps((ROOT / "README.md").read_text())
        assert any(step.shown for step in steps), "the README shows no answer to check"
        for step in steps:
            reader.follow(step)
