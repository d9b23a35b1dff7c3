"""What a built wheel holds."""

import shutil
import subprocess
import sys
import zipfile

from tests.support.paths import ROOT

LITTER = (
    "service/ndserve/__pycache__/card.cpython-311.pyc",
    "models/shapes/recipe/__pycache__/draw.cpython-311.pyc",
    "models/digits/recipe/target/classes/Digits.class",
)


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_holds_the_package_and_the_examples_and_no_litter(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "target")
    for folder in ("service", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=ignored)
    wanted = files(tmp_path / "service/ndserve")
    wanted |= {f"examples/{name}" for name in files(tmp_path / "models")}
    assert {"py.typed", "examples/digits/model.zip", "examples/shapes/model.zip"} <= wanted
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path)
    for name in LITTER:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()

    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(build, cwd=tmp_path, check=True)

    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {f"ndserve/{name}" for name in wanted}
