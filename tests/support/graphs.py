"""Small models for tests of everything but the layers' arithmetic."""

import tempfile

import numpy as np
import onnx
import onnxruntime as ort

import ndserve
from ndserve import layers


def write_onnx(path, text):
    """A foreign ONNX file, from a graph in ONNX's text format."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf")
    return path


def optimized_operators(model):
    """What onnxruntime really runs on this CPU."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = path = f"{folder}/optimized.onnx"
        ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return [node.op_type for node in onnx.load(path).graph.node]


def random_stack(stack, input_shape):
    network = ndserve.Network.stack(stack, input_shape)
    network.randomize_weights(1)
    return network


def recurrent_network():
    """[N, 3, T] -> [N, 2, T]."""
    return random_stack([layers.LSTM(4, name="memory"), layers.RnnOutput(2, "tanh")], (3, None))


def write_spinner(path):
    """Counts up to its input, a step at a time, so a caller chooses how long a run takes."""
    return write_onnx(
        path,
        """g (int64[1] steps) => (float[1] count) {
            zero = Constant<value = float[1] {0}>()
            yes = Constant<value = bool {1}>()
            trips = Squeeze(steps)
            count = Loop(trips, yes, zero) <body = step (int64 i, bool go, float[1] before)
                    => (bool again, float[1] after) {
                one = Constant<value = float[1] {1}>()
                again = Identity(go)
                after = Add(before, one)
            }>
        }""",
    )


# Each makes `n` floats, where n is an input's value, and answers with their sum.
GROWERS = {
    "ConstantOfShape": "big = ConstantOfShape<value = float[1] {1}>(n)",
    "Expand": "big = Expand(one, n)",
    "Tile": "big = Tile(one, n)",
    "Range": """length = Cast<to = 1>(n) end = Squeeze(length) step = Squeeze(one)
        start = Sub(step, step) counted = Range(start, end, step) big = Pow(one, counted)""",
}


def grower(folder, op="Expand"):
    text = f"""g (int64[1] n) => (float y) <float[1] one = {{1}}> {{
        {GROWERS[op]} y = ReduceSum<keepdims = 0>(big) }}"""
    return write_onnx(folder / "grower.onnx", text)


# Gather reads its table in place, where MatMul would have made a copy.
LOOK_UP = """g (int64[N] x) => (float[N] y) <float[1] table = {0}> {
    found = Gather(table, x)
    half = Constant<value = float[1] {0}>()
    y = Add(found, half)
}"""
TABLE = np.arange(100_000, dtype="float32")


def write_look_up(folder, table=TABLE):
    """Gives table[x] + 0.5, with the table and the constant in the external file `data`."""
    path = write_onnx(folder / "model.onnx", LOOK_UP)
    model = onnx.load(path)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(table, "table"))
    model.graph.node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([0.5])))
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


def draw_matrices(count, width, seed=0):
    draw = np.random.default_rng(seed)
    return [draw.standard_normal((width, width), "float32") / width**0.5 for _ in range(count)]


def write_products(path, matrices):
    """`input` [N, width] passes a MatMul and a Tanh for each matrix, as `layer0` and so on."""
    names = ["input", *(f"layer{n}" for n in range(len(matrices) - 1)), "output"]
    steps = [f"m{n} = MatMul({names[n]}, w{n}) {y} = Tanh(m{n})" for n, y in enumerate(names[1:])]
    row = f"float[N, {len(matrices[0])}]"
    model = onnx.load(
        write_onnx(path, f"g ({row} input) => ({row} output) {{ {' '.join(steps)} }}")
    )
    for n, matrix in enumerate(matrices):
        model.graph.initializer.append(onnx.numpy_helper.from_array(matrix, f"w{n}"))
    onnx.save(model, path)
    return path


def compute_products(x, matrices):
    for matrix in matrices:
        x = np.tanh(x @ matrix)
    return x
