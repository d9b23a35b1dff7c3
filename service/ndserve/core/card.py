"""The card: what a model's callers need to know and an ONNX graph cannot say."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from ndserve.core.steps import Step

FREE = -1
MASK_SUFFIX = "_mask"
# By default a box needs this confidence, and may overlap a better one by this much.
DEFAULT_THRESHOLD, DEFAULT_IOU = 0.5, 0.4

Shape = tuple[int, ...]
Channels = Literal["rgb", "bgr", "gray"]
Resize = Literal["stretch", "letterbox"]
Filter = Literal["opencv", "pillow", "fast"]
Precision = Literal["float32", "int8"]
Activation = Literal["softmax", "sigmoid", "none"]
Colour = tuple[int, int, int]


def fits(shape: Shape, pattern: Shape) -> bool:
    return len(shape) == len(pattern) and all(
        wanted in (FREE, size) for size, wanted in zip(shape, pattern, strict=True)
    )


@dataclass(frozen=True)
class TensorSpec:
    """One input or output. A free size is -1."""

    name: str
    dtype: str
    shape: Shape
    example_shape: Shape | None = None
    optional: bool = False
    # Other shapes that hold the same values in the same order, such as [N,784] and [N,1,28,28].
    also_accepts: tuple[Shape, ...] = ()
    # Set where the values are row numbers of an embedding table of this size.
    vocabulary: int | None = None
    # As in ONNX's Gather, a negative row number counts from the table's end.
    counts_back: bool = False
    # Set for an output that the graph's own last activation has made probabilities.
    made_by: Activation | None = None
    time_axis: int | None = None
    channels_last: bool | None = None
    maskable: bool = False

    @property
    def forms(self) -> tuple[Shape, ...]:
        return (self.shape, *self.also_accepts)


@dataclass(frozen=True)
class LayerSpec:
    name: str
    type: str
    inputs: tuple[str, ...]
    shape: Shape
    parameters: int


@dataclass(frozen=True)
class Signature:
    """A graph's inputs and outputs, in the network's order, and its layers where they are known."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[LayerSpec, ...] = ()
    # The same network on inputs of other ranks, where its layers take several.
    alternatives: tuple["Signature", ...] = ()
    # The graph has a loop or a recurrent operator, so any free size may be a number of steps.
    loops: bool = False
    # The inputs' shapes alone decide what a run costs, whatever their values.
    steady: bool = True
    # The graph would turn NaN or infinity into plausible numbers.
    finite_only: bool = False
    # The outputs and inner values whose first axis may count findings, and not the input's rows.
    sized_by_values: frozenset[str] = frozenset()

    @property
    def required_inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if not spec.optional)

    def find_twins(self, name: str) -> list[TensorSpec]:
        """Find the same input in each of the alternatives."""
        return [x for other in self.alternatives for x in other.inputs if x.name == name]


@dataclass(frozen=True)
class ImageSpec:
    """How a picture becomes an input: resize, order the channels, then pixel * scale + offset."""

    height: int
    width: int
    channels: Channels
    channels_last: bool
    resize: Resize
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    filter: Filter = "opencv"
    # What lies under transparent pixels. With None, transparency is dropped.
    background: Colour | None = None

    @property
    def shape(self) -> Shape:
        """The shape of a batch of one picture."""
        depth, sides = len(self.scale), (self.height, self.width)
        return (1, *sides, depth) if self.channels_last else (1, depth, *sides)


@dataclass(frozen=True)
class PixelLimit:
    """Whole numbers above `most` in this input are pixels that nobody has scaled."""

    input: str
    most: float
    advice: str


@dataclass(frozen=True)
class YoloSpec:
    """An output of shape [N, boxes * (5 + classes), rows, columns], or with channels last."""

    # The name of its decoder.
    kind: ClassVar[str] = "yolov2"
    output: str
    priors: tuple[tuple[float, float], ...]
    channels_last: bool = False
    activated: bool = True


@dataclass(frozen=True)
class Processing:
    """What an input or an output holds, and the steps between the caller and the graph."""

    # An input is an array, a picture or a file. An output is an array, classes or boxes.
    kind: Literal["array", "picture", "file", "classes", "boxes"] = "array"
    # This step makes a row of each file. Arrays skip it.
    file_step: Step | None = None
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Card:
    signature: Signature
    format: str
    weights_dtype: str | None = None
    labels: tuple[str, ...] | None = None
    image: ImageSpec | None = None
    # Why pictures are refused, when `image` is None.
    image_refusal: str = ""
    pixel_limit: PixelLimit | None = None
    # The DataVec process that made the network's inputs from raw rows, by name.
    transform: str | None = None
    yolo: YoloSpec | None = None
    # For each output where it is known: what makes probabilities of it, or "none" if it has them.
    activations: dict[str, Activation] = field(default_factory=dict)
    # The scaling in force, in words, under "inputs" and "outputs" and then by name.
    scaling: dict[str, dict[str, str]] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    # The owner's word on whether rows are independent; None leaves it to the graph.
    batching: bool | None = None
    max_batch_size: int = 64
    tf32: bool = False
    precision: Precision = "float32"
    # The shapes to try first where the graph leaves an input's sizes free.
    trial_shapes: dict[str, Shape] = field(default_factory=dict)
    # By name, once `processing.setup` has decided them.
    inputs: dict[str, Processing] = field(default_factory=dict)
    outputs: dict[str, Processing] = field(default_factory=dict)

    @cached_property
    def first_input(self) -> Processing:
        """Files and unnamed arrays go to this input."""
        return self.inputs[self.signature.inputs[0].name]

    @cached_property
    def array_steps(self) -> list[Step]:
        """The steps that arrays pass through, on either side. A file step is not among them."""
        return [step for x in (*self.inputs.values(), *self.outputs.values()) for step in x.steps]

    def get_labels(self, output: str) -> tuple[str, ...]:
        """An inner layer has no labels, however wide it is."""
        return self.labels or () if output in self.outputs else ()
