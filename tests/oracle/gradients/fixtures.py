"""The committed gradients. They belong to the committed cases of the same release."""

from __future__ import annotations

import lzma
from pathlib import Path

import msgspec

from ..case import Case
from .record import FILE

#: The releases whose faults are known to faults.py.
RELEASES = ("1.0.0-M2.1", "1.0.0-M2")


def archive_of(release: str) -> Path:
    return Path(__file__).parent / "recorded" / f"{release}.json.xz"


def pack(cases: list[Case], release: str) -> None:
    records = {case.folder.name: msgspec.Raw((case.folder / FILE).read_bytes()) for case in cases}
    archive_of(release).parent.mkdir(exist_ok=True)
    contents = lzma.compress(msgspec.json.encode(records), preset=9 | lzma.PRESET_EXTREME)
    archive_of(release).write_bytes(contents)


def unpack(release: str, destination: Path) -> None:
    """Into the folders of the release's unpacked cases."""
    contents = lzma.decompress(archive_of(release).read_bytes())
    for name, passes in msgspec.json.decode(contents, type=dict[str, msgspec.Raw]).items():
        (destination / name / FILE).write_bytes(passes)
