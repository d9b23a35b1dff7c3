"""Runs a stack or a graph of layers, and gives every layer's activations by name."""

from .dispatch import Feeds, forward


def run_stack(layers, weights, arrays):
    """`arrays` holds `input` and perhaps `input_mask`. The last activations are `output` too."""
    feeds, activations = Feeds(arrays), {}
    x, mask = arrays["input"], feeds.mask("input")
    for index, layer in enumerate(layers):
        name = layer.name or f"layer{index}"
        x, mask = forward(layer, _weights_of(name, weights), [x], [mask], feeds)
        activations[name] = x
    return activations | {"output": x}


def run_graph(outputs, weights, arrays):
    """`outputs` are the results of calling layers, as a Network takes them."""
    feeds, results = Feeds(arrays), {}
    names = named_calls(outputs)
    for call, name in names.items():
        taken = [
            results[source] if source in names else (arrays[source.name], feeds.mask(source.name))
            for source in call.inputs
        ]
        inputs, masks = zip(*taken, strict=True)
        results[call] = forward(call.layer, _weights_of(name, weights), inputs, masks, feeds)
    return {name: results[call][0] for call, name in names.items()}


def named_calls(outputs):
    """The name of each call of a layer, every call after those that feed it."""
    names = {}

    def visit(node):
        if hasattr(node, "layer") and node not in names:
            for source in node.inputs:
                visit(source)
            names[node] = node.layer.name or f"layer{len(names)}"

    for output in outputs:
        visit(output)
    return names


def _weights_of(layer_name, weights):
    prefix = f"{layer_name}/"
    return {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}
