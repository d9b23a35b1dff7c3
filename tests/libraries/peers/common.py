"""The export of a graph, and the form of an answer, which the libraries share."""

import onnxruntime
import torch

TOP = 5


def export(network, path, shape, input_name, output_names, free_axes=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        network.eval(),
        (torch.rand(shape),),
        path,
        input_names=[input_name],
        output_names=output_names,
        dynamic_axes=free_axes,
        opset_version=17,
        dynamo=False,
    )


def open_graph(path):
    """Gives a function from the graph's one input to its outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    [picture], names = session.get_inputs(), [x.name for x in session.get_outputs()]
    return lambda pixels: dict(zip(names, session.run(names, {picture.name: pixels}), strict=True))


def best_classes(scores, names=None):
    return [_found(index, scores[index], names) for index in scores.topk(TOP).indices]


def best_boxes(rows, names=None):
    """Each row holds x1, y1, x2, y2, a score and a class."""
    rows = sorted(rows.tolist(), key=lambda row: -row[4])
    return [_found(row[5], row[4], names) | {"box": [round(x, 3) for x in row[:4]]} for row in rows]


def _found(index, score, names):
    label = {"label": names[int(index)]} if names else {}
    return {"class": int(index), "score": round(float(score), 6)} | label
