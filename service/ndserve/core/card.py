"""The card: what a model's callers need to know and an ONNX graph cannot say."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ndserve.core.steps import Step
from ndserve.core.table import STRING, Column, ColumnUse, SavedProcess, TableSpec
from ndserve.core.text import IDS, TextSpec, Tokenizer

FREE = -1
MASK_SUFFIX = "_mask"

Shape = tuple[int, ...]
Channels = Literal["rgb", "bgr", "gray"]
Resize = Literal["stretch", "letterbox", "crop", "shorter", "dl4j-crop"]
Filter = Literal["opencv", "pillow", "bicubic", "fast"]
Rounding = Literal["nearest", "timm", "transformers", "ultralytics", "yolov5", "yolox"]
Position = Literal["centre", "top-left"]
DetectorKind = Literal["yolov5", "yolov8", "yolox", "boxes", "detr", "rt-detr"]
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
    # A graph of scikit-learn's kind has one for each column, or one that stands for them all.
    uses: tuple[ColumnUse, ...] = ()

    @property
    def forms(self) -> tuple[Shape, ...]:
        return (self.shape, *self.also_accepts)

    @property
    def step_shape(self) -> Shape:
        """The shape of one step of a sequence, or of a whole row where there is no time axis."""
        return tuple(n for axis, n in enumerate(self.shape) if axis not in (0, self.time_axis))

    @property
    def free_axis(self) -> int | None:
        """The only free axis of a row stands for time, in an output or in an ONNX file."""
        is_clear = len(self.shape) == 3 and self.shape[1:].count(FREE) == 1
        return self.shape.index(FREE, 1) if is_clear else None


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
    """How a picture becomes an input: resize, order the channels, then pixel * scale + offset.

    With `resize` "shorter" the size varies by picture, and `height` and `width` are a square's.
    """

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
    # The picture is resized for this height and width, and then cropped or padded to the input's.
    resize_to: tuple[int, int] | None = None
    longest_side: int | None = None
    # It is stretched to this height and width before anything else.
    first_resize: tuple[int, int] | None = None
    rounding: Rounding = "nearest"
    padding: Colour = (128, 128, 128)
    position: Position = "centre"
    # These name the input that takes it, and any that has a 1 for each of its pixels.
    input: str = ""
    mask: str | None = None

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

    output: str
    priors: tuple[tuple[float, float], ...]
    channels_last: bool = False
    activated: bool = True


@dataclass(frozen=True)
class DetectorSpec:
    """Which decoder makes boxes of which outputs, and the thresholds that it has by default."""

    kind: DetectorKind | Literal["yolov2"]
    # The first holds the scores.
    outputs: tuple[str, ...]
    threshold: float
    iou: float
    max_detections: int | None = None
    # YOLOv2 alone has this.
    grid: YoloSpec | None = None


@dataclass(frozen=True)
class Sourced:
    """A setting's value, and the file and key that it came from."""

    value: Any
    source: str


@dataclass(frozen=True)
class Processing:
    """What an input or an output holds, and the steps between the caller and the graph."""

    # An input is an array, a picture, a file or text. An output is an array, classes or boxes.
    kind: Literal["array", "picture", "file", "text", "classes", "boxes"] = "array"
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
    text: TextSpec | None = None
    table: TableSpec | None = None
    # Why "pictures", "texts", "rows" or a task is refused. Pictures are, if `image` is None.
    refusals: dict[str, str] = field(default_factory=dict)
    pixel_limit: PixelLimit | None = None
    # The DataVec process that made the network's inputs from raw rows, by name.
    transform: str | None = None
    # `processing.setup` makes `table` of this, or of the names of the columns.
    process: SavedProcess | None = None
    column_names: tuple[str, ...] | None = None
    # A booster's graph takes the codes of these columns' categories.
    coded_columns: dict[str, Column] = field(default_factory=dict)
    detector: DetectorSpec | None = None
    # For each output where it is known: what makes probabilities of it, or "none" if it has them.
    activations: dict[str, Activation] = field(default_factory=dict)
    # The scaling in force, in words, under "inputs" and "outputs" and then by name.
    scaling: dict[str, dict[str, str]] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    # The settings for pictures, text, classes and boxes, by their dotted keys in model.toml.
    settings: dict[str, Sourced] = field(default_factory=dict)
    # The owner's word on whether rows are independent; None leaves it to the graph.
    batching: bool | None = None
    max_batch_size: int = 64
    tf32: bool = False
    optimize: bool = True
    precision: Precision = "float32"
    # The shapes to try first where the graph leaves an input's sizes free.
    trial_shapes: dict[str, Shape] = field(default_factory=dict)
    # By name, once `processing.setup` has decided them.
    inputs: dict[str, Processing] = field(default_factory=dict)
    outputs: dict[str, Processing] = field(default_factory=dict)
    tokenizer: Tokenizer | None = None

    @cached_property
    def main_spec(self) -> TensorSpec:
        """Pictures, files and texts go to this input. Where nothing says which, it is the first."""
        specs, name = self.signature.inputs, self.image.input if self.image else self.text and IDS
        return next((x for x in specs if x.name == name), specs[0])

    @cached_property
    def main_input(self) -> Processing:
        return self.inputs[self.main_spec.name]

    @cached_property
    def takes_texts(self) -> bool:
        """Whether a list of texts is all that the model needs."""
        return bool(self.text) or [x.dtype for x in self.signature.required_inputs] == [STRING]

    @cached_property
    def array_steps(self) -> list[Step]:
        """The steps that arrays pass through, on either side. A file step is not among them."""
        return [step for x in (*self.inputs.values(), *self.outputs.values()) for step in x.steps]

    @cached_property
    def added_outputs(self) -> tuple[str, ...]:
        """The served graph has these too, and gives them to a caller who names them."""
        return (self.text.embedding.name,) if self.text and self.text.embedding else ()

    def find_time_axis(self, spec: TensorSpec) -> int | None:
        """Find where the steps go in an input, if a table is said to be one sequence."""
        if self.inputs[spec.name].kind != "array" or self.inputs[spec.name].steps:
            return None
        is_stated = spec.time_axis or self.table or self.signature.layers
        return spec.time_axis if is_stated else spec.free_axis

    def may_be_column(self, name: str) -> bool:
        """Tell whether a named input may be one of a table's columns, or one to ignore."""
        return self.table is not None and (name not in self.inputs or name in self.table.names)

    def get_labels(self, output: str) -> tuple[str, ...]:
        """An inner layer has no labels, however wide it is."""
        return self.labels or () if output in self.outputs else ()
