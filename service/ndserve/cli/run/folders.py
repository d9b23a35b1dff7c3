"""The files in a folder, in the order in which a person would list them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ndserve.cli.options import warn
from ndserve.core.errors import listed


def walk(folder: Path) -> Iterator[Path]:
    """Pass over dot files, and give a link to a folder without following it."""
    for entry in sorted(folder.iterdir(), key=_split_numbers):
        if entry.name.startswith("."):
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from walk(entry)
        else:
            yield entry


def warn_of_skipped(entries: Sequence[str], unit: str) -> None:
    """Name the entries from `walk` that are not a `unit`, such as a picture."""
    entries = list(dict.fromkeys(entries))
    if files := [x for x in entries if not Path(x).is_dir()]:
        warn(f"skipped {len(files)} file(s) that are not {unit}s: {listed(files, 3)}")
    if links := [x for x in entries if Path(x).is_dir()]:
        warn(f"skipped {len(links)} link(s) to folders: {listed(links, 3)}")


def format_path(path: str | Path) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _split_numbers(path: Path) -> tuple[list[str | int], str]:
    """With this sort key, frame2 comes before frame10."""
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.name
