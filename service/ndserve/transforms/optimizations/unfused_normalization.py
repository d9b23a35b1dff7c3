"""Keeps a sum apart from the LayerNormalization that reads it, as in each block of an encoder.

onnxruntime 1.32 fuses the two into SkipLayerNormalization, which takes four times as long. It does
so only if it knows their shapes, which torch's dynamo exporter declares, so those are dropped.
"""

from ndserve.transforms.graphs import count_readers, get_operator
from ndserve.transforms.optimizations.draft import GraphDraft


def rewrite(draft: GraphDraft) -> bool:
    graph = draft.graph
    if not graph.value_info:
        return False
    sums = {y for node in graph.node if get_operator(node) == "Add" for y in node.output}
    norms = (node for node in graph.node if get_operator(node) == "LayerNormalization")
    found = sums.intersection(node.input[0] for node in norms)
    readers = count_readers(graph)
    if all(readers[name] > 1 for name in found):
        return False
    del graph.value_info[:]
    return True
