"""Makes settings of the classes that an estimator's graph holds."""

from collections.abc import Sequence
from copy import deepcopy

from ndserve.core.card import Sourced
from ndserve.core.errors import listed, quoted
from ndserve.formats.library_settings import LibrarySettings
from ndserve.transforms.estimators.classes import Scores


def add_classes(library: LibrarySettings | None, found: Sequence[Scores]) -> LibrarySettings | None:
    """What the library's files or an export say already comes first."""
    if not found:
        return library
    library = deepcopy(library) or LibrarySettings()
    first, names = found[0], listed(scores.output for scores in found)
    if any(scores.classes != first.classes for scores in found):
        problem = f"the outputs {names} have different classes, and a model has one list of labels"
        refusals = dict.fromkeys(["classify", "top"], f"{problem}; use predict")
        library.refusals = refusals | library.refusals
        return library
    if any(scores.are_ranked for scores in found):
        library.labels = library.labels or Sourced(first.classes, first.source)
    for scores in (scores for scores in found if scores.are_probabilities):
        if "top" not in library.refusals:
            library.activations.setdefault(scores.output, Sourced("none", scores.source))
    if not library.activations:
        problem = f"the output {quoted(first.output)} holds scores that are not probabilities"
        advice = "use predict, which gives the model's own label"
        library.refusals.setdefault("classify", f"{problem}; {advice}")
        if not any(scores.are_ranked for scores in found):
            problem += ", and the highest need not be the model's class"
            library.refusals.setdefault("top", f"{problem}; {advice}")
    return library
