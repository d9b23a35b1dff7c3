"""Reads a model's columns and categories from LightGBM's model.txt or XGBoost's model.json."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ndserve.core.card import FREE, Signature, Sourced
from ndserve.core.errors import ModelError
from ndserve.formats.libraries.booster_categories import (
    Unreadable,
    read_lightgbm_categories,
    read_xgboost_categories,
)
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.model_files import LIGHTGBM_MODEL, XGBOOST_MODEL

_START_BYTES, _MOST_BYTES = 4096, 2 << 30
_STARTS = {
    LIGHTGBM_MODEL: re.compile(rb"tree\r?\n"),
    XGBOOST_MODEL: re.compile(rb'\s*+\{\s*+"(?:learner|version)"\s*+:'),
}
_LIGHTGBM_NAMES = re.compile(rb"^feature_names=([^\r\n]*+)\r?\n", re.MULTILINE)
_XGBOOST_NAMES = re.compile(rb'"feature_names"\s*+:\s*+(\[(?:[^"\]]++|"(?:[^"\\]++|\\.)*+")*+\])')


def read_columns(files: Mapping[str, Path], signature: Signature, found: LibrarySettings) -> None:
    for name, key, read, read_categories in [
        (LIGHTGBM_MODEL, "feature_names", _read_lightgbm, read_lightgbm_categories),
        (XGBOOST_MODEL, "learner.feature_names", _read_xgboost, read_xgboost_categories),
    ]:
        data = read_booster_file(files[name]) if name in files else b""
        if not (names := read(data)):
            continue
        source, problem, categories = f"`{key}` in {name}", _find_misfit(names, signature), {}
        try:
            categories = {} if problem else read_categories(data, names)
        except (ArithmeticError, LookupError, RecursionError, ValueError) as error:
            reason = error if isinstance(error, Unreadable) else "has damaged categories"
            found.refusals["rows"] = refuse_uncoded(f"{name} {reason}")
        if _are_generated(names) and not categories:
            continue
        if problem:
            found.ignored.append(f"{source}, since {problem}")
        elif found.table.setdefault("columns", Sourced(names, source)).value == names:
            found.categories += categories.items()
        else:
            del found.table["columns"]
            found.categories = []
            found.ignored.append(f"{LIGHTGBM_MODEL} and {name}, since their columns differ")


def refuse_uncoded(problem: str) -> str:
    return (
        f"rows are refused, since the model takes the code of each category, and {problem}. Send "
        "arrays that have pandas' `.cat.codes`, with NaN for a gap. For rows that have such codes, "
        "set transform = false under [table] (--set table.transform=false)"
    )


def read_booster_file(path: Path) -> bytes:
    """Give nothing if another program wrote the file."""
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
            if not _STARTS[path.name].match(start):
                return b""
            if path.stat().st_size > _MOST_BYTES:
                raise ModelError(
                    f"{path.name} is larger than 2 GiB, the limit for a booster's file"
                )
            file.seek(0)
            return file.read()
    except OSError as error:
        raise ModelError(f"cannot read {path.name}: {error.strerror}") from None


def _read_lightgbm(data: bytes) -> tuple[str, ...]:
    found = _LIGHTGBM_NAMES.search(data)
    return tuple(found[1].decode(errors="replace").split(" ")) if found else ()


def _read_xgboost(data: bytes) -> tuple[str, ...]:
    # Only the first such key is tried, so that a file with many is read once.
    start = data.find(b'"feature_names"')
    if found := _XGBOOST_NAMES.match(data, max(start, 0)):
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
