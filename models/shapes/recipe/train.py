"""Train the shapes detector with DL4J, score it, and record what DL4J computes for the tests."""

import io
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
from draw import Box, draw_sample, draw_scene
from numpy.typing import NDArray
from PIL import Image

RECIPE = Path(__file__).resolve().parent
MODEL = RECIPE.parent
RECORDED = MODEL.parents[1] / "tests/examples/recorded/shapes.npz"
LABELS = (MODEL / "labels.txt").read_text().split()

SIZE, GRID, BATCH = 96, 6, 32  # as in Shapes.java
SCENES, STEPS = 16_000, 4_500

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float64]
Scene = tuple[Pixels, Floats]  # [3, SIZE, SIZE], and rows of class, x1, y1, x2, y2 in grid cells


@cache
def class_path(version: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "classpath")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
        options = [f"-Ddl4j.version={version}", f"-Dmdep.outputFile={file}"]
        subprocess.run(["mvn", "-q", goal, *options], cwd=RECIPE, check=True)
        return file.read_text()


def java(*arguments: object, data: Iterable[bytes], dl4j: str = "1.0.0-M2.1") -> None:
    command = ["java", "Shapes.java", *map(str, arguments)]
    env = {**os.environ, "CLASSPATH": class_path(dl4j), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=RECIPE, env=env) as process:
        assert process.stdin is not None
        process.stdin.writelines(data)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def stretch(
    image: Image.Image,
    shapes: list[tuple[int, Box]],
    resample: Image.Resampling = Image.Resampling.BILINEAR,
) -> Scene:
    pixels = np.asarray(image.resize((SIZE, SIZE), resample)).transpose(2, 0, 1)
    truth = np.array([(kind, *box) for kind, box in shapes], np.float64)
    truth[:, 1:] *= GRID / np.tile(image.size, 2)
    return pixels, truth


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def training_scene(rng: np.random.Generator) -> Scene:
    """A scene as a caller might send it: of any proportions, compressed, resized carelessly."""
    height = int(rng.integers(SIZE, 200))
    width = round(height * rng.choice([1, 1, 4 / 3, 3 / 2, 16 / 9]))
    image, shapes = draw_scene(rng, *((SIZE, SIZE) if rng.random() < 0.15 else (width, height)))
    if rng.random() < 0.3:
        image = as_jpeg(image, int(rng.integers(40, 95)))
    if rng.random() < 0.15:
        return stretch(image, shapes, Image.Resampling.NEAREST)
    return stretch(image, shapes)


def augment(rng: np.random.Generator, scene: Scene) -> Scene:
    """Shuffle the colour channels, mirror and transpose: 48 pictures for the price of one."""
    pixels, truth = scene[0][rng.permutation(3)], scene[1].copy()
    if rng.random() < 0.5:
        pixels, truth[:, [1, 3]] = pixels[:, :, ::-1], GRID - truth[:, [3, 1]]
    if rng.random() < 0.5:
        pixels, truth[:, [2, 4]] = pixels[:, ::-1], GRID - truth[:, [4, 2]]
    if rng.random() < 0.5:
        pixels, truth = pixels.swapaxes(1, 2), truth[:, [0, 2, 1, 4, 3]]
    return pixels, truth


def label_grid(truth: Floats) -> Floats:
    """DL4J's YOLO label: the box and a one-hot class, in the cell that holds the box's centre."""
    grid = np.zeros((4 + len(LABELS), GRID, GRID))
    for kind, x1, y1, x2, y2 in truth:
        one_hot = np.arange(len(LABELS)) == kind
        grid[:, int((y1 + y2) / 2), int((x1 + x2) / 2)] = x1, y1, x2, y2, *one_hot
    return grid


