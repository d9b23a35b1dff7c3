"""A topology as plain data, which an export stores so that the network can be rebuilt."""

from typing import Any

from ndserve.errors import ModelError
from ndserve.graph.component import BY_TYPE, Component, field_types
from ndserve.graph.topology import Node, Topology
from ndserve.release import Release

_TYPE = "@type"


class MissingType(ModelError):
    """The description names a class that is not loaded, such as a plug-in's."""


def describe(topology: Topology) -> dict[str, Any]:
    return {
        "inputs": topology.inputs,
        "nodes": [
            {"name": node.name, "inputs": node.inputs, "layer": _plain(node.layer)}
            for node in topology.nodes
        ],
        "alternatives": topology.alternatives,
        "outputs": topology.outputs,
        "dl4j": topology.dl4j.name if topology.dl4j else None,
    }


def rebuild(description: dict[str, Any]) -> Topology:
    shapes = [
        {name: tuple(shape) for name, shape in inputs.items()}
        for inputs in (description["inputs"], *description["alternatives"])
    ]
    return Topology(
        shapes[0],
        tuple(
            Node(node["name"], _component(node["layer"]), tuple(node["inputs"]))
            for node in description["nodes"]
        ),
        description["outputs"],
        Release[description["dl4j"]] if description["dl4j"] else None,
        tuple(shapes[1:]),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Component):
        fields = {name: _plain(getattr(value, name)) for name in field_types(type(value))}
        return {_TYPE: value.type_name, **fields}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _component(value: Any) -> Any:
    if isinstance(value, dict) and _TYPE in value:
        if value[_TYPE] not in BY_TYPE:
            raise MissingType(f"the class {value[_TYPE]!r} is not loaded")
        fields = {name: _component(item) for name, item in value.items() if name != _TYPE}
        return BY_TYPE[value[_TYPE]](**fields)
    return [_component(item) for item in value] if isinstance(value, list) else value
