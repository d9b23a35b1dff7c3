"""The files in a folder, in the order in which a person would list them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[Path]:
    """Pass over dot files, and give a link to a folder without following it."""
    for entry in sorted(folder.iterdir(), key=_split_numbers):
        if entry.name.startswith("."):
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from walk(entry)
        else:
            yield entry


def format_path(path: str | Path) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _split_numbers(path: Path) -> tuple[list[str | int], str]:
    """With this sort key, frame2 comes before frame10."""
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.name
