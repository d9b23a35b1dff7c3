"""A model as it was read or written, before any session: its graph source and its card."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
from onnx import ModelProto

from ndserve.core.card import Card, Sourced
from ndserve.core.errors import InputError, ModelError
from ndserve.core.scaling import Scalings
from ndserve.core.settings import Settings, Table, flatten_table
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.make_card import make_card, scalings_in_force
from ndserve.formats.normalizer_choice import NormalizerChoice
from ndserve.formats.onnx.exports import Record, write_export

# Importing any part of the layers imports them all, and a foreign file does not wait for that.
# Nor does a DL4J zip wait for the analyses of foreign graphs.
if TYPE_CHECKING:
    from ndserve.formats.onnx.source import OnnxSource
    from ndserve.layers.tracing.layer_source import LayerSource

# These settings decide how the source's files are read, or belong to one deployment.
_NOT_EXPORTED = "conv1d_layout device dl4j_encoding dl4j_release file normalizer tf32".split()
_NOT_IN_REVISION = ("batching", "device", "max_batch_size", "sample_atol")
# Callers see these. A step's options, for one, may be private.
_SHOWN = re.compile(r"labels|file|(image|detector|text|table)\..+|outputs\..*\.activation")


@dataclass(frozen=True)
class Blueprint:
    source: "LayerSource | OnnxSource"
    settings: Settings
    normalizer: Scalings
    scalings: Scalings
    card: Card
    # The model's answers depend on these files. A Network has none.
    sources: tuple[Path, ...] = ()
    # `settings` are the owner's alone. The card is made of them and of these.
    library: LibrarySettings | None = None

    @classmethod
    def of_layers(
        cls,
        source: "LayerSource",
        choice: NormalizerChoice,
        format: str,
        dtype: str | None = None,
        library: LibrarySettings | None = None,
    ) -> Self:
        """`dtype` is the type that the weights were saved in."""
        from ndserve.formats.layered import (
            find_yolo,
            offer_reconstructions,
            refuse_nan,
            require_pictures_to_run,
        )
        from ndserve.layers.tracing.description import plugin_files

        refuse_nan(source.weights)
        settings = choice.settings
        scalings = scalings_in_force(settings, choice.normalizer, source.signature)
        offer_reconstructions(source, scalings)
        source.scale(scalings, padding=settings.scale_padding)
        yolo = find_yolo(source.topology)
        card = make_card(source.signature, settings, scalings, yolo, format, library)
        card = replace(card, weights_dtype=dtype, ignored=(*choice.ignored, *card.ignored))
        if card.image:
            require_pictures_to_run(source, card.image)
        sources = choice.files and (*choice.files, *plugin_files(source.topology))
        return cls(source, settings, choice.normalizer, scalings, card, sources, library)

    def credit_settings(self, tables: Iterable[tuple[str, Table]]) -> Self:
        """Note on the card where the owner's settings came from. Of two tables, the later wins."""
        stated = {
            key: Sourced(value, source)
            for source, table in tables
            for key, value in flatten_table(table)
            if _SHOWN.fullmatch(key)
        }
        settings = dict(sorted((self.card.settings | stated).items()))
        return replace(self, card=replace(self.card, settings=settings))

    def compute_revision(self) -> str | None:
        """A hash of every file and setting that changes an answer, wherever the files are."""
        if not self.sources:
            return None
        digest = hashlib.sha256()
        for path in self.sources:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        if settings := _omit_settings(self.settings, _NOT_IN_REVISION):
            digest.update(msgspec.json.encode(settings, order="sorted"))
        if self.library:
            digest.update(msgspec.json.encode(self.library, order="sorted"))
        return digest.hexdigest()[:12]

    def export(self, path: Path, *, masks: bool = False, state: bool = False) -> None:
        """With `masks` or `state` the graph takes those too. ndserve serves it as any export."""
        from ndserve.formats.onnx.source import OnnxSource

        model, network = self._make_model(masks, state), None
        if not isinstance(self.source, OnnxSource):
            from ndserve.layers.tracing.description import describe

            network = describe(self.source.topology)
        settings = _omit_settings(self.settings, _NOT_EXPORTED)
        if yolo := self.card.detector and self.card.detector.grid:
            layout = "nhwc" if yolo.channels_last else "nchw"
            settings["yolo"] = {
                "output": yolo.output,
                "priors": yolo.priors,
                "activated": yolo.activated,
                "layout": layout,
            }
        record = Record(
            settings=settings,
            normalizer=self.normalizer,
            scaled=self.scalings,
            network=network,
            weights_dtype=self.card.weights_dtype,
            library=self.library,
        )
        write_export(model, record, path)

    def _make_model(self, masks: bool, state: bool) -> ModelProto:
        from ndserve.formats.onnx.source import OnnxSource

        flags = " and ".join(["--masks"] * masks + ["--state"] * state)
        if isinstance(self.source, OnnxSource):
            if flags:
                raise ModelError(
                    f"{flags}: this model is an ONNX graph, which keeps the inputs that it has; "
                    "only a DL4J zip, a Network or an export of their layers can be given others"
                )
            return self.source.plain_model()
        if masks and not any(spec.optional for spec in self.source.signature.inputs):
            raise ModelError(
                "--masks: this network has no mask that fits its layers and changes its outputs"
            )
        try:
            return self.source.plain_model(masks=masks, state=state)
        except InputError as error:
            raise ModelError(f"{flags}: {error}") from None


def _omit_settings(settings: Settings, keys: Sequence[str]) -> Table:
    return {key: value for key, value in msgspec.to_builtins(settings).items() if key not in keys}
