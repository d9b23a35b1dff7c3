"""model.toml, labels.txt and --set, on to the card of a model."""

import json
import tomllib
from contextlib import suppress
from functools import cache

from ndserve import layers
from ndserve.core.errors import ModelError
from ndserve.core.settings import (
    merge_tables,
    parse_overrides,
    parse_settings,
    read_labels,
    read_toml,
)
from ndserve.formats.network import make_blueprint
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key, written
from tests.support.graphs import random_stack
from tests.support.paths import MODELS

TEXTS = [
    'normalize = false\nconv1d_layout = "beta7"\ndl4j_release = "1.0.0-M2.1"\ndevice = "cpu"',
    'batching = true\nmax_batch_size = 8\nlabels = ["cat", "dog"]',
    "inputs.input = {shape = [-1, 3, 4, 4], mean = [1.0, 2.0, 3.0], std = 2.0}",
    "outputs.output = {min = [0.0, 1.0], max = 9.0, range = [-1.0, 1.0]}",
    'image = {height = 2, width = 2, channels = "bgr", range = [0.0, 1.0], layout = "nchw"}',
    'image = {height = 4, width = 4, channels = "rgb", range = [0.0, 1.0], mean = [0.5], '
    'std = 0.2, resize = "letterbox", scale_twice = true}\ninputs.input = {min = 0.0, max = 255.0}',
    'yolo = {priors = [[1.0, 2.0]], activated = false, output = "output", layout = "nchw"}',
]
KNOWN = values_by_key(map(tomllib.loads, TEXTS))


@cache
def networks():
    return [
        random_stack([layers.Conv2D(7, kernel_size=2)], (3, None, None)),
        random_stack([layers.Dense(2)], (12,)),
    ]


def seeds(scratch):
    """The first byte tells which the rest is: 0 for model.toml, 1 for labels.txt, 2 for --set."""
    for text in TEXTS:
        yield from (b"\0" + text.encode(), b"\2" + text.encode())
    yield "\1\ufeffcat\r\n\r\nchien é\n".encode()
    yield b"\2image.channels=rgb\nnormalize=False\ninputs.'a.b'.mean=1"
    for path in sorted(MODELS.glob("*/model.toml")):
        yield b"\0" + path.read_bytes()


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(assignments(value)) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(to_toml, value))}]"
    if isinstance(value, str) or value is None:
        return json.dumps(value or "", ensure_ascii=False)
    return str(value).lower()


def assignments(table):
    return [f"{to_toml(key)} = {to_toml(value)}" for key, value in table.items()]


def mutate(data, random, scratch):
    if random.random() < 0.6:
        with suppress(ValueError, RecursionError):
            table = tomllib.loads(data[1:].decode())
            if random.random() < 0.2:
                table = merge_tables(table, tomllib.loads(random.choice(TEXTS)))
            return data[:1] + "\n".join(assignments(mutate_tree(table, random, KNOWN))).encode()
    return mutate_bytes(data, random)


def run(data, scratch):
    kind, text = sum(data[:1]) % 3, data[1:]
    if kind == 2:
        # As Python decodes a command line.
        table = parse_overrides(text.decode(errors="surrogateescape").split("\n"))
    else:
        table = (read_toml, read_labels)[kind](written(scratch / "text", text))
    parse_settings(table)
    for network in networks():
        with suppress(ModelError):
            make_blueprint(network, table)
