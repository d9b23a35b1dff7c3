"""Finds each of a model's columns among those that were sent."""

import difflib
import re
from collections.abc import Sequence

from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.table import Column

# Looking for a similar name takes time, so only so many of so many characters are compared.
_MOST_COMPARED, _LONGEST = 2000, 200


def match_names(columns: Sequence[Column], sent: Sequence[str]) -> list[int]:
    """Give each column's place in `sent`. A name that was sent as it is always comes first."""
    wanted = {column.name for column in columns}
    places: dict[str, list[int]] = {}
    for index, name in enumerate(sent):
        if name in wanted:
            places.setdefault(name, []).append(index)
    if lacking := wanted - places.keys():
        for index, name in enumerate(sent):
            for spelling in () if name in wanted else lacking & _list_spellings(name):
                places.setdefault(spelling, []).append(index)
    if missing := [column.name for column in columns if column.name not in places]:
        used = {index for found in places.values() for index in found}
        raise _refuse_missing(missing, [x for n, x in enumerate(sent) if n not in used], sent)
    for name, found in places.items():
        if len(found) > 1:
            both = listed((sent[index] for index in found), 3)
            raise InputError(f"the column {quoted(name)} was sent more than once, as {both}")
    return [places[column.name][0] for column in columns]


def _list_spellings(name: str) -> set[str]:
    """LightGBM replaces a name's spaces, and skl2onnx all that an identifier cannot have."""
    names = {name, name.strip()}
    rewritten = {re.sub(r"^(?=\d)|[^\w+]", "_", x) for x in names}
    return names | rewritten | {x.replace(" ", "_") for x in names}


def _refuse_missing(missing: list[str], spare: list[str], sent: Sequence[str]) -> InputError:
    by_case = {name[:_LONGEST].lower(): name for name in spare[:_MOST_COMPARED]}
    nearest = difflib.get_close_matches(missing[0][:_LONGEST].lower(), by_case, n=1, cutoff=0.3)
    hint = f" (the nearest that was sent is {quoted(by_case[nearest[0]])})" if nearest else ""
    others = f", and so are {listed(missing[1:], 8)}" if missing[1:] else ""
    return InputError(
        f"the column {quoted(missing[0])} is missing{hint}{others}; got {listed(sent, 8)}"
    )
