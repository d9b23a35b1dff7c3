"""Replaces ZipMap, which gives a dictionary for each row, with the tensor that it reads."""

from onnx import GraphProto, NodeProto, TensorProto, helper

from ndserve.transforms.graphs import find_origin, get_operator, list_reads

ZIP_MAP = "ai.onnx.ml.ZipMap"


def list_classes(node: NodeProto) -> tuple[str, ...]:
    """List the classes of a ZipMap or a classifier as texts."""
    lists = (item for item in node.attribute if item.name.startswith("classlabels_"))
    return tuple(
        label.decode(errors="replace") if isinstance(label, bytes) else str(label)
        for item in lists
        for label in item.strings or item.ints
    )


def remove_zip_maps(graph: GraphProto) -> dict[str, tuple[str, ...]]:
    """Make each such output [N, classes] under its own name, and give the classes of each."""
    makers = {name: node for node in graph.node for name in node.output}
    read = {name for x in graph.node if x.op_type != "Identity" for name in list_reads(x)}
    read = {find_origin(name, makers, ["Identity"]) for name in read}
    maps = {x.output[0]: x for x in graph.node if get_operator(x) == ZIP_MAP and x.output}
    classes = {name: list_classes(node) for name, node in maps.items() if name not in read}
    found = {}
    for value in graph.output:
        if labels := classes.get(find_origin(value.name, makers, ["Identity"])):
            found[value.name] = labels
            value.type.CopyFrom(
                helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(labels)])
            )
    for name in filter(classes.get, classes):
        maps[name].CopyFrom(helper.make_node("Identity", maps[name].input, [name]))
    for value in list(graph.value_info):
        if classes.get(find_origin(value.name, makers, ["Identity"])) or value.name in classes:
            graph.value_info.remove(value)
    return found
