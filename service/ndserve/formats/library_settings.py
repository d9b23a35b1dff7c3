"""The settings that a model's library wrote, and how they join the owner's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from ndserve.core.card import Signature, Sourced
from ndserve.core.errors import ModelError, format_toml_key, quoted
from ndserve.core.scaling import Scalings
from ndserve.core.settings import OutputSettings, Settings, Table, parse_settings
from ndserve.core.table import ColumnUse, SavedProcess
from ndserve.core.text import SavedTokenizer
from ndserve.formats.detector_spec import get_preparation
from ndserve.formats.image_spec import find_picture_inputs, is_scaled_already, make_image_spec
from ndserve.formats.row_refusals import NAMING, SAVING, refuse_rows

_SCALING = ("range", "mean", "std")
_RESIZED_SIZE = ("crop_fraction", "resize_to")
_GEOMETRY = (*_RESIZED_SIZE, "longest_side", "rounding", "position")


@dataclass(frozen=True)
class TextFacts:
    """What a text model's files say that model.toml cannot. Exports store it too."""

    tokenizer: SavedTokenizer
    architecture: str
    pad_id: int
    offsets_positions: bool
    # The network's table of positions holds these many, where it is known to have one.
    most_tokens: int | None
    has_types: bool
    # This is the size of a token's vector.
    width: int | None


@dataclass
class LibrarySettings:
    """Keys of model.toml, each with its source. Exports store this class by its fields' names."""

    image: dict[str, Sourced] = field(default_factory=dict)
    detector: dict[str, Sourced] = field(default_factory=dict)
    labels: Sourced | None = None
    # These go by the name of the output.
    activations: dict[str, Sourced] = field(default_factory=dict)
    # These say why "pictures", "rows" or a task cannot be done as the library does it.
    refusals: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    text: dict[str, Sourced] = field(default_factory=dict)
    text_facts: TextFacts | None = None
    table: dict[str, Sourced] = field(default_factory=dict)
    process: SavedProcess | None = None
    # Only an analysis shows that there was a process, so the owner's scaling can take its place.
    awaits_scaling: bool = False
    # A booster takes a category's code in the columns at these places.
    categories: list[tuple[int, ColumnUse]] = field(default_factory=list)

    def add_text_key(self, key: str, found: Sourced | None) -> None:
        if found:
            self.text[key] = found

    def add_image_keys(self, source: str, **values: Any) -> None:
        self.image |= {key: Sourced(value, source) for key, value in values.items()}

    def list_values(self) -> dict[str, Sourced]:
        """List the values by their dotted keys."""
        found = {"labels": self.labels} if self.labels else {}
        found |= {
            f"outputs.{format_toml_key(y)}.activation": x for y, x in self.activations.items()
        }
        found |= {f"image.{key}": x for key, x in self.image.items()}
        found |= {f"text.{key}": x for key, x in self.text.items()}
        found |= {f"table.{key}": x for key, x in self.table.items()}
        return found | {f"detector.{key}": x for key, x in self.detector.items()}

    def make_table(self) -> Table:
        return {
            "labels": self.labels and self.labels.value,
            "outputs": {name: {"activation": x.value} for name, x in self.activations.items()},
            "image": {key: x.value for key, x in self.image.items()},
            "detector": {key: x.value for key, x in self.detector.items()},
            "text": {key: x.value for key, x in self.text.items()},
            "table": {key: x.value for key, x in self.table.items()},
        }


def merge_settings(
    own: Settings, library: LibrarySettings, signature: Signature, scalings: Scalings
) -> tuple[Settings, LibrarySettings]:
    """Give the settings in force, and the part of them that is not the owner's."""
    used = replace(library, refusals=dict(library.refusals), ignored=list(library.ignored))
    stated = msgspec.to_builtins(own)
    if own.labels is not None:
        used.labels = None
    # The library's activation is for the logits that its own network gives.
    plain = {x.name for x in signature.outputs if not x.made_by}
    plain -= {name for name, section in own.outputs.items() if section != OutputSettings()}
    used.activations = {name: x for name, x in library.activations.items() if name in plain}
    overridden = library.detector if own.yolo else stated.get("detector", ())
    used.detector = {key: x for key, x in library.detector.items() if key not in overridden}
    # The owner's prompts join the library's.
    replaced = stated.get("text", {}).keys() - {"prompts"}
    used.text = {key: x for key, x in library.text.items() if key not in replaced}
    used.table = {key: x for key, x in library.table.items() if key not in stated.get("table", ())}
    _settle_process(own, library, used)

    if ("pictures" in library.refusals or library.image) and _is_complete(own, signature, scalings):
        used.image = {}
        used.refusals.pop("pictures", None)
        used.ignored.append("the library's way to prepare pictures, since [image] is complete")
    if (kind := own.detector.kind) and "resize" not in used.image:
        source, values = f'the defaults of kind "{kind}"', get_preparation(kind, signature)
        used.image = {key: Sourced(value, source) for key, value in values.items()} | used.image
    used.image = _drop_overridden(used.image, stated.get("image", {}))
    scaled = [spec for spec in find_picture_inputs(signature) if is_scaled_already(spec, scalings)]
    if scaled:
        found = used.image.get("range")
        if found and scaled[0].name in scalings.inputs:
            used.refusals["pictures"] = (
                f"pictures are refused, since they would be scaled both by {found.source} and by "
                f"the input's own scaling ({scalings.inputs[scaled[0].name]}). Remove that one, or "
                "say which pixels it expects, in model.toml:\n[image]\n"
                "range = <[0, 255], or another range with scale_twice = true>"
            )
        used.image = {key: x for key, x in used.image.items() if key not in _SCALING}
    return parse_settings(used.make_table(), stated) if used.list_values() else own, used


def _settle_process(own: Settings, library: LibrarySettings, used: LibrarySettings) -> None:
    """Leave a process, or a refusal of rows, or else no name of one."""
    name, found = own.table.transform, library.table.get("transform")
    if name is False or (name is None and library.awaits_scaling and own.scales_inputs):
        used.process, used.categories = None, []
        used.table.pop("transform", None)
        if found or name is False:
            used.refusals.pop("rows", None)
    elif name is not None and not (found and found.value == name):
        problem = f"the DataVec process {quoted(name)} made this model's inputs, and is not with it"
        cure = f"{SAVING}\n{NAMING}"
        used.process, used.refusals["rows"] = None, refuse_rows(problem, cure)


def _is_complete(own: Settings, signature: Signature, scalings: Scalings) -> bool:
    """An `[image]` that is enough by itself means what it would mean beside any other model."""
    with suppress(ModelError):
        return not isinstance(make_image_spec(own.image, signature, scalings), str)
    return False


def _drop_overridden(image: Mapping[str, Sourced], stated: Table) -> dict[str, Sourced]:
    """A value goes if the owner states it, or states one that it has no meaning without."""
    dropped = set(stated)
    if "range" in stated:
        dropped.update(_SCALING)
    if dropped & set(_RESIZED_SIZE):
        dropped.update(_RESIZED_SIZE)
    if "resize" in image and stated.get("resize") not in (None, image["resize"].value):
        dropped.update(_GEOMETRY, ("height", "width") if stated["resize"] == "shorter" else ())
    return {key: x for key, x in image.items() if key not in dropped}
