"""The backward variant of any graph source."""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, helper

from ndserve.core.errors import InputError, quoted, unknown
from ndserve.core.source import EPSILON, SHAPE_OF, Backward, Graph, GraphSource, Variant
from ndserve.transforms.builder import FLOATS, INT64, Scope, Tape, Value, declare, read_scope
from ndserve.transforms.gradients.forward import Forward, rewrite
from ndserve.transforms.gradients.reverse import sweep
from ndserve.transforms.graphs import list_reads, set_nodes, walk_graphs

_GRADIENT = "gradient/"


def build_backward_graph(source: GraphSource, variant: Variant, backward: Backward) -> Graph:
    """Takes the inputs and each `epsilon/<name>`. Gives the gradients and each `shape/<name>`."""
    graph, signature = source.graph(variant), source.signature
    seeded = {name: graph.outputs[name] for name, _ in backward.epsilons}
    inputs = {spec.name for spec in signature.required_inputs}
    inner = {**graph.outputs, **graph.taps}
    wrt = {name: name if name in inputs else inner.get(name, name) for name in backward.wrt}
    parameters = [name for name in wrt if name not in inputs and name not in inner]
    computed = [wrt[name] for name in wrt if name not in inputs and name in inner]

    wanted = dict.fromkeys([*seeded.values(), *computed])
    forward = Forward(graph.model, wanted, trust_names=bool(signature.layers))
    tape = Tape("/backward:")
    rewrite(forward, tape, batch_statistics=backward.batch_statistics)
    forward.infer_shapes()
    onnx_graph = forward.model.graph
    scope = read_scope(onnx_graph, tape, {})
    for x in (scope[name] for name in forward.inputs):
        tape.input_sizes |= {n: (x, i) for i, n in enumerate(x.dims or ()) if isinstance(n, str)}

    shapes = graph.parameters if signature.layers else _find_float_weights(forward, scope)
    for name in parameters:
        if name not in shapes:
            known = [*inputs, *source.activations, *shapes]
            raise InputError(unknown("input, layer or parameter", name, known))
    for name, value in (*seeded.items(), *wrt.items()):
        if value in scope and scope[value].dtype not in FLOATS:
            raise InputError(f"{quoted(name)} does not hold floats, so it has no gradient")

    epsilons, seeds, outputs = [], [], {}
    for name, dtype in backward.epsilons:
        y = scope[seeded[name]]
        epsilons.append(
            Value(tape, EPSILON + name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        )
        outputs[SHAPE_OF + name] = y.apply("Shape", dtype=INT64)
        seeds.append((y.name, _fit(epsilons[-1].cast(y.dtype), y)))
    found = sweep(onnx_graph.node, scope, seeds, [name for name in wrt.values() if name in scope])
    for name, value in wrt.items():
        if value in scope:
            outputs[_GRADIENT + name] = found.get(value) or scope[value].zeros()
        else:
            outputs[_GRADIENT + name] = epsilons[0].full(0, *shapes[name])

    model = _assemble(forward, tape, epsilons, outputs)
    stored = {x.value for tensor in model.graph.initializer for x in tensor.external_data}
    return Graph(
        model.SerializeToString(),
        {name: _GRADIENT + name for name in wrt},
        independent_rows=graph.independent_rows and not (parameters or backward.batch_statistics),
        check=graph.check,
        weights={
            location: array for location, array in graph.weights.items() if location in stored
        },
    )


def _find_float_weights(forward: Forward, scope: Scope) -> dict[str, tuple[int, ...]]:
    weights = (*forward.weights, *forward.model.graph.initializer)
    return {w.name: tuple(w.dims) for w in weights if scope[w.name].dtype in FLOATS}


def _fit(epsilon: Value, y: Value) -> Value:
    """Any epsilon is made to fit, so that the run ends and tells the shape that it should have."""
    missing = y.apply("Size", dtype=INT64) - epsilon.apply("Size", dtype=INT64)
    return epsilon.reshape(-1).pad([0], [missing.reshape(1)]).reshape_as(y)


def _assemble(
    forward: Forward, tape: Tape, epsilons: list[Value], outputs: Mapping[str, Value]
) -> ModelProto:
    graph = forward.model.graph
    for name, value in outputs.items():
        tape.alias(value, name)
    del graph.output[:], graph.input[len(forward.inputs) :]
    graph.input.extend(map(declare, epsilons))
    graph.output.extend(helper.make_tensor_value_info(n, y.dtype, None) for n, y in outputs.items())
    set_nodes(graph, [*graph.node, *tape.nodes])
    # onnxruntime infers the shapes again, and gives what it cannot tell names of its own.
    for inner in walk_graphs(graph):
        del inner.value_info[:]
    needed = {name for node in graph.node for name in list_reads(node)}
    graph.initializer.extend(tensor for tensor in forward.weights if tensor.name in needed)
    return forward.model
