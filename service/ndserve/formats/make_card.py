"""Checks a model's settings against its graph, and makes its card from the two."""

from collections.abc import Mapping, Sequence

from ndserve.core.card import (
    FREE,
    Activation,
    Card,
    DetectorSpec,
    ImageSpec,
    Signature,
    TensorSpec,
    YoloSpec,
)
from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.core.scaling import Scaling, Scalings, WrongNormalizer
from ndserve.core.settings import OutputSettings, ScalingSettings, Settings
from ndserve.core.table import STRING, Column
from ndserve.formats.detector_spec import count_classes, make_detector_spec
from ndserve.formats.image_spec import Misfit, find_pixel_limit, make_image_spec
from ndserve.formats.library_settings import LibrarySettings, merge_settings
from ndserve.formats.text_spec import make_text_spec


def make_card(
    signature: Signature,
    own: Settings,
    scalings: Scalings,
    grid: YoloSpec | None,
    format: str,
    library: LibrarySettings | None = None,
) -> Card:
    """`own` are the owner's settings, and `grid` is the network's YOLOv2 layer if it has one."""
    settings, library = merge_settings(own, library or LibrarySettings(), signature, scalings)
    sourced, refusals = library.list_values(), dict(library.refusals)
    sources = {key: found.source for key, found in sourced.items()}

    detector = image = None
    boxes = refusals.get("detect") or _decode_or_refuse(settings, signature, grid, sources)
    if isinstance(boxes, str):
        refusals["detect"] = boxes
    else:
        detector = boxes
    labels, source = settings.labels, sources.get("labels", "labels.txt or `labels`")
    if problem := _find_label_misfit(settings, signature, detector):
        # A library's labels may be those of a detector whose kind has yet to be stated.
        is_flat = all(len(spec.shape) <= 2 for spec in signature.outputs)
        if detector or is_flat or library.activations or not library.labels:
            raise ModelError(f"{source} {problem}")
        library.ignored.append(f"{source}, since it {problem}")
        labels = None
        del sourced["labels"]
    pictures = refusals.get("pictures") or _prepare_or_refuse(
        settings, signature, scalings, sources
    )
    if isinstance(pictures, str):
        refusals["pictures"] = pictures
    else:
        image = pictures
    text, lacks = make_text_spec(settings, own.text, signature, library)
    return Card(
        signature,
        format,
        labels=labels,
        image=image,
        text=text,
        coded_columns=_list_coded(settings, library),
        refusals=lacks | refusals,
        pixel_limit=find_pixel_limit(image, scalings) if image else None,
        transform=process if isinstance(process := settings.table.transform, str) else None,
        process=library.process,
        column_names=settings.table.columns,
        activations=_find_activations(settings, signature, refusals),
        detector=detector,
        scaling=scalings.describe(),
        ignored=tuple(library.ignored),
        settings=sourced,
        batching=settings.batching,
        max_batch_size=settings.max_batch_size,
        tf32=settings.tf32,
        optimize=settings.optimize,
        trial_shapes=_list_trial_shapes(image) if image else {},
    )


def _list_coded(settings: Settings, library: LibrarySettings) -> dict[str, Column]:
    names = enumerate(settings.table.columns or ())
    uses = dict(library.categories)
    return {name: Column(name, STRING, uses[place]) for place, name in names if place in uses}


def _decode_or_refuse(
    settings: Settings, signature: Signature, grid: YoloSpec | None, sources: Mapping[str, str]
) -> DetectorSpec | str:
    """A graph whose head was edited keeps its library's metadata, and its raw outputs are sound."""
    if (source := sources.get("detector.kind")) is None:
        return make_detector_spec(settings, signature, grid, "model.toml, [detector]")
    try:
        found = make_detector_spec(settings, signature, grid, source)
    except ModelError as error:
        return str(error)
    if isinstance(found, str) or "labels" not in sources:
        return found
    if problem := _find_label_misfit(settings, signature, found):
        return f"{sources['labels']} {problem}, which {source} says it is"
    return found


def _prepare_or_refuse(
    settings: Settings, signature: Signature, scalings: Scalings, sources: Mapping[str, str]
) -> ImageSpec | str:
    """A graph may be exported at another size than its library's files give, and still run."""
    try:
        return make_image_spec(settings.image, signature, scalings)
    except Misfit as error:
        if (source := sources.get(f"image.{error.key}")) is None:
            raise
        return (
            f"pictures are refused, since the {error.key} from {source} {error.problem}. Export "
            f"the model again, or add to model.toml:\n[image]\n{error.key} = <the right value>"
        )


