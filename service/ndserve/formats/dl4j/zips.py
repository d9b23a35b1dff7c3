"""Recognises a DL4J zip, and opens any zip without believing what it says of itself."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ndserve.core.errors import ModelError, quoted
from ndserve.core.signatures import ZIP_MAGIC

CONFIGURATION, COEFFICIENTS = REQUIRED_ENTRIES = "configuration.json", "coefficients.bin"

# This index holds some 15,000 entries, where a model has five.
_LARGEST_INDEX = 1 << 20
# One byte can unpack to this many. Java reads no other method, and zipfile cannot bound the others.
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


class _File(io.BufferedReader):
    """zipfile reads the index in one call, and then makes an object of every entry."""

    in_index = True

    def read(self, size: int | None = -1, /) -> bytes:
        if self.in_index and size is not None and size > _LARGEST_INDEX:
            raise ModelError(
                f"{Path(self.name).name} has too many entries: its index takes {size} bytes, "
                f"and the limit is {_LARGEST_INDEX}"
            )
        return super().read(size)


def is_dl4j_zip(path: Path, head: bytes) -> bool:
    """A zip with no index is known by its suffix, or by the name of its first entry."""
    if not head.startswith(ZIP_MAGIC):
        return False
    if (names := list_entries(path)) is None:
        is_named = path.suffix.lower() == ".zip"
        return is_named or any(name.encode() in head[:64] for name in REQUIRED_ENTRIES)
    return path.name == "model.zip" or any(name.endswith(REQUIRED_ENTRIES) for name in names)


def list_entries(path: Path) -> list[str] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError):
        return None


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Damage is a ModelError, also where it shows only as an entry is read."""
    try:
        with _File(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            file.in_index = False
            size = path.stat().st_size
            for entry in archive.infolist():
                _check_entry(entry, path.name, size)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        problem = "its index is missing" if "not a zip" in str(error) else str(error)[:200]
        raise ModelError(
            f"{path.name} is a damaged or truncated zip: {problem or 'it ends early'}"
        ) from None


def _check_entry(entry: zipfile.ZipInfo, name: str, size: int) -> None:
    if entry.flag_bits & 1:
        raise ModelError(f"{name} is encrypted")
    if entry.compress_type not in _MOST_GROWTH:
        raise ModelError(
            f"{name} packs {quoted(entry.filename)} by method {entry.compress_type}; "
            "expected deflate or no compression"
        )
    inside = 0 <= entry.header_offset <= size - entry.compress_size
    if not inside or entry.file_size > entry.compress_size * _MOST_GROWTH[entry.compress_type]:
        raise zipfile.BadZipFile(f"it cannot hold what its index says of {quoted(entry.filename)}")
