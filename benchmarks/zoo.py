"""The models by name. One that a library saves is saved once, and then kept."""

from pathlib import Path

from benchmarks.bench import Bench, Failure, say
from benchmarks.dl4j.networks import ZOO
from benchmarks.environments import HOME
from benchmarks.workloads import RECIPES
from tests.libraries import environment
from tests.support.paths import MODELS

_FOLDER = HOME / "models"
# These are their names in the catalogues of tests/libraries.
_CATALOGUED = {
    "ResNet-18": "resnet18",
    "ResNet-50": "resnet-50",
    "Trained YOLOv8": "yolov8",
    "MiniLM": "minilm",
    "SST-2": "sst2",
    "E5": "e5",
}


def fetch(name: str, bench: Bench) -> Path:
    """Give the zip, the ONNX file or the folder that ndserve loads."""
    if name in RECIPES:
        return bench.workload(name).file
    if name in ZOO:
        return ZOO[name].zip()
    if name == "shapes":
        return MODELS / name
    return _fetch_yolov8n() if name == "YOLOv8n" else _fetch_catalogued(_CATALOGUED[name])


def find_python() -> Path:
    """The interpreter that has torch, Ultralytics and the other libraries."""
    if not environment.is_installed():
        raise Failure("the libraries are not installed; run `make libraries`")
    return environment.ENVIRONMENT / "bin/python"


def _fetch_yolov8n() -> Path:
    file = _FOLDER / "yolov8n.onnx"
    if not file.exists():
        _begin(file.stem)
        environment.run("benchmarks.ultralytics.export", _FOLDER)
    return file


def _fetch_catalogued(name: str) -> Path:
    # The library's answers are written last, so a save that was cut short has none.
    if not (_FOLDER / f"{name}.json").exists():
        _begin(name)
        environment.save_and_ask(_FOLDER, [name])
    return _FOLDER / name


def _begin(name: str) -> None:
    say(f"saving {name} with {find_python()}")
    _FOLDER.mkdir(parents=True, exist_ok=True)