def _list_trial_shapes(image: ImageSpec) -> dict[str, tuple[int, ...]]:
    mask = {image.mask: (1, image.height, image.width)} if image.mask else {}
    return {image.input: image.shape} | mask


def scalings_in_force(settings: Settings, normalizer: Scalings, signature: Signature) -> Scalings:
    fitted = Scalings() if settings.normalize is False else normalizer
    # DL4J fits statistics to one-hot labels too. Undone on a softmax, they spoil its classes.
    classifiers = {spec.name for spec in signature.outputs if spec.made_by == "softmax"}
    classifiers |= {name for name, x in settings.outputs.items() if x.activation == "softmax"}
    reverted = {
        name: scaling
        for name, scaling in fitted.outputs.items()
        if name not in classifiers and settings.normalize != "inputs"
    }
    return Scalings(
        _join_scalings("input", settings.inputs, fitted.inputs, signature.required_inputs),
        _join_scalings("output", settings.outputs, reverted, signature.outputs),
    )


def _join_scalings(
    side: str,
    sections: Mapping[str, ScalingSettings],
    fitted: Mapping[str, Scaling],
    specs: Sequence[TensorSpec],
) -> dict[str, Scaling]:
    names, scalings = [spec.name for spec in specs], dict(fitted)
    for name, section in sections.items():
        if name not in names:
            raise ModelError(f"model.toml: {unknown(side, name, names)}")
        try:
            scaling = section.make_scaling()
        except ModelError as error:
            raise ModelError(f"model.toml, {side} {quoted(name)}: {error}") from None
        if scaling and name in fitted:
            raise ModelError(
                f"{side} {quoted(name)} is scaled by both the normalizer and model.toml; "
                "remove one, or set normalize = false"
            )
        if scaling:
            scalings[name] = scaling
    for spec in specs:
        if spec.name in scalings and (reason := scalings[spec.name].find_misfit(spec)):
            if spec.name in fitted:
                raise WrongNormalizer(reason)
            raise ModelError(f"model.toml: {reason}")
    return scalings


def _find_activations(
    settings: Settings, signature: Signature, refusals: Mapping[str, str]
) -> dict[str, Activation]:
    """For each output where the graph or model.toml says: what makes probabilities of it."""
    found: dict[str, Activation] = {}
    for spec in signature.outputs:
        section = settings.outputs.get(spec.name, OutputSettings())
        # After a step, the graph's last operator says nothing about the values.
        stated, made_by = section.activation, None if section.steps else spec.made_by
        if made_by and stated not in (None, "none", made_by):
            raise ModelError(
                f"model.toml, output {quoted(spec.name)}: its activation is {quoted(stated)}, but "
                f"the graph ends in a {made_by} already"
            )
        # A graph may end in a softmax of values that are known to be wrong.
        if (activation := "none" if made_by else stated) and (stated or "top" not in refusals):
            found[spec.name] = activation
    return found


def _find_label_misfit(
    settings: Settings, signature: Signature, detector: DetectorSpec | None
) -> str | None:
    # A step may change the number of classes, and a refused detector's are not known.
    has_steps = any(section.steps for section in settings.outputs.values())
    if (
        (labels := settings.labels) is None
        or has_steps
        or (settings.detector.kind and not detector)
    ):
        return None
    sizes = _list_class_counts(signature, detector)
    if not sizes or len(labels) in sizes:
        return None
    classes = " or ".join(map(str, sorted(sizes)))
    kind = f" as a detector of kind {quoted(detector.kind)}" if detector else ""
    return f"has {len(labels)} labels, but the output has {classes} classes{kind}"


def find_class_counts(settings: Settings, signature: Signature, grid: YoloSpec | None) -> set[int]:
    """Find how many labels the outputs may have. A free size tells nothing."""
    boxes = _decode_or_refuse(settings, signature, grid, {})
    return _list_class_counts(signature, None if isinstance(boxes, str) else boxes)


def _list_class_counts(signature: Signature, detector: DetectorSpec | None) -> set[int]:
    if detector:
        return {count} if (count := count_classes(detector, signature)) else set()
    rows = [spec.shape[1:] or spec.shape for spec in signature.outputs if spec.shape]
    sizes = {size for row in rows for size in (row[0], row[-1]) if size != FREE}
    # One sigmoid unit decides between two classes.
    return sizes | {2} if (1,) in rows else sizes
