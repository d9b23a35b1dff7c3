"""A picture, what DL4J's loader made of it, and what ndserve makes of it."""

import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ndserve.core.card import ImageSpec
from ndserve.core.limits import Limits
from ndserve.processing.pictures.preparation import prepare

RECORDED = Path(__file__).with_name("recorded.zip")


class Steps(NamedTuple):
    """What DL4J does besides stretching: its loader's crop, and a `ResizeImageTransform`."""

    crop: bool = False
    # This is a height and a width.
    first: tuple[int, int] | None = None

    def __str__(self):
        return "-crop" * self.crop + ("-first-{}x{}".format(*self.first) if self.first else "")

    @classmethod
    def parse(cls, text):
        first = re.search(r"-first-(\d+)x(\d+)", text)
        return cls("-crop" in text, first and (int(first[1]), int(first[2])))

    @property
    def settings(self):
        return {"resize": "dl4j-crop" if self.crop else "stretch", "first_resize": self.first}


@dataclass(frozen=True)
class Case:
    name: str
    data: bytes
    # [1, channels, height, width], as the loader returned it.
    loaded: np.ndarray
    steps: Steps

    def __str__(self):
        return f"{self.name}/{'x'.join(map(str, self.loaded.shape[1:]))}{self.steps}"

    @property
    def deep(self):
        return self.name.startswith("16-bit")

    def differences(self, **settings):
        """In levels of 255. DL4J leaves 16-bit values as they are, up to 255 * 257."""
        _, depth, height, width = self.loaded.shape
        channels, scaling = "gray" if depth == 1 else "bgr", [(1,) * depth, (0,) * depth]
        settings = self.steps.settings | settings
        spec = ImageSpec(
            height, width, channels, False, settings.pop("resize"), *scaling, **settings
        )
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
            add(f"{case}.npy", file.getvalue())


def recorded():
    with zipfile.ZipFile(RECORDED) as archive:
        return [
            Case(
                name,
                archive.read(name),
                np.load(io.BytesIO(archive.read(entry))),
                Steps.parse(entry),
            )
            for entry in archive.namelist()
            if (name := entry.rpartition("/")[0])
        ]
