"""Makes a converted booster give what its own file says, where the converter dropped an option."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from ndserve.core.errors import ModelError, quoted
from ndserve.transforms.builder import Tape, Value
from ndserve.transforms.estimators.nodes import ML, Nodes, find_attribute, import_standard
from ndserve.transforms.graphs import find_ancestors, set_nodes

Link = Literal["identity", "exp", "sigmoid", "softmax", "square", "step"]

_FLOAT = TensorProto.FLOAT
_TREES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
_TRANSFORMS: dict[bytes | str, Link] = {
    b"LOGISTIC": "sigmoid",
    b"SOFTMAX": "softmax",
    "Exp": "exp",
    "Greater": "step",
}
# The converters write only these after the trees.
_AFTER = "ArgMax ArrayFeatureExtractor Cast Concat Div Exp Greater Identity Mul Reshape Sub Where"
_HAS_ANY_CONSTANT = 9


class Tree(NamedTuple):
    leaves: Sequence[float]
    # Its leaf is multiplied by the factor, and added to the margin of this class or target.
    target: int
    factor: float


class Booster(NamedTuple):
    file: str
    trees: Sequence[Tree]
    objective: str
    # This makes answers of the margins, if the objective is a known one.
    link: Link | None
    # The margins start from these, or all from the one.
    bases: Sequence[float] = (0.0,)
    # The converter drops these options, and the graph can be given them back.
    options: Sequence[str] = ()
    # It drops these too, and they cannot be restored.
    lost: Sequence[str] = ()
    # A zero is a gap in these of its `width` columns.
    zero_gaps: frozenset[int] = frozenset()
    width: int = 0
    # After early stopping, only these many trees may be in use.
    best_count: int | None = None


def correct_booster(model: ModelProto, booster: Booster) -> list[str]:
    """Give a note if the graph was changed. Raises ModelError if it should be, and cannot."""
    if booster.lost:
        raise _refuse(booster, booster.lost, "which the converter drops. Fit the model without it")
    found = [node for node in model.graph.node if node.op_type in _TREES]
    options = list(booster.options)
    is_same = len(found) == 1 and _has_same_trees(found[0], booster)
    if is_same and booster.link and not options and not _has_same_link(model, found[0], booster):
        options.append(f"the objective {quoted(booster.objective)}")
    if not options:
        return []
    if not (is_same and booster.link and _can_rebuild(model, found[0], booster)):
        problem = "which the converter gets wrong, and the graph is not one that can be corrected"
        raise _refuse(booster, options, f"{problem}. Remove it if it is another model's file")
    _rebuild(model, found[0], booster)
    return [
        f"the converter's way with {' and '.join(options)}; that of {booster.file} is used, "
        "unless optimize = false"
    ]


def _refuse(booster: Booster, options: Sequence[str], problem: str) -> ModelError:
    return ModelError(
        f"{booster.file} has {' and '.join(options)}, {problem}, or set optimize = false to get "
        "the graph's answers, which are not the library's"
    )


def _read_leaves(node: NodeProto) -> tuple[Sequence[int], Sequence[int], Sequence[float]]:
    """Give each leaf's tree, node and weight."""
    trees, ids, weights = (
        find_attribute(node, f"class_{key}", f"target_{key}")
        for key in ("treeids", "nodeids", "weights")
    )
    return trees.ints, ids.ints, weights.floats


def _has_same_trees(node: NodeProto, booster: Booster) -> bool:
    """One leaf of each tree is enough to tell another model, or weights that were scaled."""
    trees, _, weights = _read_leaves(node)
    samples = dict(zip(trees, weights, strict=False))
    used = (
        booster.trees if len(samples) == len(booster.trees) else booster.trees[: booster.best_count]
    )
    if len(trees) != len(weights) or samples.keys() != set(range(len(used))):
        return False
    return all(
        any(
            math.isclose(leaf, samples[number], rel_tol=1e-5, abs_tol=1e-30) for leaf in tree.leaves
        )
        for number, tree in enumerate(used)
    )


def _list_after(model: ModelProto, node: NodeProto) -> list[NodeProto]:
    before = {x.output[0] for x in find_ancestors(node.output, model.graph.node)}
    return [x for x in model.graph.node if before.isdisjoint(x.output)]