def batches(rng: np.random.Generator) -> Iterator[bytes]:
    scenes = [training_scene(rng) for _ in range(SCENES)]
    for _ in range(STEPS):
        batch = [augment(rng, scenes[i]) for i in rng.integers(SCENES, size=BATCH)]
        yield np.array([pixels for pixels, _ in batch]).tobytes()
        yield np.array([label_grid(truth) for _, truth in batch], ">f4").tobytes()


def predict(pixels: Pixels) -> tuple[NDArray[np.float32], Floats]:
    """DL4J's output, and its boxes as rows of image, class, confidence, x1, y1, x2, y2."""
    with tempfile.TemporaryDirectory() as folder:
        npy, text = Path(folder, "output.npy"), Path(folder, "boxes.txt")
        java("predict", len(pixels), MODEL / "model.zip", npy, data=[pixels.tobytes()])
        output = np.load(npy)
        # In M2.1, getPredictedObjects can lose the class probabilities, and so the class.
        java("detect", len(pixels), text, data=[output.astype(">f4").tobytes()], dl4j="1.0.0-M2")
        return output, np.loadtxt(text, ndmin=2)


def iou(a: Floats, b: Floats) -> float:
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return float(shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared))


def average_precision(kind: int, boxes: Floats, truths: list[Floats]) -> float:
    """The area under the interpolated precision-recall curve, at IoU 0.5."""
    unmatched = [list(truth[truth[:, 0] == kind, 1:]) for truth in truths]
    total = sum(map(len, unmatched))
    hits = []
    for row in sorted(boxes[boxes[:, 1] == kind], key=lambda row: -row[2]):
        candidates = unmatched[int(row[0])]
        overlaps = [iou(row[3:], box) for box in candidates]
        hits.append(max(overlaps, default=0) >= 0.5)
        if hits[-1]:
            del candidates[np.argmax(overlaps)]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / total)


def score(rng: np.random.Generator, width: int, height: int, quality: int | None = None) -> None:
    pictures, truths = [], []
    for _ in range(500):
        image, shapes = draw_scene(rng, width, height)
        pixels, truth = stretch(as_jpeg(image, quality) if quality else image, shapes)
        pictures.append(pixels)
        truths.append(truth)
    _, boxes = predict(np.array(pictures))
    mean = np.mean([average_precision(kind, boxes, truths) for kind in range(len(LABELS))])
    print(
        f"{width}x{height}{f', JPEG quality {quality}' if quality else ''}: mAP {mean:.3f},",
        f"{len(boxes)} boxes for {sum(map(len, truths))} shapes",
    )


def record(rng: np.random.Generator) -> None:
    image, shapes = draw_sample()
    image.save(MODEL / "sample.png", optimize=True)
    rows = [json.dumps({"label": LABELS[kind], "box": box}) for kind, box in shapes]
    (MODEL / "sample.json").write_text("[\n  " + ",\n  ".join(rows) + "\n]\n")

    scenes = [(image, shapes), *(draw_scene(rng, 320, 240) for _ in range(100))]
    pixels = np.array([stretch(*scene)[0] for scene in scenes])
    # Keep the sample, two more, and three of the few in which suppression has a box to drop.
    output, boxes = predict(pixels)
    confident = (output[:, 4 :: 5 + len(LABELS)] >= 0.5).sum(axis=(1, 2, 3))
    kept = np.bincount(boxes[:, 0].astype(int), minlength=len(pixels))
    pixels = pixels[[0, 1, 2, *np.flatnonzero(kept < confident)[-3:]]]
    output, boxes = predict(pixels)
    RECORDED.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(RECORDED, input=pixels, output=output, boxes=boxes)


def main() -> None:
    java("train", STEPS, MODEL / "model.zip", data=batches(np.random.default_rng(1_000)))
    record(np.random.default_rng(1_001))
    fresh = np.random.default_rng(1_002)
    score(fresh, SIZE, SIZE)
    score(fresh, 384, 384)
    score(fresh, 640, 360)
    score(fresh, 480, 360, quality=75)


if __name__ == "__main__":
    main()
