"""A model with its plain graph and its inputs, for timing in process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks import zoo
from benchmarks.bench import Bench
from benchmarks.photos import photo
from benchmarks.processes import finish
from benchmarks.servers.ours import NDSERVE
from benchmarks.text.corpus import draw_texts
from benchmarks.text.plain import PlainSession
from benchmarks.workloads import Feeds
from tests.libraries.catalogue import graph_file

_ROWS, _TOKENS = 16, 128
_SIDES = {"tinyyolo": 416, "TinyYOLO": 416, "YOLO2": 608, "YOLOv8n": 640}
_SIDES |= dict.fromkeys(("VGG16", "ResNet50", "ResNet-18", "ResNet-50"), 224)


@dataclass(frozen=True)
class Subject:
    """ndserve loads `source`, and its peers load `graph`."""

    source: Path
    graph: Path
    feeds: Feeds

    def take(self, rows: int) -> Feeds:
        return {name: array[:rows] for name, array in self.feeds.items()}


def prepare(name: str, bench: Bench) -> Subject:
    source = zoo.fetch(name, bench)
    graph = find_graph(source, bench.folder)
    feeds = _draw_pixels(graph, _SIDES[name]) if name in _SIDES else _draw_tokens(source)
    return Subject(source, graph, feeds)


def find_graph(source: Path, folder: Path) -> Path:
    if source.suffix != ".zip":
        return graph_file(source) if source.is_dir() else source
    finish([*NDSERVE, "export", str(source), "-o", str(graph := folder / f"{source.stem}.onnx")])
    return graph


def _draw_pixels(graph: Path, side: int) -> Feeds:
    pictures = np.stack([photo(side, side, seed) for seed in range(_ROWS)])
    pixels = np.ascontiguousarray(pictures.transpose(0, 3, 1, 2), np.float32) / 255
    [tensor] = onnx.load(graph).graph.input
    # DL4J's VGG16 takes each picture as a flat row.
    is_flat = len(tensor.type.tensor_type.shape.dim) == 2
    return {tensor.name: pixels.reshape(_ROWS, -1) if is_flat else pixels}


def _draw_tokens(folder: Path) -> Feeds:
    plain = PlainSession(folder)
    return plain.pad(plain.tokenizer.encode_batch(draw_texts(plain.tokenizer, [_TOKENS] * _ROWS)))
