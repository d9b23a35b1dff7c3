"""Finds the names of the classes among an owner's saved objects, whose keys are the owner's own."""

import json
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ndserve.core.card import Signature, Sourced
from ndserve.core.errors import quoted
from ndserve.formats.dl4j.java_containers import JavaObject
from ndserve.formats.dl4j.java_streams import join_surrogates
from ndserve.formats.dl4j.saved_objects import OBJECTS, Part, Saved

_LABELS = re.compile(r"(?i)label(?!l?ed)|class(?!ifi|path)")
# A key such as "featureLabels" names columns all the same, while "labelVocabulary" names classes.
_COLUMNS = re.compile(r"(?i)feature|column|cols|input|field|header|attribute|variable|predictor")
_OTHERS = re.compile(r"(?i)vocab|word|token|dict|chars|character|alphabet|file|path|layer|author")
_LONGEST_LINE = 200


class Candidate(NamedTuple):
    part: Part
    labels: tuple[str, ...]
    source: str


def find_label_lists(
    objects: Sequence[Saved], classes: Collection[int], signature: Signature, *, has_scores: bool
) -> tuple[list[Candidate], list[Candidate]]:
    """Give the lists that fit the classes: those whose keys say what they are, and the others.

    `has_scores` is false for a network that may be a regression, which has no classes.
    """
    inputs = signature.required_inputs
    widths = {size for spec in inputs if len(spec.shape) < 4 for size in spec.shape[1:]}
    widths |= {spec.vocabulary for spec in inputs if spec.vocabulary}
    named, unnamed = [], []
    for part in (part for saved in objects if saved.is_entry for part in saved.parts):
        key = part.owner.name.removeprefix(OBJECTS) if part.key is None else part.key
        is_named = _LABELS.search(key) is not None
        if _COLUMNS.search(key) or (not is_named and (part.key is not None or _OTHERS.search(key))):
            continue
        if (labels := _list_labels(part.value, takes_numbers=is_named)) is None:
            if is_named and part.key is None and not part.owner.problem:
                part.owner.problem = _describe_other(part.value)
            continue
        found = Candidate(part, labels, part.name)
        if len(labels) not in classes:
            if is_named:
                counts = " or ".join(map(str, sorted(classes))) or "no fixed number of"
                part.owner.problem = f"has {len(labels)} labels, for {counts} classes"
        elif is_named:
            named.append(found)
        elif len(labels) in widths:
            _suggest(found, "fits the input's columns as well as the classes")
        elif not has_scores:
            _suggest(found, "fits an output that need not be one of classes")
        elif len(set(labels)) == len(labels):
            unnamed.append(found)
    return named, unnamed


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
