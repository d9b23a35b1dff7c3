"""The names of models on the Hugging Face Hub. This imports little, so a supervisor can use it."""

import re
from pathlib import Path

from ndserve.core.errors import ModelError, quoted

_WORD = r"\w(?:[\w.-]{0,94}\w)?"
_NAME = re.compile(rf"(?!.*\.\.)(?![^@]*--)({_WORD}/{_WORD})(?:@(\w[\w./+-]*))?", re.ASCII)
_SNAPSHOT = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/[0-9a-f]{40}\Z")


def is_remote(path: Path) -> bool:
    """A Path keeps only one of the slashes of hf://."""
    return path.parts[:1] == ("hf:",)


def parse_remote(path: Path) -> tuple[str, str]:
    """Give OWNER/NAME and the revision."""
    text = "/".join(path.parts[1:])
    if not (found := _NAME.fullmatch(text)):
        raise ModelError(
            f"got {quoted('hf://' + text)}; expected hf://OWNER/NAME or hf://OWNER/NAME@REVISION"
        )
    return found[1], found[2] or "main"


def find_hub_name(folder: Path) -> str | None:
    """OWNER/NAME, for a snapshot in the hub's cache."""
    found = _SNAPSHOT.search(folder.absolute().as_posix())
    return f"{found[1]}/{found[2]}" if found else None
