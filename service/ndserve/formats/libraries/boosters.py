"""Reads the names of a model's columns from LightGBM's model.txt or XGBoost's model.json."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ndserve.core.card import FREE, Signature, Sourced
from ndserve.core.errors import ModelError
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.model_files import LIGHTGBM_MODEL, XGBOOST_MODEL

# Both libraries write the names before the trees, which may be of any size.
_HEAD_BYTES = 8 << 20
_LIGHTGBM_NAMES = re.compile(rb"^feature_names=([^\r\n]*+)\r?\n", re.MULTILINE)
_XGBOOST_START = re.compile(rb'\s*+\{\s*+"(?:learner|version)"\s*+:')
_XGBOOST_NAMES = re.compile(rb'"feature_names"\s*+:\s*+(\[(?:[^"\]]++|"(?:[^"\\]++|\\.)*+")*+\])')


def read_columns(files: Mapping[str, Path], signature: Signature, found: LibrarySettings) -> None:
    for name, key, read in [
        (LIGHTGBM_MODEL, "feature_names", _read_lightgbm),
        (XGBOOST_MODEL, "learner.feature_names", _read_xgboost),
    ]:
        names = read(_read_head(files[name])) if name in files else ()
        source = f"`{key}` in {name}"
        if _are_generated(names):
            continue
        if problem := _find_misfit(names, signature):
            found.ignored.append(f"{source}, since {problem}")
        elif found.table.setdefault("columns", Sourced(names, source)).value != names:
            del found.table["columns"]
            found.ignored.append(f"{LIGHTGBM_MODEL} and {name}, since their columns differ")


def _read_head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise ModelError(f"cannot read {path.name}: {error.strerror}") from None


def _read_lightgbm(head: bytes) -> tuple[str, ...]:
    found = head.startswith(b"tree") and _LIGHTGBM_NAMES.search(head)
    return tuple(found[1].decode(errors="replace").split(" ")) if found else ()


def _read_xgboost(head: bytes) -> tuple[str, ...]:
    # Only the first such key is tried, so that a file with many is read once.
    start = head.find(b'"feature_names"')
    if _XGBOOST_START.match(head) and (found := _XGBOOST_NAMES.match(head, max(start, 0))):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(found[1], type=tuple[str, ...])
    return ()


def _are_generated(names: Sequence[str]) -> bool:
    """A model that was fitted to an array, or to a frame with no names, has these."""
    return all(name in (f"Column_{n}", f"f{n}", str(n)) for n, name in enumerate(names))


def _find_misfit(names: Sequence[str], signature: Signature) -> str | None:
    match [spec.shape for spec in signature.required_inputs]:
        case [[_, width]] if width not in (FREE, len(names)):
            return f"it names {len(names)} columns and the graph takes {width}"
        case [[_, _]]:
            return None if len(set(names) - {""}) == len(names) else "a name is empty or repeated"
    return "the graph does not take one input of [rows, columns]"
