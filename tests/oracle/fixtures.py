"""The committed cases: one archive per release, so that the tests need no Java."""

from __future__ import annotations

import io
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

from .case import Case, case_folders
from .gradients import fixtures as gradients
from .gradients.recording import record_gradients
from .jvm import LATEST, RELEASES, Jvm
from .recording import record_seed
from .specs import FAMILIES

FOLDER = Path(__file__).parent / "recorded"
KNOWN_DIFFERENCES = {
    "01012-stack_and_unstack_2d": "0.9.1's StackVertex shuffles an input that has other strides",
}


def archive_of(release: str) -> Path:
    return FOLDER / f"{release}.tar.xz"


def case_names(release: str) -> list[str]:
    with tarfile.open(archive_of(release)) as archive:
        return sorted({name.split("/")[0] for name in archive.getnames()})


def agreeing_classes(release: str) -> set[str]:
    """The classes in those of a release's cases that test_fixtures.py requires to agree."""
    with tarfile.open(archive_of(release)) as archive:
        agreeing = (item for item in archive if item.name.split("/")[0] not in KNOWN_DIFFERENCES)
        files = (archive.extractfile(item) for item in agreeing if item.name.endswith(".json"))
        return {name for file in files if file for name in json.load(file)["classes"]}


def unpack(release: str, destination: Path) -> None:
    with tarfile.open(archive_of(release)) as archive:
        for member in archive:
            case, name = member.name.split("/")
            contents = archive.extractfile(member)
            assert contents is not None and case != ".."
            (destination / case).mkdir(parents=True, exist_ok=True)
            (destination / case / name).write_bytes(contents.read())


def unpack_with_gradients(destination: Path) -> list[Path]:
    """The folders of all the cases that have them."""
    for release in gradients.RELEASES:
        unpack(release, destination / release)
        gradients.unpack(release, destination / release)
    return case_folders(destination)


def seeds_of(release: str) -> range:
    """Two rounds of all families on the latest release, and a round of its own on each other."""
    if release == LATEST:
        return range(2 * len(FAMILIES))
    start = (1 + RELEASES.index(release)) * len(FAMILIES)
    return range(start, start + len(FAMILIES))


def regenerate(release: str) -> int:
    """Record a release again, and return the number of cases kept."""
    with Jvm(release) as jvm, tempfile.TemporaryDirectory() as scratch:
        cases = (record_seed(jvm, seed, Path(scratch)) for seed in seeds_of(release))
        kept = [case for case in cases if case.runs]
        pack(kept, release)
        if release in gradients.RELEASES:
            for case in kept:
                record_gradients(jvm, case)
            gradients.pack(kept, release)
    return len(kept)


def pack(cases: list[Case], release: str) -> None:
    FOLDER.mkdir(exist_ok=True)
    with tarfile.open(archive_of(release), "w:xz", preset=9) as archive:
        for case in cases:
            for file in sorted(case.folder.iterdir()):
                contents = _inflated(file) if file == case.model else file.read_bytes()
                member = tarfile.TarInfo(f"{case.folder.name}/{file.name}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))


def _inflated(model: Path) -> bytes:
    """The same entries without compression, so that xz sees what the configurations share."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(buffer, "w") as copy:
        for entry in source.infolist():
            copy.writestr(zipfile.ZipInfo(entry.filename, entry.date_time), source.read(entry))
    return buffer.getvalue()
