"""A picture, what DL4J's loader made of it, and what ndserve makes of it."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ndserve.core.card import ImageSpec
from ndserve.core.limits import Limits
from ndserve.processing.pictures.preparation import prepare

RECORDED = Path(__file__).with_name("recorded.zip")


@dataclass(frozen=True)
class Case:
    name: str
    data: bytes
    # [1, channels, height, width], as the loader returned it.
    loaded: np.ndarray

    @property
    def deep(self):
        return self.name.startswith("16-bit")

    def differences(self, **settings):
        """In levels of 255. DL4J leaves 16-bit values as they are, up to 255 * 257."""
        _, depth, height, width = self.loaded.shape
        channels, scaling = "gray" if depth == 1 else "bgr", [(1,) * depth, (0,) * depth]
        spec = ImageSpec(height, width, channels, False, "stretch", *scaling, **settings)
        got, _ = prepare(self.data, spec, Limits())
        assert got.shape == self.loaded.shape
        return np.abs(got - self.loaded / (257 if self.deep else 1))


def save(cases):
    with zipfile.ZipFile(RECORDED, "w") as archive:

        def add(name, data):
            # A ZipInfo has a fixed date, so recording again gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)

        for name, data in {case.name: case.data for case in cases}.items():
            add(name, data)
        for case in cases:
            whole = case.loaded.astype("uint16" if case.deep else "uint8")
            assert (whole == case.loaded).all()
            np.save(file := io.BytesIO(), whole)
            add(f"{case.name}/{'x'.join(map(str, whole.shape[1:]))}.npy", file.getvalue())


def recorded():
    with zipfile.ZipFile(RECORDED) as archive:
        return [
            Case(name, archive.read(name), np.load(io.BytesIO(archive.read(entry))))
            for entry in archive.namelist()
            if (name := entry.rpartition("/")[0])
        ]
