"""Reads the files that transformers saves for a classifier or a detector, and for its pictures."""

from collections.abc import Mapping
from pathlib import Path

from ndserve.core.card import FREE, Signature, Sourced
from ndserve.core.errors import quoted
from ndserve.formats.libraries.image_processors import read_processor
from ndserve.formats.libraries.side_files import SideFile, Unsupported, find_logits
from ndserve.formats.library_settings import LibrarySettings

# These are the keys of `[detector]`, by `model_type`.
_DETECTORS: dict[str, dict[str, str | int]] = {
    **{name: {"kind": "detr"} for name in ("detr", "table-transformer", "yolos")},
    **{name: {"kind": "rt-detr"} for name in ("rt_detr", "rt_detr_v2", "d_fine")},
    **{
        name: {"kind": "rt-detr", "max_detections": 100}
        for name in ("conditional_detr", "deformable_detr")
    },
}


def read_folder(
    config: SideFile, files: Mapping[str, Path], signature: Signature, found: LibrarySettings
) -> None:
    architecture = read_architecture(config)
    if "ForImageClassification" in architecture:
        read_classifier(config, signature, found)
    elif architecture.endswith("ForObjectDetection"):
        _read_detector(config, signature, found)
    elif architecture.endswith("Segmentation"):
        found.refusals["detect"] = (
            f"{config.locate('architectures')} is {quoted(architecture)}, which gives masks, so "
            "use predict"
        )

    processor = SideFile.read_json(files.get("processor_config.json")).get_table("image_processor")
    if not processor.values:
        processor = SideFile.read_json(files.get("preprocessor_config.json"))
    if processor.values:
        try:
            read_processor(processor, config, found)
        except Unsupported as error:
            found.image, found.refusals["pictures"] = {}, error.make_refusal()
    elif found.activations or found.detector:
        missing = f"the preprocessor_config.json that belongs beside {config.name} is missing"
        found.refusals["pictures"] = Unsupported(missing).make_refusal()


def read_architecture(config: SideFile) -> str:
    """Any program may have a config.json, so this is empty unless it is one of transformers."""
    is_ours = config.has("model_type") and isinstance(config.values.get("architectures"), list)
    [architecture, *_] = (is_ours and config.get("architectures", list[str])) or [""]
    return str(architecture)


def read_classifier(config: SideFile, signature: Signature, found: LibrarySettings) -> None:
    if (logits := find_logits(signature)) is None:
        return
    labels, problem = config.get_labels("id2label"), config.get("problem_type", str)
    width = (logits.shape or (FREE,))[-1]
    classes = len(labels.value) if labels else width
    # Under another name and of another width, the output is the network's features.
    if logits.name != "logits" and (not labels or width not in (FREE, classes)):
        return
    if problem == "regression":
        source = config.locate("problem_type")
        found.refusals["classify"] = f"{source} is 'regression', so use predict"
        return
    is_apart = problem == "multi_label_classification" or classes == 1
    source = config.locate("problem_type" if problem else "architectures")
    found.activations[logits.name] = Sourced("sigmoid" if is_apart else "softmax", source)
    found.labels = labels or _name_by_default(width)


def _read_detector(config: SideFile, signature: Signature, found: LibrarySettings) -> None:
    keys = _DETECTORS.get(config.get("model_type", str), {})
    boxes = [x for x in signature.outputs if x.name == "pred_boxes" or x.shape[2:] == (4,)]
    # A graph that was exported without its heads gives no boxes.
    if boxes:
        found.detector = {key: Sourced(x, config.locate("model_type")) for key, x in keys.items()}
        found.labels = config.get_labels("id2label")


def _name_by_default(classes: int) -> Sourced | None:
    """The library leaves `id2label` out of the file while it is the default, which has two."""
    return Sourced(("LABEL_0", "LABEL_1"), "the defaults of transformers") if classes == 2 else None
