"""Where a picture lies in a network's input, with each library's rounding."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndserve.core.card import ImageSpec
from ndserve.core.errors import TooLarge
from ndserve.core.settings import LONGEST_INPUT_SIDE
from ndserve.core.source import Array

# A size is a width and a height.
Size = tuple[int, int]


class Span(NamedTuple):
    """Along one axis, `length` pixels from `start` are resized to `resized` pixels.

    The first of those lands at `offset` in an input of `size`. A crop makes that negative.
    """

    start: int
    length: int
    resized: int
    offset: int
    size: int

    @property
    def kept(self) -> range:
        """The resized pixels that are inside the input."""
        return range(max(0, -self.offset), min(self.resized, self.size - self.offset))

    @property
    def filled(self) -> slice:
        """The part of the input that they fill."""
        return slice(self.kept.start + self.offset, self.kept.stop + self.offset)


class Layout(NamedTuple):
    across: Span
    down: Span


@dataclass(frozen=True)
class Frame:
    """A picture's size, and where its edges lie in the network's input, as fractions of that.

    The edges of a cropped picture lie beyond 0 and 1.
    """

    width: float
    height: float
    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0
    # By default the input has the picture's own size.
    input_size: Size | None = None

    def to_fractions(self, boxes: Array) -> Array:
        """Convert rows of x1, y1, x2, y2 from pixels of the input to fractions of it."""
        fractions: Array = boxes / np.tile(self.input_size or (self.width, self.height), 2)
        return fractions

    def to_pixels(self, boxes: Array, *, clip: bool = True) -> Array:
        """Convert such rows from fractions of the input to pixels of the picture."""
        origin = np.tile([self.left, self.top], 2)
        extent = np.tile([self.right - self.left, self.bottom - self.top], 2)
        shares = (boxes - origin) / extent
        pixels: Array = (shares.clip(0, 1) if clip else shares) * ((self.width, self.height) * 2)
        return pixels

    def crop(self, pixels: Array) -> Array:
        """Give a view of the rows and columns of an input that the picture fills."""
        height, width = pixels.shape[:2]
        return pixels[_cut(self.top, self.bottom, height), _cut(self.left, self.right, width)]

    def find_seen(self) -> Array:
        """Find x1, y1, x2, y2 of the part of the picture that the input shows."""
        return self.to_pixels(np.array([0, 0, 1, 1]))


def stretch(size: Size, to: Size) -> Layout:
    return Layout(*(Span(0, old, new, 0, new) for old, new in zip(size, to, strict=True)))


def lay_out(size: Size, spec: ImageSpec) -> Layout:
    """Decide how an upright picture of this size is resized, and then cropped or padded."""
    whole = spec.width, spec.height
    target = spec.resize_to[::-1] if spec.resize_to else whole
    match spec.resize:
        case "shorter":
            return stretch(size, _fit_shorter_side(size, target[0], spec.longest_side))
        case "dl4j-crop":
            # DL4J's loader means to take the centre, but cuts only the left or the top.
            cuts = [(side - min(size)) // 2 for side in size]
            sides = zip(cuts, size, whole, strict=True)
            return Layout(*(Span(cut, old - cut, new, 0, new) for cut, old, new in sides))
        case "crop":
            resized = _cover(size, target)
        case "letterbox":
            resized = _fit_inside(size, target, spec)
        case "stretch":
            resized = target
    sides = zip(size, resized, whole, strict=True)
    spans = (Span(0, old, new, _find_offset(new, end, spec), end) for old, new, end in sides)
    return Layout(*spans)


def make_frame(size: Size, layout: Layout, spec: ImageSpec) -> Frame:
    """`size` is that of the picture as it was sent, before any `first_resize`."""
    ratio = min(span.size / span.length for span in layout)
    edges = []
    for span in layout:
        extent = span.resized * (span.start + span.length) / span.length
        low = span.offset - span.start * span.resized / span.length
        if spec.resize == "letterbox" and spec.rounding in ("yolov5", "yolox"):
            # These libraries map their boxes back as if nothing had been rounded.
            extent = span.length * ratio if spec.resize_to is None else extent
            low = (span.size - extent) / 2 if spec.position == "centre" else 0
        edges.append((low / span.size, (low + extent) / span.size))
    (left, right), (top, bottom) = edges
    return Frame(*size, left, top, right, bottom, (layout.across.size, layout.down.size))


def _cover(size: Size, target: Size) -> Size:
    (width, height), shorter = size, min(size)
    if target[0] == target[1]:
        return int(target[0] * width / shorter), int(target[0] * height / shorter)
    ratio = min(width / target[0], height / target[1])
    return round(width / ratio), round(height / ratio)


def _fit_inside(size: Size, target: Size, spec: ImageSpec) -> Size:
    """Multiplying by a ratio and dividing by its inverse can round a half differently."""
    if spec.rounding == "timm":
        ratio = max(size[0] / target[0], size[1] / target[1])
        sides = [side / ratio for side in size]
    else:
        ratio = min(target[0] / size[0], target[1] / size[1])
        sides = [side * ratio for side in size]
    width, height = (max(1, int(x) if spec.rounding == "yolox" else round(x)) for x in sides)
    return width, height


def _fit_shorter_side(size: Size, side: int, longest: int | None) -> Size:
    """This is the rule of transformers' DETR."""
    short, long = sorted(size)
    exact = longest * short / long if longest and long / short * side > longest else side
    if round(exact) != short:
        short, long = max(1, round(exact)), int(exact * long / short)
    if long > LONGEST_INPUT_SIDE:
        raise TooLarge(
            f"a picture of {size[0]} x {size[1]} would be resized to a side of {long}; the limit "
            f"is {LONGEST_INPUT_SIDE}"
        )
    return (short, long) if size[0] < size[1] else (long, short)


def _find_offset(resized: int, size: int, spec: ImageSpec) -> int:
    if spec.position == "top-left":
        return 0
    if resized <= size:
        return (size - resized) // 2
    # torchvision's crop, which timm and Ultralytics use, rounds a half to the even number.
    half = (resized - size) / 2
    return -(int(half) if spec.rounding == "transformers" else round(half))


def _cut(low: float, high: float, size: int) -> slice:
    start = min(max(0, round(low * size)), size - 1)
    return slice(start, max(start + 1, round(high * size)))
