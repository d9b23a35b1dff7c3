"""Reads the categories of a booster that was fitted to pandas' `category` columns."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

import msgspec

from ndserve.core.errors import quoted
from ndserve.core.table import ColumnUse

T = TypeVar("T")

_LISTS = b"\npandas_categorical:"
_INFOS = re.compile(rb"\nfeature_infos=([^\r\n]*+)")
_MARKED = re.compile(rb"\n\[categorical_feature: ([0-9,]*+)\]")


class Unreadable(ValueError):
    """Says why a file does not show its categories, in words that follow its name."""


class _Encoding(msgspec.Struct):
    values: list[int]
    # Only texts have these, and their values are bytes.
    offsets: list[int] | None = None


class _Categories(msgspec.Struct):
    enc: list[_Encoding] = []


class _Part(msgspec.Struct):
    """Any of the nested objects of model.json that lead to the categories."""

    learner: "_Part | None" = None
    gradient_booster: "_Part | None" = None
    gbtree: "_Part | None" = None
    model: "_Part | None" = None
    cats: _Categories | None = None
    feature_types: list[str] = []


def read_lightgbm_categories(data: bytes, names: Sequence[str]) -> dict[int, ColumnUse]:
    """Give them by the column's place. LightGBM takes an unknown value for a gap."""
    start = data.rfind(_LISTS)
    # Python wrote this JSON, which may therefore have Infinity.
    found = json.loads(data[start + len(_LISTS) :]) if start >= 0 else None
    if not (lists := msgspec.convert(found, list[list[bool | int | float | str]] | None)):
        return {}
    line, listed = _INFOS.search(data), _MARKED.search(data)
    infos = line[1].decode().split(" ") if line else []
    if len(infos) != len(names):
        raise Unreadable("lacks `feature_infos` for its columns")
    # A column that was too plain to split on is marked only among the parameters.
    marked = {int(x) for x in listed[1].split(b",") if x} if listed else set()
    marked |= {place for place, info in enumerate(infos) if info[:1] not in ("[", "n")}
    sizes, needs = list(map(len, lists)), list(map(_count_codes, infos))
    places = _place(sizes, needs, sorted(marked)) if len(marked) == len(lists) else None
    if places is None:
        # An ordered column is not marked, and one of integers may be.
        places = _place(sizes, needs, range(len(names)))
        backward = _place(sizes[::-1], needs, reversed(range(len(names))))
        if not places or not backward or places != backward[::-1]:
            raise Unreadable("does not show which columns its `pandas_categorical` belongs to")
    pairs = zip(places, lists, strict=True)
    return {place: _make_use(names[place], values, is_closed=False) for place, values in pairs}


def _count_codes(info: str) -> float:
    """Count the categories that a column must have had, if the values seen in it are codes."""
    seen = [] if info == "none" else list(map(float, info.strip("[]").split(":")))
    # A categorical column lists -1 for its gaps.
    seen = seen if info.startswith("[") else [x for x in seen if x != -1]
    are_codes = all(x >= 0 and x.is_integer() for x in seen)
    return max(seen, default=-1) + 1 if are_codes else float("inf")


def _place(sizes: Sequence[int], needs: Sequence[float], order: Iterable[int]) -> list[int] | None:
    """Give each list in turn the next column that it fits."""
    left = iter(order)
    places = [next((place for place in left if needs[place] <= size), -1) for size in sizes]
    return None if -1 in places else places


def decode_xgboost(data: bytes, kind: type[T]) -> T:
    """Some releases write NaN for the threshold of a split by category, which is not JSON."""
    return msgspec.json.decode(data.replace(b"NaN", b"0").replace(b"Infinity", b"0"), type=kind)


def read_xgboost_categories(data: bytes, names: Sequence[str]) -> dict[int, ColumnUse]:
    """Give them by the column's place. XGBoost raises an error for an unknown value."""
    if b'"c"' not in data:
        return {}
    part = decode_xgboost(data, _Part).learner or _Part()
    places = [place for place, kind in enumerate(part.feature_types) if kind == "c"]
    while inner := part.gradient_booster or part.gbtree or part.model:
        part = inner
    encodings = part.cats.enc if part.cats else []
    if places and not (len(encodings) == len(names) and all(encodings[n].values for n in places)):
        raise Unreadable("does not list its categories, as XGBoost does from release 3.1 on")
    return {
        place: _make_use(names[place], _decode(names[place], encodings[place]), is_closed=True)
        for place in places
    }


def _decode(name: str, encoding: _Encoding) -> Sequence[object]:
    if not encoding.offsets:
        return encoding.values
    # XGBoost counts a text's characters and stores that many of its bytes.
    if not all(0 <= byte < 128 for byte in encoding.values):
        raise Unreadable(
            f"has categories of {quoted(name)} that XGBoost cut, as they are not ASCII"
        )
    if encoding.offsets != sorted(encoding.offsets):
        raise Unreadable(f"has damaged categories of {quoted(name)}")
    text = bytes(encoding.values).decode()
    return [text[start:end] for start, end in pairwise(encoding.offsets)]


def _make_use(name: str, values: Sequence[object], is_closed: bool) -> ColumnUse:
    # Encoding fails for half of a surrogate pair, which no export could store.
    texts = tuple(str(value).encode().decode() for value in values)
    if len(set(texts)) < len(texts):
        raise Unreadable(f"has two categories of {quoted(name)} that are written alike")
    return ColumnUse(takes_gaps=True, categories=texts, is_closed=is_closed, is_coded=True)
