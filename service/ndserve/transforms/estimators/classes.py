"""Finds the outputs that score a classifier's classes, and which classes those are."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto

from ndserve.core.card import FREE, TensorSpec
from ndserve.transforms.estimators.bounds import is_probability
from ndserve.transforms.estimators.nodes import (
    CLASSIFIERS,
    COPIES,
    EXTRACTOR,
    ML,
    RESHAPES,
    Nodes,
    list_classes,
    write_texts,
)
from ndserve.transforms.graphs import find_ancestors, get_operator


class Scores(NamedTuple):
    """An output with a value for each class, or with one for the second of two."""

    output: str
    classes: tuple[str, ...]
    source: str
    are_probabilities: bool
    # The model's own label is that of the highest score.
    are_ranked: bool


class _Decision(NamedTuple):
    """How the graph picks a label."""

    classes: tuple[str, ...]
    source: str
    # The label is chosen from this value.
    scores: str
    # A support vector machine's label comes from the votes of pairs of classes.
    picks_highest: bool = True


def find_scores(
    outputs: Sequence[TensorSpec], zipped: Mapping[str, tuple[str, ...]], nodes: Nodes
) -> Iterator[Scores]:
    """`zipped` has the classes of the outputs that came from a ZipMap."""
    labelling = [x for y in outputs if (x := _find_decision(y.name, nodes))]
    for y in outputs:
        if "float" not in y.dtype or len(y.shape) != 2:
            continue
        ancestors = find_ancestors([y.name], nodes.graph.node)
        needed = {y.name, *(name for x in ancestors for name in x.input)}
        own = _read_classifier(nodes.find_maker(y.name, (*COPIES, f"{ML}.Normalizer")))
        decision = next((x for x in [*labelling, own] if x and x.scores in needed), None)
        if y.name in zipped:
            classes, source = zipped[y.name], "the graph's ZipMap"
        elif decision:
            classes, source = decision.classes, decision.source
        else:
            continue
        fits = y.shape[1] in (FREE, len(classes)) or (y.shape[1], len(classes)) == (1, 2)
        are_probabilities = fits and is_probability(y.name, nodes)
        are_ranked = fits and (not decision or _is_picked_from(y.name, decision, nodes))
        yield Scores(y.name, classes, source, are_probabilities, are_probabilities or are_ranked)


def _find_decision(output: str, nodes: Nodes) -> _Decision | None:
    origin = nodes.find_origin(output, RESHAPES)
    node = nodes.find_maker(origin)
    if get_operator(node) != EXTRACTOR:
        return _read_classifier(node) if origin in node.output[:1] else None
    classes, best = nodes.read_constant(node.input[0]), nodes.find_maker(node.input[1], RESHAPES)
    if classes is None or classes.ndim != 1 or best.op_type != "ArgMax":
        return None
    return _Decision(write_texts(classes), "the graph's list of classes", best.input[0])


def _read_classifier(node: NodeProto) -> _Decision | None:
    if get_operator(node) not in CLASSIFIERS or not (classes := list_classes(node)):
        return None
    picks_highest = node.op_type != "SVMClassifier"
    return _Decision(classes, f"the graph's {node.op_type}", node.output[-1], picks_highest)


def _is_picked_from(output: str, decision: _Decision, nodes: Nodes) -> bool:
    node = nodes.find_maker(output)
    # Of two classes' margins, skl2onnx keeps the second.
    if get_operator(node) == EXTRACTOR and len(decision.classes) == 2:
        kept = nodes.read_constant(node.input[1])
        output = node.input[0] if kept is not None and kept.ravel().tolist() == [1] else output
    is_same = nodes.find_origin(output) == nodes.find_origin(decision.scores)
    return is_same and decision.picks_highest
