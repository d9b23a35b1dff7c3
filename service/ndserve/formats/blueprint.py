"""A model as it was read or written, before any session: its graph source and its card."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from ndserve.core.card import Card, ImageSpec, YoloSpec
from ndserve.core.errors import ModelError
from ndserve.core.scaling import Scalings
from ndserve.core.settings import Settings, Table
from ndserve.core.source import Array
from ndserve.formats.make_card import make_card, scalings_in_force
from ndserve.formats.onnx.exports import Record, write_export
from ndserve.formats.onnx.source import OnnxSource
from ndserve.layers.tracing.description import describe
from ndserve.layers.tracing.layer_source import LayerSource
from ndserve.layers.tracing.topology import Topology

# These settle how the source's files are read, or belong to one deployment.
_NOT_EXPORTED = ("conv1d_layout", "dl4j_encoding", "dl4j_release", "normalizer", "device", "tf32")
_NOT_IN_REVISION = ("batching", "device", "max_batch_size", "sample_atol")


@dataclass(frozen=True)
class Blueprint:
    source: LayerSource | OnnxSource
    settings: Settings
    normalizer: Scalings
    scalings: Scalings
    card: Card
    # The files that its answers depend on. A Network has none.
    sources: tuple[Path, ...] = ()

    @classmethod
    def of_layers(
        cls,
        source: LayerSource,
        settings: Settings,
        normalizer: Scalings,
        *,
        format: str,
        weights_dtype: str | None = None,
        ignored: Sequence[str] = (),
    ) -> Self:
        _refuse_nan(source.weights)
        scalings = scalings_in_force(settings, normalizer, source.signature)
        source.scale(scalings, padding=settings.scale_padding)
        card = make_card(
            source.signature,
            settings,
            scalings,
            _own_yolo(source.topology),
            format,
            weights_dtype,
            ignored,
        )
        if card.image:
            _require_pictures_to_run(source, card.image)
        return cls(source, settings, normalizer, scalings, card)

    @classmethod
    def of_onnx(
        cls,
        source: OnnxSource,
        settings: Settings,
        normalizer: Scalings,
        *,
        already_scaled: Scalings,
        ignored: Sequence[str] = (),
    ) -> Self:
        scalings = scalings_in_force(settings, normalizer, source.signature)
        if not already_scaled:
            source.scale(scalings)
        elif scalings != already_scaled:
            raise ModelError("this export's graph holds its scaling, which settings cannot change")
        card = make_card(
            source.signature, settings, scalings, None, "onnx", None, [*ignored, *source.ignored]
        )
        return cls(source, settings, normalizer, scalings, card)

    def compute_revision(self) -> str | None:
        """A hash of every file and setting that changes an answer, wherever the files are."""
        if not self.sources:
            return None
        digest = hashlib.sha256()
        for path in self.sources:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        if settings := _without(self.settings, _NOT_IN_REVISION):
            digest.update(msgspec.json.encode(settings, order="sorted"))
        return digest.hexdigest()[:12]

    def export(self, path: Path) -> None:
        layered = self.source if isinstance(self.source, LayerSource) else None
        settings = _without(self.settings, _NOT_EXPORTED)
        if yolo := self.card.yolo:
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
            network=describe(layered.topology) if layered else None,
            weights_dtype=self.card.weights_dtype,
        )
        write_export(self.source.plain_model(), record, path)


def _without(settings: Settings, keys: Sequence[str]) -> Table:
    return {key: value for key, value in msgspec.to_builtins(settings).items() if key not in keys}


def _own_yolo(topology: Topology) -> YoloSpec | None:
    from ndserve.layers import Yolo2Output

    last = {node.name: node.layer.parts()[-1] for node in topology.nodes}
    for output, node in topology.outputs.items():
        if isinstance(layer := last[node], Yolo2Output):
            return YoloSpec(output, layer.priors, layer.channels_last)
    return None


def _require_pictures_to_run(source: LayerSource, image: ImageSpec) -> None:
    [spec] = source.signature.required_inputs
    if len(spec.shape) == 4 and (problem := source.misfit({spec.name: image.shape})):
        raise ModelError(
            f"model.toml, [image]: the shape {list(image.shape)} does not run: {problem}. "
            "Give the height and width that it was trained at"
        )


def _refuse_nan(weights: Mapping[str, Array]) -> None:
    for name, values in weights.items():
        # A sum finds them without a temporary array. A variance of zero has a logarithm of -inf.
        with np.errstate(invalid="ignore"):
            total = values.sum(dtype=np.float64)
        if not np.isfinite(total) and not (name.endswith("log10stdev") and total == -np.inf):
            layer, _, parameter = name.rpartition("/")
            bad = np.count_nonzero(~np.isfinite(values))
            what = "NaN" if np.isnan(values).any() else "infinite"
            raise ModelError(
                f"layer {layer!r} has {what} weights ({bad} of the {values.size} in {parameter}), "
                "so it has no valid output; its training probably diverged"
            )
