"""Mends the nodes that lower texts, so that they load anywhere and keep every row."""

import sys

from onnx import ModelProto, NodeProto, helper

from ndserve.core.errors import ModelError
from ndserve.transforms.estimators.nodes import (
    RESHAPES,
    Nodes,
    find_attribute,
    is_from_sklearn,
    list_texts,
)
from ndserve.transforms.graphs import walk_nodes

# glibc always has this locale. It changes the case of all of Unicode, as en_US.UTF-8 does.
_BUILT_IN = b"C.UTF-8"
_LIKE_THE_DEFAULT = (b"", b"en_US.UTF-8", b"en_US.utf8", _BUILT_IN)


def set_locales(model: ModelProto) -> None:
    """onnxruntime's default locale is one that slim images lack."""
    for node in walk_nodes(model.graph.node):
        if node.op_type != "StringNormalizer":
            continue
        # Python lowers a text in one way, whichever locale the converter was given.
        if is_from_sklearn(model) or find_attribute(node, "locale").s in _LIKE_THE_DEFAULT:
            _remove_attribute(node, "locale")
            if sys.platform == "linux":
                node.attribute.append(helper.make_attribute("locale", _BUILT_IN))


def keep_every_text(model: ModelProto) -> None:
    """Before a tokenizer, a list of stop words drops whole texts, and with them their rows."""
    nodes = Nodes(model)
    for node in model.graph.node:
        if node.op_type == "Tokenizer" and node.input:
            before = nodes.find_maker(node.input[0], RESHAPES)
            if before.op_type == "StringNormalizer":
                _remove_attribute(before, "stopwords")


def refuse_lost_stop_words(model: ModelProto) -> None:
    """scikit-learn pairs the words on either side of a stop word, and the graph does not.

    Only a vectorizer that has `stop_words_` leaves a sign: the letters of "english" as stop words.
    """
    nodes = Nodes(model)
    for node in model.graph.node if nodes.is_from_sklearn else ():
        if node.input and find_attribute(node, "max_gram_length").i > 1:
            before = nodes.find_maker(node.input[0], (*RESHAPES, "com.microsoft.Tokenizer"))
            if set("english") <= set(list_texts(before, "stopwords")):
                raise ModelError(
                    'skl2onnx drops stop_words="english", so this graph would count other pairs of '
                    "words than scikit-learn does. Fit the model without stop words or pairs"
                )


def _remove_attribute(node: NodeProto, name: str) -> None:
    for item in [item for item in node.attribute if item.name == name]:
        node.attribute.remove(item)
