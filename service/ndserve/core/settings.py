"""model.toml and labels.txt: what a model's owner knows and its file does not say."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ndserve.core.card import (
    FREE,
    Activation,
    Channels,
    Colour,
    DetectorKind,
    Filter,
    Position,
    Resize,
    Rounding,
)
from ndserve.core.errors import DeviceError, ModelError, format_toml_key, quoted, unknown
from ndserve.core.release import parse_release
from ndserve.core.scaling import Scaling
from ndserve.core.signatures import refuse_pointer
from ndserve.core.text import Pooling, TruncationSide
from ndserve.core.words import Preprocessor, UnknownWords, WordLayout, WordPadding

# A device is "auto", "cpu", "cuda", or one GPU such as "cuda:1".
Device = str
Table = dict[str, Any]
# Each step is its name, or a table of its name and its options.
StepSettings = tuple[str | Table, ...]

LONGEST_INPUT_SIDE = 1 << 14
MOST_TOKENS = 1 << 20

_Positive = Annotated[int, Meta(gt=0)]
Side = Annotated[int, Meta(gt=0, le=LONGEST_INPUT_SIDE)]
Count = Annotated[int, Meta(gt=0, le=MOST_TOKENS)]
CropFraction = Annotated[float, Meta(ge=0.1, le=10)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Level = Annotated[int, Meta(ge=0, le=255)]
# msgspec 0.23 crashes on a union of a bounded number and a tuple of fixed length.
Sides = Annotated[tuple[Side, ...], Meta(min_length=2, max_length=2)]
_Levels = Annotated[tuple[_Level, ...], Meta(min_length=3, max_length=3)]
_Colour = Literal["black", "white"] | _Level | _Levels
_Numbers = float | tuple[float, ...]
_Layout = Literal["nchw", "nhwc"]

_LARGEST_TEXT_FILE = 16 << 20
_COLOURS = {"black": (0, 0, 0), "white": (255, 255, 255)}
_WORD_KEYS = {"vectors", "preprocessor", "unit_vectors", "unknown_words", "layout", "padding"}


class _Section(Struct, frozen=True, omit_defaults=True):
    pass


class ScalingSettings(_Section, frozen=True):
    mean: _Numbers | None = None
    std: _Numbers | None = None
    min: _Numbers | None = None
    max: _Numbers | None = None
    range: tuple[float, float] | None = None

    @property
    def given(self) -> set[str]:
        return {key for key in ScalingSettings.__struct_fields__ if getattr(self, key) is not None}

    def make_scaling(self) -> Scaling | None:
        if not (given := self.given):
            return None
        if given == {"mean", "std"} and self.mean is not None and self.std is not None:
            if np.min(self.std, initial=0) < 0:
                raise ModelError("its std is negative")
            scaling = Scaling.standardize(self.mean, self.std)
        elif given - {"range"} == {"min", "max"} and self.min is not None and self.max is not None:
            scaling = Scaling.min_max(self.min, self.max, *(self.range or (0.0, 1.0)))
            if np.greater(self.min, self.max).any():
                raise ModelError("its min is above its max")
        else:
            raise ModelError(
                f"it has {', '.join(sorted(given))}; expected mean and std, or min and max "
                "with an optional range"
            )
        return replace(scaling, dtype="float64") if scaling.has_large_shift else scaling


class OutputSettings(ScalingSettings, frozen=True):
    steps: StepSettings = ()
    activation: Activation | None = None


class InputSettings(ScalingSettings, frozen=True):
    shape: tuple[int, ...] | None = None
    steps: StepSettings = ()

    def __post_init__(self) -> None:
        if self.shape == () or any(n < 1 and n != FREE for n in self.shape or ()):
            raise ValueError("shape needs positive sizes or -1, with the batch axis first")


class ImageSettings(_Section, frozen=True):
    height: Side | None = None
    width: Side | None = None
    channels: Channels | None = None
    # The pixel values 0 and 255 become these two. Then each channel becomes (x - mean) / std.
    range: tuple[float, float] | None = None
    mean: _Numbers | None = None
    std: _Numbers | None = None
    resize: Resize | None = None
    crop_fraction: CropFraction | None = None
    resize_to: Side | Sides | None = None
    longest_side: Side | None = None
    first_resize: tuple[Side, Side] | None = None
    rounding: Rounding | None = None
    padding: _Colour | None = None
    position: Position | None = None
    filter: Filter | None = None
    layout: _Layout | None = None
    scale_twice: bool = False
    background: _Colour | None = None
    input: str | None = None


class DetectorSettings(_Section, frozen=True):
    kind: DetectorKind | None = None
    outputs: tuple[str, ...] | None = None
    threshold: _Share | None = None
    iou: _Share | None = None
    max_detections: _Positive | None = None


class TextSettings(_Section, frozen=True):
    pooling: Pooling | Annotated[tuple[Pooling, ...], Meta(min_length=1)] | None = None
    normalize: bool | None = None
    max_tokens: Count | None = None
    truncation_side: TruncationSide | None = None
    lowercase: bool | None = None
    # Each name stands for a prefix of the texts. An empty `default_prompt` asks for none.
    prompts: dict[str, str] = {}
    default_prompt: str | None = None
    include_prompt: bool | None = None
    dimensions: Count | None = None
    output: str | None = None
    # This file of word vectors takes the place of a tokenizer, and the keys below are for it.
    vectors: str | None = None
    preprocessor: Preprocessor | None = None
    unit_vectors: bool | None = None
    unknown_words: UnknownWords | None = None
    layout: WordLayout | None = None
    padding: WordPadding | None = None

    def __post_init__(self) -> None:
        given = {key for key in self.__struct_fields__ if getattr(self, key) not in (None, {})}
        if self.vectors is None:
            if stray := given & _WORD_KEYS:
                raise ValueError(f"{min(stray)} needs vectors, which names a file of word vectors")
        elif stray := given - _WORD_KEYS - {"max_tokens", "pooling"}:
            hint = "; for words of length 1, use unit_vectors" * (min(stray) == "normalize")
            raise ValueError(f"{min(stray)} is for a tokenizer, and cannot go with vectors{hint}")
        elif self.pooling and (self.pooling != "mean" or self.layout or self.padding):
            raise ValueError('with vectors, pooling can only be "mean", with no layout or padding')
        elif self.padding == "max_tokens" and not self.max_tokens:
            raise ValueError('padding is "max_tokens", so it needs max_tokens')


class TableSettings(_Section, frozen=True):
    # These name the columns of the inputs, in order.
    columns: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    # This names the DataVec process that made the network's inputs, or is false for none.
    transform: str | bool | None = None
    # This column of that process is not an input.
    label: str | None = None

    def __post_init__(self) -> None:
        if self.transform is True or self.transform == "":
            raise ValueError("transform needs the name of a DataVec process, or false")
        if twice := [x for x, count in Counter(self.columns or ()).items() if count > 1]:
            raise ValueError(f"columns has {quoted(twice[0])} twice")


class YoloSettings(_Section, frozen=True):
    priors: Annotated[tuple[tuple[float, float], ...], Meta(min_length=1)]
    activated: bool
    output: str | None = None
    layout: _Layout = "nchw"


class Settings(_Section, frozen=True):
    # This is the graph's file within the model's folder.
    file: str | None = None
    # None applies a normalizer that is plainly the model's own, and asks about any other.
    normalize: bool | Literal["inputs"] | None = None
    normalizer: str | None = None
    scale_padding: bool = False
    conv1d_layout: str | None = None
    dl4j_release: str | None = None
    dl4j_encoding: str | None = None
    device: Device | None = None
    tf32: bool = False
    optimize: bool = True
    batching: bool | None = None
    max_batch_size: _Positive = 64
    sample_atol: Annotated[float, Meta(ge=0)] | None = None
    labels: tuple[str, ...] | None = None
    inputs: dict[str, InputSettings] = {}
    outputs: dict[str, OutputSettings] = {}
    image: ImageSettings = ImageSettings()
    detector: DetectorSettings = DetectorSettings()
    text: TextSettings = TextSettings()
    table: TableSettings = TableSettings()
    yolo: YoloSettings | None = None

    def __post_init__(self) -> None:
        try:
            check_device("auto" if self.device is None else self.device)
        except DeviceError as error:
            raise ValueError(str(error)) from None
        for key in ("conv1d_layout", "dl4j_release"):
            if (value := getattr(self, key)) is not None and parse_release(value) is None:
                raise ValueError(f'{key} is {quoted(value)}; expected one such as "beta7" or "M1"')
        try:
            "a".encode(self.dl4j_encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f'dl4j_encoding is {quoted(self.dl4j_encoding)}; expected one such as "cp1251"'
            ) from None

    @property
    def scales_inputs(self) -> bool:
        return any(entry.given for entry in self.inputs.values())

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: entry.shape for name, entry in self.inputs.items() if entry.shape}


def to_colour(setting: _Colour) -> Colour:
    if isinstance(setting, str):
        return _COLOURS[setting]
    red, green, blue = [setting] * 3 if isinstance(setting, int) else setting
    return red, green, blue


def check_device(name: str) -> Device:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]{0,2}))?", name):
        raise DeviceError(f"unknown device {quoted(name)}; expected auto, cpu, cuda or cuda:N")
    return name


def parse_settings(*tables: Mapping[str, Any]) -> Settings:
    """Settings from several tables, of which the later win key by key."""
    table = merge_tables(*tables)
    check_keys(table)
    try:
        return msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        raise ModelError(f"model.toml: {str(error).replace('`$.', '`')}") from None


def check_keys(table: Any, section: type[Struct] = Settings, prefix: str = "") -> None:
    if not isinstance(table, Mapping):
        return
    types = {field.name: field.type for field in msgspec.structs.fields(section)}
    for key, value in table.items():
        if key not in types:
            known = [prefix + name for name in types]
            raise ModelError(f"model.toml: {unknown('key', prefix + str(key), known)}")
        for inner in (types[key], *get_args(types[key])):
            if isinstance(inner, type) and issubclass(inner, Struct):
                by_name = get_origin(types[key]) is dict and isinstance(value, Mapping)
                for name, entry in value.items() if by_name else [("", value)]:
                    check_keys(entry, inner, f"{prefix}{key}.{name}{'.' * by_name}")


def merge_tables(*tables: Mapping[str, Any]) -> Table:
    result: Table = {}
    for table in tables:
        for key, value in table.items():
            value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = merge_tables(result[key], value) if both else value
    return result


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten_table(value, f"{prefix}{format_toml_key(key)}.")
        elif value is not None:
            yield prefix + format_toml_key(key), value


def read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path.name} is not valid TOML: {error}") from None


def read_labels(path: Path) -> Table:
    """One label a line, also as a spreadsheet saves one column: padded, and quoted."""
    lines = [text for line in read_text(path).split("\n") if (text := line.strip())]
    for delimiter in ",;":
        if all(line.endswith(delimiter) for line in lines):
            lines = [text for line in lines if (text := line.rstrip(f"{delimiter} "))]
    cells = [re.fullmatch(r'"((?:[^"]|"")++)"', line) or line for line in lines]
    return {"labels": [x if isinstance(x, str) else x[1].replace('""', '"') for x in cells]}


def parse_overrides(assignments: Iterable[str]) -> Table:
    """`--set KEY=VALUE` as a table. The value is TOML, or else plain text."""
    tables = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise ModelError(f"--set {quoted(assignment)}: expected KEY=VALUE")
        if re.search("[\ud800-\udfff]", assignment):
            raise ModelError(f"--set {quoted(assignment)}: expected text in UTF-8")
        text = text.strip()
        value = text.lower() if text.lower() in ("true", "false") else text
        for spelling in (value, json.dumps(text, ensure_ascii=False)):
            try:
                tables.append(tomllib.loads(f"{key} = {spelling}"))
                break
            except (ValueError, RecursionError):
                continue
        else:
            raise ModelError(f"--set {quoted(assignment)}: {quoted(key)} is not a TOML key")
    return merge_tables(*tables)


def read_text(path: Path, most_bytes: int = _LARGEST_TEXT_FILE) -> str:
    if path.stat().st_size > most_bytes:
        raise ModelError(f"{path.name} is over the limit of {most_bytes} bytes")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{path.name} is not UTF-8 text ({error}); save it as UTF-8") from None
    refuse_pointer(text[:64].encode(), path.name)
    if "\0" in text:
        raise ModelError(f"{path.name} holds zero bytes, as UTF-16 does; save it as UTF-8")
    return text
