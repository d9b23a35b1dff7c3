"""Mends the nodes that lower and split texts, so that they do as scikit-learn does."""

import sys

from onnx import ModelProto, NodeProto, helper

from ndserve.transforms.estimators.nodes import Nodes, find_attribute, is_from_sklearn, list_texts
from ndserve.transforms.graphs import walk_nodes

# glibc always has this locale. It changes the case of all of Unicode, as en_US.UTF-8 does.
_BUILT_IN = b"C.UTF-8"
_LIKE_THE_DEFAULT = (b"", b"en_US.UTF-8", b"en_US.utf8", _BUILT_IN)
# skl2onnx writes the first for scikit-learn's default, (?u)\b\w\w+\b, which is the second in RE2.
_ASCII_WORDS, _WORDS = b"[a-zA-Z0-9_]+", rb"[\pL\pN_]{2,}"
_RESHAPES = ("Flatten", "Identity", "Reshape")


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
            before = nodes.find_maker(node.input[0], _RESHAPES)
            if before.op_type == "StringNormalizer":
                _remove_attribute(before, "stopwords")


def restore_word_pattern(model: ModelProto) -> list[str]:
    """Split words as scikit-learn did when it made the vocabulary. Gives a note if that is new."""
    nodes, notes = Nodes(model), []
    for node in model.graph.node:
        if nodes.is_from_sklearn and node.op_type == "TfIdfVectorizer" and node.input:
            pattern = find_attribute(nodes.find_maker(node.input[0], _RESHAPES), "tokenexp")
            # A word of one letter shows that the owner did choose the ASCII pattern.
            shortest = min(map(len, list_texts(node, "pool_strings")), default=0)
            if pattern.s == _ASCII_WORDS and shortest > 1:
                pattern.s = _WORDS
                notes = [
                    f"the token pattern {_ASCII_WORDS.decode()}, which skl2onnx writes for "
                    "scikit-learn's default; that default is used, unless optimize = false"
                ]
    return notes


def _remove_attribute(node: NodeProto, name: str) -> None:
    for item in [item for item in node.attribute if item.name == name]:
        node.attribute.remove(item)
