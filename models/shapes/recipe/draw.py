"""Random pictures of circles, rectangles and triangles, with their true boxes."""

import numpy as np
from PIL import Image, ImageDraw

CIRCLE, RECTANGLE, TRIANGLE = range(3)

Box = tuple[float, float, float, float]
Colour = tuple[int, int, int]

_SUPERSAMPLING = 3  # Pillow does not antialias its shapes
_MIN_CONTRAST = 70  # distance in RGB between a shape and what lies behind it


def draw_scene(
    rng: np.random.Generator, width: int, height: int
) -> tuple[Image.Image, list[tuple[int, Box]]]:
    """An RGB picture of one to four shapes, and each one's class and x1, y1, x2, y2 in pixels."""
    image = _background(rng, width, height)
    shapes: list[tuple[int, Box]] = []
    for _ in range(rng.integers(1, 5)):
        kind = int(rng.integers(3))
        box = _free_box(rng, image, kind, [taken for _, taken in shapes])
        if box is not None:
            colour = _visible_colour(rng, image.crop(box))
            paint(image, kind, box, colour, apex=rng.uniform(), turns=int(rng.integers(4)))
            shapes.append((kind, box))
    if rng.random() < 0.5:
        noise = rng.standard_normal((height, width, 3), np.float32) * rng.uniform(2, 16)
        image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
    return image, shapes


def draw_sample() -> tuple[Image.Image, list[tuple[int, Box]]]:
    """The picture that ships with the model: one shape of each class."""
    corners = np.array([[(219, 234, 254), (237, 233, 254)], [(240, 249, 255), (254, 243, 219)]])
    image = Image.fromarray(corners.astype(np.uint8)).resize((480, 360), Image.Resampling.BILINEAR)
    shapes: list[tuple[int, Box]] = [
        (CIRCLE, (50, 36, 180, 166)),
        (RECTANGLE, (280, 50, 436, 150)),
        (TRIANGLE, (130, 200, 280, 330)),
    ]
    colours = [(231, 76, 60), (41, 110, 200), (39, 160, 96)]
    for (kind, box), colour in zip(shapes, colours, strict=True):
        paint(image, kind, box, colour)
    return image, shapes


def paint(
    image: Image.Image, kind: int, box: Box, colour: Colour, apex: float = 0.5, turns: int = 0
) -> None:
    """Fill a shape that touches all four sides of `box`.

    A triangle's tip is `apex` of the way along the top side, before `turns` quarter turns.
    """
    x1, y1, x2, y2 = map(round, box)
    side = _SUPERSAMPLING * max(x2 - x1, y2 - y1)
    mask = Image.new("L", (side, side), 255 if kind == RECTANGLE else 0)
    if kind == CIRCLE:
        ImageDraw.Draw(mask).ellipse((0, 0, side - 1, side - 1), 255)
    elif kind == TRIANGLE:
        ImageDraw.Draw(mask).polygon([(apex * side, 0), (side, side), (0, side)], 255)
    mask = mask.rotate(90 * turns).resize((x2 - x1, y2 - y1), Image.Resampling.BOX)
    image.paste(colour, (x1, y1, x2, y2), mask)


def _background(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    """A few colours stretched over the picture: flat, a gradient or soft blotches."""
    if rng.random() < 0.15:
        return Image.new("RGB", (width, height), "white" if rng.random() < 0.7 else "black")
    rows, columns = rng.integers(1, 5, 2)
    colours = rng.uniform(0, 255, 3) + rng.normal(0, rng.uniform(0, 40), (rows, columns, 3))
    small = Image.fromarray(colours.clip(0, 255).astype(np.uint8))
    return small.resize((width, height), Image.Resampling.BILINEAR)


def _free_box(
    rng: np.random.Generator, image: Image.Image, kind: int, taken: list[Box]
) -> tuple[int, int, int, int] | None:
    """A box that overlaps none of those taken, or None if the picture is too crowded."""
    for _ in range(20):
        size = min(image.size) * np.exp(rng.uniform(np.log(0.16), np.log(0.62)))
        stretch = 1 if kind == CIRCLE else np.exp(rng.uniform(-0.3, 0.3))
        w, h = max(1, round(size * stretch)), max(1, round(size / stretch))
        x, y = int(rng.integers(image.width - w + 1)), int(rng.integers(image.height - h + 1))
        if all(x >= x2 or x + w <= x1 or y >= y2 or y + h <= y1 for x1, y1, x2, y2 in taken):
            return x, y, x + w, y + h
    return None


def _visible_colour(rng: np.random.Generator, behind: Image.Image) -> Colour:
    patches = np.asarray(behind.resize((3, 3), Image.Resampling.BOX)).reshape(-1, 3)
    while True:
        # Drawn past the range and clipped, so that pure colours, black and white all occur.
        colour = rng.integers(-40, 296, 3).clip(0, 255)
        if np.linalg.norm(patches - colour, axis=1).min() >= _MIN_CONTRAST:
            red, green, blue = colour.tolist()
            return red, green, blue
