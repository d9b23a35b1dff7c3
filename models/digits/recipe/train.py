"""Train the digit classifier with DL4J, score it, and record what DL4J computes for the tests."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

RECIPE = Path(__file__).resolve().parent
MODEL = RECIPE.parent
RECORDED = MODEL.parents[1] / "tests/examples/recorded/digits.npz"

SIZE, BATCH = 28, 50  # as in Digits.java
STEPS = 3_000

# Pen strokes as x, y in pixels. MNIST's own pictures are not ours to ship.
STROKES = {
    3: [(9, 7), (15, 5), (19, 8), (17, 12), (12, 14), (17, 14), (20, 18), (16, 23), (8, 22)],
    0: [(15, 5), (9, 8), (7, 16), (10, 23), (17, 22), (21, 14), (19, 6), (15, 5)],
    1: [(16, 5), (13, 23)],
    2: [(8, 9), (12, 5), (18, 6), (18, 12), (12, 18), (6, 22), (12, 21), (22, 22)],
    7: [(7, 8), (15, 8), (22, 6), (17, 14), (12, 25)],
}
SAMPLE = 3

Pixels = NDArray[np.uint8]


@cache
def class_path() -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "classpath")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
        subprocess.run(["mvn", "-q", goal, f"-Dmdep.outputFile={file}"], cwd=RECIPE, check=True)
        return file.read_text()


def java(action: str, *arguments: str, data: Iterable[bytes]) -> None:
    command = ["java", "Digits.java", action, str(MODEL / "model.zip"), *arguments]
    env = {**os.environ, "CLASSPATH": class_path(), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=RECIPE, env=env) as process:
        assert process.stdin is not None
        process.stdin.writelines(data)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def distort(rng: np.random.Generator, digit: Pixels) -> Pixels:
    """The digit in another hand: slanted, shifted, bent, and with more or less ink."""
    centred = np.indices((SIZE, SIZE)) - (SIZE - 1) / 2
    matrix = np.eye(2) + rng.normal(0, 0.11, (2, 2))
    knots = rng.normal(0, 1.0, (2, 4, 4)).astype(np.float32)
    bend = [Image.fromarray(axis).resize((SIZE, SIZE), Image.Resampling.BICUBIC) for axis in knots]
    source = np.tensordot(matrix, centred, 1) + np.array(bend) + rng.uniform(-1.5, 1.5, (2, 1, 1))

    padded = np.pad(digit / 255, (1, 2))
    source = (source + (SIZE + 1) / 2).clip(0, SIZE + 1)
    (y, x), (down, right) = source.astype(int), source % 1
    upper = padded[y, x] * (1 - right) + padded[y, x + 1] * right
    lower = padded[y + 1, x] * (1 - right) + padded[y + 1, x + 1] * right
    ink = (upper * (1 - down) + lower * down) ** np.exp(rng.uniform(-0.7, 0.7))
    return np.asarray((ink * rng.uniform(220, 340)).clip(0, 255), np.uint8)


def batches(rng: np.random.Generator, digits: Pixels, labels: Pixels) -> Iterator[bytes]:
    for _ in range(STEPS):
        rows = rng.integers(len(digits), size=BATCH)
        yield np.array([distort(rng, digit) for digit in digits[rows]]).tobytes()
        yield labels[rows].astype(np.uint8).tobytes()


def predict(pixels: Pixels) -> NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "output.npy")
        java("predict", str(len(pixels)), str(file), data=[pixels.tobytes()])
        return np.asarray(np.load(file))


def draw_digit(digit: int) -> Image.Image:
    points = np.array(STROKES[digit], np.float64)
    for _ in range(6):  # cutting every corner again and again leaves a smooth curve
        cuts = np.stack([3 * points[:-1] + points[1:], points[:-1] + 3 * points[1:]], axis=1) / 4
        points = np.vstack([points[:1], cuts.reshape(-1, 2), points[-1:]])
    zoom, radius = 8, 1.3
    image = Image.new("L", (SIZE * zoom, SIZE * zoom))
    for point in points:
        corners = zoom * np.append(point - radius, point + radius)
        ImageDraw.Draw(image).ellipse(corners.tolist(), 255)
    return image.reduce(zoom)


def record() -> None:
    draw_digit(SAMPLE).save(MODEL / "sample.png", optimize=True)
    pixels = np.array([draw_digit(digit) for digit in STROKES]).reshape(len(STROKES), -1)
    # Clear digits saturate the softmax, which would hide small errors; faint blends of two do not.
    pixels = np.vstack([pixels, pixels[:-1] // 4 + pixels[1:] // 4])
    RECORDED.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(RECORDED, input=pixels, output=predict(pixels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help=".npz of uint8 x_train, y_train, x_test, y_test")
    mnist = np.load(parser.parse_args().mnist)

    rng = np.random.default_rng(1)
    java("train", str(STEPS), data=batches(rng, mnist["x_train"], mnist["y_train"]))
    record()
    right = predict(mnist["x_test"]).argmax(axis=1) == mnist["y_test"]
    print(f"{right.sum()} of {right.size} test digits right: {right.mean():.1%}")


if __name__ == "__main__":
    main()
