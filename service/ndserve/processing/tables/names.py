"""Finds each of a model's columns among those that were sent."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from ndserve.core.errors import InputError, listed, quoted

# Looking for a similar name takes time, so only so many of so many characters are compared.
_MOST_COMPARED, _LONGEST = 2000, 200
# Respelling a name takes time too.
_MOST_SPARE = 16_384
# These are skl2onnx's and onnxmltools'.
_REWRITES = re.compile(r"^(?=[0-9])|[^\w+]"), re.compile("^(?=[0-9])|[^0-9a-zA-Z]")


def match_names(names: Sequence[str], sent: Sequence[str]) -> list[int]:
    """Give the place in `sent` of each of a model's names."""
    if tuple(sent) == names:
        return list(range(len(names)))
    places = find_places(names, sent)
    if missing := [name for name in names if name not in places]:
        used = {index for found in places.values() for index in found}
        spare = [name for index, name in enumerate(sent) if index not in used]
        # skl2onnx numbers the names that its rewriting has made equal.
        has_twin = len(places.get(missing[0].rstrip("0123456789"), ())) > 1
        raise _refuse_missing(missing, spare, sent, has_twin)
    for name, found in places.items():
        if len(found) > 1:
            both = listed((sent[index] for index in found), 3)
            raise InputError(f"the column {quoted(name)} was sent more than once, as {both}")
    return [places[name][0] for name in names]


def find_places(names: Collection[str], sent: Sequence[str]) -> dict[str, list[int]]:
    """Find all that was sent for each name, in the first of its spellings that was."""
    places, spare, exact = dict[str, list[int]](), dict[int, str](), set(names)
    # An accent may be written as two or three characters.
    longest = 3 * max(map(len, names))
    for index, heading in enumerate(sent):
        if heading in exact:
            places.setdefault(heading, []).append(index)
        elif len(spare) < len(names) + _MOST_SPARE and len(heading.strip()) <= longest:
            spare[index] = heading if len(heading) <= longest else heading.strip()
    for spell in (_as_converted, _without_case):
        if not (lacking := [name for name in names if name not in places]):
            break
        keys = [_without_case(name)[0] if spell is _without_case else name for name in lacking]
        # Of two names that differ only in their capitals, neither goes by the other's.
        counts = Counter(keys)
        wanted = {key: name for key, name in zip(keys, lacking, strict=True) if counts[key] == 1}
        for index, heading in list(spare.items()):
            if (key := next((x for x in spell(heading) if x in wanted), None)) is not None:
                places.setdefault(wanted[key], []).append(index)
                del spare[index]
    return places


def _as_converted(name: str) -> list[str]:
    """LightGBM replaces a name's spaces, and a converter all that an identifier cannot have."""
    names = [name, name.strip(), unicodedata.normalize("NFC", name.strip())]
    rewritten = [rule.sub("_", x) for rule in _REWRITES for x in names]
    return [*names, *rewritten, *(x.replace(" ", "_") for x in names)]


def _without_case(name: str) -> list[str]:
    return [spelling.lower() for spelling in _as_converted(name)]


def _refuse_missing(
    missing: list[str], spare: list[str], sent: Sequence[str], has_twin: bool
) -> InputError:
    by_case = {name[:_LONGEST].lower(): name for name in spare[:_MOST_COMPARED]}
    nearest = difflib.get_close_matches(missing[0][:_LONGEST].lower(), by_case, n=1, cutoff=0.3)
    hint = f" (the nearest that was sent is {quoted(by_case[nearest[0]])})" if nearest else ""
    others = f", and so are {listed(missing[1:], 8)}" if missing[1:] else ""
    problem = f"the column {quoted(missing[0])} is missing{hint}{others}; got {listed(sent, 8)}"
    if has_twin:
        problem += ". If the converter renamed it, give the names as [table] columns in model.toml"
    return InputError(problem)