def _has_same_link(model: ModelProto, node: NodeProto, booster: Booster) -> bool:
    steps = [
        find_attribute(node, "post_transform").s,
        *(x.op_type for x in _list_after(model, node)),
    ]
    link = next((_TRANSFORMS[x] for x in steps if x in _TRANSFORMS), "identity")
    bases = find_attribute(node, "base_values").floats or [0.0]
    # After an exponential, the converter multiplies by the base instead.
    is_based = link == "exp" or math.isclose(bases[0], booster.bases[0], rel_tol=1e-5, abs_tol=1e-5)
    return link == booster.link and is_based


def _read_classes(node: NodeProto) -> tuple[Sequence[bytes] | Sequence[int], int]:
    texts = find_attribute(node, "classlabels_strings").strings
    numbers = find_attribute(node, "classlabels_int64s").ints
    return (texts, TensorProto.STRING) if texts else (numbers, TensorProto.INT64)


def _can_rebuild(model: ModelProto, node: NodeProto, booster: Booster) -> bool:
    targets, classes = {tree.target for tree in booster.trees}, len(_read_classes(node)[0])
    count, is_classifier = len(targets), node.op_type == _TREES[0]
    # A classifier of several targets has a label for each, where the graph has one for them all.
    is_one_choice = classes == max(count, 2) and "several targets" not in booster.options
    return (
        (is_one_choice or not is_classifier)
        and targets == set(range(count))
        and len(booster.bases) in (1, count)
        and len(model.graph.output) == 1 + is_classifier
        and {x.op_type for x in _list_after(model, node)} <= {*_AFTER.split(), "ZipMap"}
    )


def _rebuild(model: ModelProto, node: NodeProto, booster: Booster) -> None:
    """Keep the splits, and write anew all that leads from their leaves to the outputs."""
    graph, tape, nodes = model.graph, Tape("booster/"), Nodes(model)
    count = len({tree.target for tree in booster.trees})
    scores = _apply_link(_add_margins(tape, node, booster, count), booster.link)
    results = [scores]
    if node.op_type == _TREES[0]:
        if count == 1:
            other = -scores if booster.link == "identity" else 1 - scores
            scores = other.apply("Concat", scores, axis=1)
        classes, best = tape.constant(*_read_classes(node)), scores.apply("ArgMax", axis=1)
        results = [classes.apply("ArrayFeatureExtractor", best, domain=ML).reshape(-1), scores]
    for y, result in zip(graph.output, results, strict=True):
        if (maker := nodes.find_maker(y.name)).op_type == "ZipMap":
            tape.alias(tape.copy(maker, [result])[0], y.name)
            continue
        kind = y.type.tensor_type.elem_type
        tape.alias(result.cast(kind), y.name)
        shape = [None, max(count, len(results))] if result is scores else [None]
        y.type.CopyFrom(helper.make_tensor_type_proto(kind, shape))
    set_nodes(graph, [*find_ancestors(node.input, graph.node), *tape.nodes])
    read = {name for x in graph.node for name in x.input} | {x.name for x in graph.input}
    for tensor in [x for x in graph.initializer if x.name not in read]:
        graph.initializer.remove(tensor)
    del graph.value_info[:]
    import_standard(model, _HAS_ANY_CONSTANT)


def _add_margins(tape: Tape, node: NodeProto, booster: Booster, count: int) -> Value:
    """A regressor sums plainly, where onnxruntime's classifier has rules for two classes."""
    x = Value(tape, node.input[0]).cast(_FLOAT)
    if booster.zero_gaps:
        fills = [math.nan if n in booster.zero_gaps else 0.0 for n in range(booster.width)]
        x = x.apply("Imputer", domain=ML, imputed_value_floats=fills, replaced_value_float=0.0)
    numbers, ids, weights = _read_leaves(node)
    trees = [booster.trees[number] for number in numbers]
    margins = x.apply(
        _TREES[1],
        domain=ML,
        n_targets=count,
        base_values=np.broadcast_to(booster.bases, count).tolist(),
        target_treeids=list(numbers),
        target_nodeids=list(ids),
        target_ids=[tree.target for tree in trees],
        target_weights=[w * tree.factor for w, tree in zip(weights, trees, strict=True)],
    )
    tape.nodes[-1].attribute.extend(x for x in node.attribute if x.name.startswith("nodes_"))
    return margins


def _apply_link(margins: Value, link: Link | None) -> Value:
    match link:
        case "exp" | "sigmoid":
            return margins.apply(link.title())
        case "softmax":
            return margins.apply("Softmax", axis=1)
        case "square":
            return margins * margins.apply("Abs")
        case "step":
            return margins.step("Greater", 0)
    return margins
