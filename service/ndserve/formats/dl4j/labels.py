"""Finds the names of the classes among an owner's saved objects, whose keys are the owner's own."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ndserve.core.card import Signature, Sourced
from ndserve.core.errors import quoted
from ndserve.formats.dl4j.java_containers import JavaObject
from ndserve.formats.dl4j.java_streams import join_surrogates
from ndserve.formats.dl4j.saved_objects import OBJECTS, Part, SavedEntry
from ndserve.formats.model_files import LABELS

_LABELS = re.compile(r"(?i)label(?!l?ed)|class(?!ifi|path)")
# These keys count only after those, and not for numbers, since "targetSize" names no classes.
_OUTCOMES = re.compile(r"(?i)categor|outcome|target|\Anames\Z")
# A key such as "featureLabels" names columns all the same, while "labelVocabulary" names classes.
_COLUMNS = re.compile(r"(?i)feature|column|cols|input|field|header|attribute|variable|predictor")
_OTHERS = re.compile(r"(?i)vocab|word|token|dict|chars|character|alphabet|file|path|layer|author")
_LONGEST_LINE = 200


class Candidate(NamedTuple):
    part: Part
    labels: tuple[str, ...]
    source: str


class LabelLists(NamedTuple):
    """The lists that fit the classes, by what shows that they name them."""

    labels: list[Candidate]
    outcomes: list[Candidate]
    # Each equals a column's states, or a map of numbers to names that was saved in a second form.
    confirmed: list[Candidate]
    # These may be private, such as a database's login, so they are neither used nor quoted.
    unknown: list[Candidate]


def find_label_lists(
    objects: Sequence[SavedEntry],
    classes: Collection[int],
    signature: Signature,
    states: Collection[tuple[str, ...]],
    *,
    has_scores: bool,
) -> LabelLists:
    """`has_scores` is false for a network that may be a regression, which has no classes."""
    lists, unnamed = LabelLists([], [], [], []), []
    for part in (part for saved in objects if saved.is_entry for part in saved.parts):
        key = part.owner.name.removeprefix(OBJECTS) if part.key is None else part.key
        says_labels = _LABELS.search(key) is not None
        is_named = says_labels or _OUTCOMES.search(key) is not None
        if _COLUMNS.search(key) or (not is_named and (part.key is not None or _OTHERS.search(key))):
            continue
        if (labels := _list_labels(part.value, takes_numbers=says_labels)) is None:
            if says_labels and part.key is None and not part.owner.problem:
                part.owner.problem = _describe_other(part.value)
            continue
        found = Candidate(part, labels, part.name)
        if len(labels) not in classes:
            if says_labels:
                counts = " or ".join(map(str, sorted(classes))) or "no fixed number of"
                part.owner.problem = f"has {len(labels)} labels, for {counts} classes"
        elif is_named:
            (lists.labels if says_labels else lists.outcomes).append(found)
        elif len(set(labels)) == len(labels):
            unnamed.append(found)
    copies = Counter(found.labels for found in unnamed)
    maps = {x.labels for x in unnamed if isinstance(x.part.value, dict) and copies[x.labels] > 1}
    # A map of that many names may as well number the input's columns.
    maps = {names for names in maps if len(names) not in _list_widths(signature)}
    for found in unnamed:
        is_confirmed = has_scores and (found.labels in states or found.labels in maps)
        (lists.confirmed if is_confirmed else lists.unknown).append(found)
    return lists


def note_unknown(lists: Sequence[Candidate], chosen: Sourced | None) -> None:
    for found in lists:
        if chosen is None:
            found.part.owner.problem = (
                "is a list whose key does not say what it holds. If it names the classes, write "
                f"them in {LABELS}, one on each line"
            )
        elif list(found.labels) == chosen.value:
            found.part.owner.is_used = True


def _list_widths(signature: Signature) -> set[int]:
    inputs = signature.required_inputs
    widths = {size for spec in inputs if len(spec.shape) < 4 for size in spec.shape[1:]}
    return widths | {spec.vocabulary for spec in inputs if spec.vocabulary}


def choose_labels(*ranks: Sequence[Candidate]) -> Sourced | None:
    """Take those of the first rank that has any, if they agree."""
    best = next(filter(None, ranks), ())
    if not best:
        return None
    if other := next((x for x in best if x.labels != best[0].labels), None):
        for found in best:
            rival = other if found.labels == best[0].labels else best[0]
            _suggest(found, f"has other labels than {quoted(rival.part.name)}")
        return None
    for found in (x for rank in ranks for x in rank if x.labels == best[0].labels):
        found.part.owner.is_used = True
    return Sourced(list(best[0].labels), best[0].source)


def _list_labels(value: object, *, takes_numbers: bool) -> tuple[str, ...] | None:
    items = _order_by_index(value) if isinstance(value, dict) else value
    types = (str, int) if takes_numbers else (str,)
    if not (isinstance(items, list) and items and all(type(item) in types for item in items)):
        return None
    return tuple(join_surrogates(str(item)) for item in items)


def _order_by_index(pairs: dict[object, object]) -> list[object] | None:
    """A map may go from the index to the name or back, and JSON's keys are always strings."""
    indices = [str(index) for index in range(len(pairs))]
    forward = {str(index): name for index, name in pairs.items() if isinstance(name, str)}
    back = {str(index): name for name, index in pairs.items() if type(index) is int}
    for names in forward, back:
        if names.keys() == set(indices) and all(isinstance(x, str) for x in names.values()):
            return [names[index] for index in indices]
    return None


def _describe_other(value: object) -> str:
    if isinstance(value, JavaObject):
        return f"is a {quoted(value.name)}, which gives no order of classes"
    return "is no list of names, and no map between names and the numbers from 0"


def _suggest(found: Candidate, doubt: str) -> None:
    line = f"labels = {json.dumps(found.labels, ensure_ascii=False)}"
    if len(line) > _LONGEST_LINE or not line.isprintable():
        line = "labels = <the names, in order>"
    found.part.owner.problem = f"{doubt}. If it names the classes, add to model.toml: {line}"
