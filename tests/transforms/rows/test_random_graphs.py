import random
from collections import Counter

from ndserve.transforms.rows import find_row_mixing
from tests.transforms.rows.patterns import PATTERNS
from tests.transforms.rows.sketches import Sketch, observe


def draw_graph(seed):
    """A few patterns in a row, while transposes move the rows about and earlier values return."""
    draw, g = random.Random(seed), Sketch()
    shape = ["N", *(draw.choice(["S", "N", 1, 2, 3]) for _ in range(2))]
    values, order = [g.input(*shape), g.input(*shape)], [0, 1, 2]
    x = values[0]
    for _ in range(draw.randint(1, 4)):
        if draw.random() < 0.3:
            turn = draw.sample(range(3), 3)
            x, order = g.Transpose(x, perm=turn), [order[axis] for axis in turn]
        axis = draw.choice([0, 1, 2, order.index(1), order.index(2)])
        x = draw.choice(list(PATTERNS.values()))(g, x, axis)
        if draw.random() < 0.3:
            x = draw.choice([g.Add, g.Mul, g.Max])(x, draw.choice(values))
        values.append(x)
    return g.finish(g.Transpose(x, perm=[order.index(axis) for axis in range(3)]))


def test_a_yes_is_never_wrong():
    seen = Counter()
    for seed in range(600):
        model = draw_graph(seed)
        is_yes, truth = find_row_mixing(model) is None, observe(model, length=seed % 3 + 1)
        assert not (is_yes and truth == "mixed"), f"seed {seed}"
        seen[is_yes, truth] += 1
    assert seen[True, "apart"] > 150, seen
    assert seen[False, "mixed"] > 150, seen


def test_a_damaged_graph_gets_an_answer():
    causes = set()
    for seed in range(300):
        draw, model = random.Random(seed), draw_graph(seed)
        node, other = draw.choices(model.graph.node, k=2)
        tensor = draw.choice(model.graph.initializer or [node.attribute.add().t])
        match seed % 5:
            case 0:
                node.ClearField(draw.choice(["input", "output", "attribute", "op_type"]))
            case 1:
                node.op_type = other.op_type
            case 2:
                node.input[0] = other.output[0]
            case 3:
                tensor.dims.append(draw.choice([-1, 0, 2**40]))
            case 4:
                tensor.raw_data = draw.randbytes(len(tensor.raw_data))
        causes.add(find_row_mixing(model))
    assert "the graph is malformed" in causes
