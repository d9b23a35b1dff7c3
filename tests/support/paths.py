from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "models"
SHARED = ROOT.parent / "shared"


def shared(name):
    """A path to test data that belongs to others, and so is kept outside the repository."""
    if not (SHARED / name).exists():
        pytest.skip(f"needs the outside test data {name}")
    return SHARED / name


def shared_folders(name):
    """Parameters for each case in a folder of outside test data, or one that skips."""
    folders = sorted(path.parent for path in (SHARED / name).glob("*/model.zip"))
    skip = pytest.mark.skip(reason=f"needs the outside test data {name}")
    return [pytest.param(f, id=f.name) for f in folders] or [pytest.param(None, marks=skip)]
