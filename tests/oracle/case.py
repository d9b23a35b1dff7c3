"""One recorded network on disk: model.zip, case.json and arrays.npz."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
import numpy as np

YOLO_THRESHOLD = 0.5
YOLO_IOU = 0.4
_LARGEST_ACTIVATION = 200_000
# A prime, so that the values kept fall on every channel, row and column.
_THINNING = 23


def thinned(activation: np.ndarray) -> np.ndarray:
    return activation if activation.size <= _LARGEST_ACTIVATION else activation.ravel()[::_THINNING]


@dataclass
class Description:
    """The contents of case.json."""

    release: str
    seed: int
    family: str
    weights: str = "float"
    classes: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    #: Layers and vertices, each after those that feed it.
    layers: list[str] = field(default_factory=list)
    #: Whether the first input has its channels on the last axis.
    channels_last: bool = False
    #: For inputs and outputs of a step-by-step run, the axis of time.
    time_axes: dict[str, int] = field(default_factory=dict)
    #: Where DL4J hands a layer a mask of the wrong size. The masks may then be refused.
    misfit_mask: str | None = None
    #: DL4J's message for each stage that it could not do.
    rejected: dict[str, str] = field(default_factory=dict)


@dataclass
class Case:
    folder: Path
    description: Description
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.folder / "model.zip"

    @property
    def runs(self) -> bool:
        """Whether DL4J gave any output to compare with."""
        return bool(self.group("output") or self.group("masked_output"))

    def group(self, kind: str) -> dict[str, np.ndarray]:
        """The arrays stored under `kind/<name>`, by name."""
        prefix = f"{kind}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def add(self, kind: str, arrays: dict[str, np.ndarray]) -> None:
        self.arrays |= {f"{kind}/{name}": array for name, array in arrays.items()}

    def save(self) -> None:
        np.savez(self.folder / "arrays.npz", allow_pickle=False, **self.arrays)
        text = json.dumps(asdict(self.description), indent=1)
        (self.folder / "case.json").write_text(text + "\n")

    @classmethod
    def load(cls, folder: Path) -> Case:
        description = msgspec.json.decode((folder / "case.json").read_bytes(), type=Description)
        with np.load(folder / "arrays.npz") as arrays:
            return cls(folder, description, dict(arrays))


def case_folders(*roots: Path) -> list[Path]:
    return [file.parent for root in roots for file in sorted(root.rglob("case.json"))]
