"""The operators of such graphs, and look-ups among their nodes."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from ndserve.core.source import Array
from ndserve.transforms.graphs import OPSET, find_origin, get_operator, walk_nodes

ML = "ai.onnx.ml"
CLASSIFIERS = tuple(f"{ML}.{name}Classifier" for name in ("Linear", "SVM", "TreeEnsemble"))
EXTRACTOR = f"{ML}.ArrayFeatureExtractor"
COPIES = ("Cast", "Identity")
RESHAPES = (*COPIES, "Flatten", "Reshape", "Squeeze", "Unsqueeze")

_TEXT_OPERATORS = ("StringNormalizer", "TfIdfVectorizer", "Tokenizer")


def is_estimator(model: ModelProto) -> bool:
    nodes = walk_nodes(model.graph.node)
    return any(node.domain == ML or node.op_type in _TEXT_OPERATORS for node in nodes)


def is_from_sklearn(model: ModelProto) -> bool:
    return model.producer_name == "skl2onnx"


def import_standard(model: ModelProto, least: int = 1) -> None:
    """A converter imports the oldest opset that its nodes need, or none if all are ai.onnx.ml's."""
    imported = [item for item in model.opset_import if item.domain in ("", "ai.onnx")]
    for item in imported:
        item.version = max(item.version, least)
    if not imported:
        model.opset_import.append(helper.make_opsetid("", OPSET))


def find_attribute(node: NodeProto, *names: str) -> AttributeProto:
    """Give an empty one if the node has none of these. A forest's lists are too long to copy."""
    return next((item for item in node.attribute if item.name in names), AttributeProto())


def write_texts(values: Any) -> tuple[str, ...]:
    """Write classes or categories as texts."""
    return tuple(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values)


def list_texts(node: NodeProto, *names: str) -> tuple[str, ...]:
    """Give the texts or the integers of the first of these attributes that has any."""
    for item in (x for x in node.attribute if x.name in names):
        values = numpy_helper.to_array(item.t).ravel() if item.HasField("t") else ()
        if found := write_texts([*values] or item.strings or item.ints):
            return found
    return ()


def list_classes(node: NodeProto) -> tuple[str, ...]:
    return list_texts(node, "classlabels_strings", "classlabels_int64s", "classlabels_ints")


class Nodes:
    """It is out of date once the graph is edited."""

    def __init__(self, model: ModelProto) -> None:
        self.graph, self.is_from_sklearn = model.graph, is_from_sklearn(model)
        self.makers = {name: node for node in self.graph.node for name in node.output if name}

    @cached_property
    def _stored(self) -> dict[str, Any]:
        stored = {x.name: x for x in self.graph.initializer if not x.external_data}
        for name, node in self.makers.items():
            if get_operator(node) == "Constant" and node.attribute:
                stored[name] = helper.get_attribute_value(node.attribute[0])
        return stored

    def find_origin(self, name: str, through: Collection[str] = COPIES) -> str:
        return find_origin(name, self.makers, through)

    def find_maker(self, name: str, through: Collection[str] = COPIES) -> NodeProto:
        """Give an empty node for an input or a stored tensor."""
        return self.makers.get(self.find_origin(name, through)) or NodeProto()

    def read_constant(self, name: str) -> Array | None:
        if (value := self._stored.get(self.find_origin(name, ["Identity"]))) is None:
            return None
        return numpy_helper.to_array(value) if hasattr(value, "data_type") else np.array(value)
