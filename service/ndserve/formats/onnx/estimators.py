"""Prepares the graph of a fitted estimator, and adds what it shows to its signature."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from ndserve.core.card import Signature
from ndserve.core.errors import quoted
from ndserve.core.settings import Settings
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.model_files import LIGHTGBM_MODEL, XGBOOST_MODEL
from ndserve.transforms.estimators.classes import Scores, find_scores
from ndserve.transforms.estimators.corrections import may_double_margin
from ndserve.transforms.estimators.doubles import mend_doubles
from ndserve.transforms.estimators.nodes import Nodes, find_attribute, is_estimator
from ndserve.transforms.estimators.outputs import declare_shapes, remove_zip_maps, split_sequences
from ndserve.transforms.estimators.texts import keep_every_text, refuse_lost_stop_words, set_locales
from ndserve.transforms.estimators.uses import find_uses
from ndserve.transforms.estimators.widths import restore_indicators
from ndserve.transforms.graphs import MALFORMED

_DOUBLED = (
    "skl2onnx doubles the margin of a LinearDiscriminantAnalysis of two classes, which spoils its "
    "probabilities, and this graph has one or else a multinomial LogisticRegression. For the "
    "first, use only the label that predict gives. For the second, set optimize = false"
)


def restore_options(model: ModelProto, paths: Sequence[Path]) -> list[str]:
    """Give the graph what its converter dropped, or raise ModelError. Gives a note on each."""
    if not is_estimator(model):
        return []
    refuse_lost_stop_words(model)
    notes = restore_indicators(model)
    if _has_booster_file(paths):
        # Few models have one, and the others start sooner without its readers.
        from ndserve.formats.libraries.booster_trees import read_boosters
        from ndserve.transforms.estimators.boosters import correct_booster

        for booster in read_boosters(paths):
            with suppress(*MALFORMED):
                notes += correct_booster(model, booster)
    return notes


def add_doubts(
    library: LibrarySettings | None, model: ModelProto, paths: Sequence[Path], settings: Settings
) -> LibrarySettings | None:
    """Refuse what a corrected graph may still get wrong, where the files cannot settle it."""
    refusals = {}
    if settings.optimize and may_double_margin(model):
        refusals = dict.fromkeys(["classify", "top"], _DOUBLED)
    if settings.table.columns and not _has_booster_file(paths) and _splits_by_category(model):
        from ndserve.formats.libraries.boosters import refuse_uncoded

        problem = f"no {LIGHTGBM_MODEL} or {XGBOOST_MODEL} lies beside the graph to list them"
        refusals["rows"] = refuse_uncoded(problem)
    if not refusals:
        return library
    library = library or LibrarySettings()
    return replace(library, refusals=library.refusals | refusals)


def _splits_by_category(model: ModelProto) -> bool:
    modes = (find_attribute(node, "nodes_modes").strings for node in model.graph.node)
    return model.producer_name == "OnnxMLTools" and any(b"BRANCH_EQ" in found for found in modes)


def _has_booster_file(paths: Sequence[Path]) -> bool:
    return any(path.name in (LIGHTGBM_MODEL, XGBOOST_MODEL) for path in paths)


class Estimator:
    """Making one edits the model, whose signature can then be read."""

    def __init__(self, model: ModelProto) -> None:
        self._zipped = remove_zip_maps(model)
        split_sequences(model)
        mend_doubles(model)
        declare_shapes(model)
        set_locales(model)
        keep_every_text(model)
        self._nodes = Nodes(model)
        self.ignored = [
            f"the output {quoted(name)}, since its ZipMap names no classes"
            for name, classes in self._zipped.items()
            if not classes
        ]

    def describe(self, signature: Signature) -> tuple[Signature, list[Scores]]:
        """Give the signature with its columns' uses, and the outputs that score classes."""
        inputs, scores = signature.inputs, []
        with suppress(*MALFORMED):
            uses = find_uses(inputs, self._nodes)
            inputs = tuple(replace(x, uses=uses[x.name]) for x in inputs)
        with suppress(*MALFORMED):
            scores = list(find_scores(signature.outputs, self._zipped, self._nodes))
        # A file may leave the width free. Two classes may have one score or two.
        widths = {x.output: len(x.classes) for x in scores if x.are_ranked and len(x.classes) > 2}
        outputs = tuple(
            replace(y, shape=(y.shape[0], widths[y.name])) if y.name in widths else y
            for y in signature.outputs
        )
        return replace(signature, inputs=inputs, outputs=outputs), scores
