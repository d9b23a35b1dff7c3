"""A topology as plain data, which an export stores so that the network can be rebuilt."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ndserve.core.errors import ModelError
from ndserve.core.release import Release
from ndserve.layers._losses import LayerWithLoss
from ndserve.layers.tracing.component import BY_TYPE, Component, field_types
from ndserve.layers.tracing.layer import Layer
from ndserve.layers.tracing.topology import Node, Topology

_TYPE = "@type"
_Size = Annotated[int, Meta(ge=-1, lt=2**31)]
_Shapes = Annotated[
    dict[str, Annotated[tuple[_Size, ...], Meta(min_length=2, max_length=16)]], Meta(min_length=1)
]


class _Node(Struct):
    name: str
    inputs: Annotated[tuple[str, ...], Meta(min_length=1)]
    layer: dict[str, Any]


class _Description(Struct):
    inputs: _Shapes
    nodes: tuple[_Node, ...]
    alternatives: tuple[_Shapes, ...]
    outputs: Annotated[dict[str, str], Meta(min_length=1)]
    dl4j: str | None
    # These go by node. Version 0.1.0 would refuse a layer with a loss, but passes over this key.
    losses: dict[str, str | dict[str, Any]] | None = None


class MissingType(ModelError):
    """The description names a class that is not loaded, such as a plug-in's."""


def describe(topology: Topology) -> dict[str, Any]:
    nodes = tuple(_Node(node.name, node.inputs, _to_plain(node.layer)) for node in topology.nodes)
    release = topology.dl4j.name if topology.dl4j else None
    stored = _Description(topology.inputs, nodes, topology.alternatives, topology.outputs, release)
    if topology.knows_losses:
        ends = ((node.name, node.layer.parts()[-1]) for node in topology.nodes)
        stored.losses = {
            name: x.loss for name, x in ends if isinstance(x, LayerWithLoss) and x.loss
        }
    plain: dict[str, Any] = msgspec.to_builtins(stored)
    return plain


def rebuild(description: dict[str, Any]) -> Topology:
    """Raises ValueError, KeyError or TypeError for one that `describe` cannot have written."""
    stored = msgspec.convert(description, _Description)
    nodes, known = [], set(stored.inputs)
    for node in stored.nodes:
        layer = _from_plain(node.layer)
        if not (isinstance(layer, Layer) and known.issuperset(node.inputs)):
            raise ValueError(f"{node.name!r} is no layer, or reads what does not come before it")
        if isinstance(last := layer.parts()[-1], LayerWithLoss):
            last.loss = (stored.losses or {}).get(node.name)
        nodes.append(Node(node.name, layer, node.inputs))
        known.add(node.name)
    if not {node.name for node in nodes}.issuperset(stored.outputs.values()):
        raise ValueError("an output is no layer's")
    if any(other.keys() != stored.inputs.keys() for other in stored.alternatives):
        raise ValueError("an alternative has other inputs")
    release = Release[stored.dl4j] if stored.dl4j else None
    topology = Topology(stored.inputs, tuple(nodes), stored.outputs, release, stored.alternatives)
    return replace(topology, knows_losses=stored.losses is not None)


def plugin_files(topology: Topology) -> list[Path]:
    """The source files of the classes in it that are not ours."""
    classes = {type(x) for x in _walk_components(tuple(node.layer for node in topology.nodes))}
    modules = (sys.modules.get(cls.__module__) for cls in classes if not cls.builtin)
    paths = {Path(getattr(module, "__file__", None) or "") for module in modules}
    return sorted(filter(Path.is_file, paths), key=lambda path: path.name)


def _walk_components(value: Any) -> Iterator[Component]:
    if isinstance(value, Component):
        yield value
        value = tuple(getattr(value, name) for name in field_types(type(value)))
    for item in value if isinstance(value, tuple) else ():
        yield from _walk_components(item)


def _to_plain(value: Any) -> Any:
    if isinstance(value, Component):
        fields = {name: _to_plain(getattr(value, name)) for name in field_types(type(value))}
        if isinstance(value, LayerWithLoss):
            del fields["loss"]
        return {_TYPE: value.type_name, **fields}
    return [_to_plain(item) for item in value] if isinstance(value, tuple) else value


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict) and _TYPE in value:
        if value[_TYPE] not in BY_TYPE:
            raise MissingType(f"the class {value[_TYPE]!r} is not loaded")
        fields = {name: _from_plain(item) for name, item in value.items() if name != _TYPE}
        return BY_TYPE[value[_TYPE]](**fields)
    return [_from_plain(item) for item in value] if isinstance(value, list) else value
