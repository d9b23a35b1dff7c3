"""Makes a classifier's outputs tensors, with the shapes that they really have."""

from onnx import GraphProto, ModelProto, TensorProto, helper

from ndserve.core.card import FREE
from ndserve.transforms.estimators.nodes import (
    CLASSIFIERS,
    ML,
    Nodes,
    import_standard,
    list_classes,
)
from ndserve.transforms.graphs import get_operator, list_reads, read_shape

_ZIP_MAP = f"{ML}.ZipMap"
_HAS_CAST = 6


def remove_zip_maps(model: ModelProto) -> dict[str, tuple[str, ...]]:
    """Give each output that was a dictionary for each row as [N, classes], under its own name.

    The result has the classes of each. skl2onnx names none for a forest with several targets, and
    onnxruntime cannot load that, so such an output is removed.
    """
    graph, nodes = model.graph, Nodes(model)

    def find_origin(name: str) -> str:
        return nodes.find_origin(name, ["Identity"])

    read = {find_origin(y) for x in graph.node if x.op_type != "Identity" for y in list_reads(x)}
    maps = {y: x for y, x in nodes.makers.items() if get_operator(x) == _ZIP_MAP and y not in read}
    classes = {
        y.name: list_classes(maps[origin])
        for y in graph.output
        if (origin := find_origin(y.name)) in maps
    }
    _forget_types(graph, {x.name for x in graph.value_info if find_origin(x.name) in maps})
    for y in [y for y in graph.output if y.name in classes]:
        y.type.CopyFrom(
            helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(classes[y.name])])
        )
        if not classes[y.name]:
            graph.output.remove(y)
    for name, node in maps.items():
        # skl2onnx gives it float64 too, though its dictionaries hold float32.
        node.CopyFrom(helper.make_node("Cast", node.input, [name], to=TensorProto.FLOAT))
        import_standard(model, _HAS_CAST)
    return classes


def split_sequences(model: ModelProto) -> None:
    """A classifier of several targets gives a list, which becomes NAME_0, NAME_1 and so on."""
    graph, nodes = model.graph, Nodes(model)
    read = {name for node in graph.node for name in list_reads(node)}
    for y in list(graph.output):
        node, kind = nodes.find_maker(y.name, ()), y.type.sequence_type.elem_type.tensor_type
        names = [f"{y.name}_{index}" for index in range(len(node.input))]
        is_free = y.name not in read and nodes.makers.keys().isdisjoint(names)
        if not (nodes.is_from_sklearn and node.op_type == "SequenceConstruct" and is_free):
            continue
        for part, name in zip(node.input, names, strict=True):
            graph.node.append(helper.make_node("Identity", [part], [name]))
            graph.output.append(helper.make_tensor_value_info(name, kind.elem_type, [None, None]))
        graph.node.remove(node)
        graph.output.remove(y)


def declare_shapes(model: ModelProto) -> None:
    """onnxmltools declares one label for any number of rows, and a file may declare no shape."""
    graph, nodes = model.graph, Nodes(model)
    has_batch = any((read_shape(x.type) or ())[:1] == (FREE,) for x in graph.input)
    for y in graph.output:
        origin = nodes.find_origin(y.name)
        if get_operator(node := nodes.find_maker(origin)) not in CLASSIFIERS:
            continue
        shape, is_label = read_shape(y.type), origin == node.output[0]
        if shape is None or (shape == (1,) and is_label and has_batch):
            kind, sizes = y.type.tensor_type.elem_type, [None] if is_label else [None, None]
            y.type.CopyFrom(helper.make_tensor_type_proto(kind, sizes))
            copies = (x.name for x in graph.value_info if nodes.find_origin(x.name) == origin)
            _forget_types(graph, set(copies))


def _forget_types(graph: GraphProto, names: set[str]) -> None:
    for value in [value for value in graph.value_info if value.name in names]:
        graph.value_info.remove(value)
