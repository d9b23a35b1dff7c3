"""Decides which normalizer is a model's own, and refuses to go on where that is in doubt."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ndserve.core.card import FREE, Signature
from ndserve.core.errors import ModelError, NdserveError, format_toml_key, listed, quoted, unknown
from ndserve.core.scaling import Scalings, WrongNormalizer
from ndserve.core.settings import Settings, parse_settings, read_toml
from ndserve.core.signatures import JAVA_MAGIC, ND4J_START, read_head
from ndserve.formats.array_files import read_arrays
from ndserve.formats.dl4j.normalizers import read_normalizer
from ndserve.formats.make_card import scalings_in_force
from ndserve.formats.model_files import SETTINGS, Kind, ModelFiles, select_statistics
from ndserve.formats.registry import Format, identify

_LARGEST_TEXT = 16 << 20
_SAVING = 'NormalizerSerializer.getDefault().write(normalizer, new File("normalizer.bin"));'


@dataclass(frozen=True)
class StoredScaling:
    """What a model's own file holds of its scaling."""

    normalizers: Mapping[str, bytes] = field(default_factory=dict)
    # Each further entry of a zip has its kind here.
    others: Mapping[str, Kind] = field(default_factory=dict)
    exported: Scalings = field(default_factory=Scalings)
    # Arrays beside an ONNX file from elsewhere are for its callers, who prepare its inputs.
    is_foreign: bool = False


@dataclass(frozen=True)
class NormalizerChoice:
    normalizer: Scalings
    # The settings are the given ones, with any that the model's other files have added.
    settings: Settings
    # The files are the model's own and those that the normalizer was read from.
    files: tuple[Path, ...] = ()
    # The notes are on all that is ignored in the model's files, and not only on normalizers.
    ignored: tuple[str, ...] = ()


def choose_normalizer(
    files: ModelFiles, inside: StoredScaling, settings: Settings, signature: Signature
) -> NormalizerChoice:
    assert files.model is not None
    within = {f"{name} in {files.model.name}": data for name, data in inside.normalizers.items()}
    has_own = bool(within or inside.exported or files.normalizers)
    settings = _apply_stray_settings(files, settings, signature, has_own)
    doubtful = [path for path in files.doubtful if identify(path) == "normalizer"]
    known = list(dict.fromkeys([*files.normalizers, *doubtful, *files.spare_normalizers]))
    unreadable = _find_unreadable(files, inside, signature)
    if settings.normalize is False:
        names = ["the normalizer in the export"] if inside.exported else []
        names += [*within, *(path.name for path in (*files.normalizers, *doubtful)), *unreadable]
        notes = [f"{name}, since normalize = false" for name in names]
        ignored = (*files.ignored, *notes)
        return NormalizerChoice(inside.exported, settings, (files.model,), ignored)

    exported, chosen = inside.exported, list(files.normalizers)
    if (name := settings.normalizer) is not None:
        exported, chosen = Scalings(), [path for path in known if path.name == name][:1]
        # An entry goes by its own name too, unless a file has that.
        entry = name if name in within else f"{name} in {files.model.name}"
        if not (chosen or entry in within):
            names = list(dict.fromkeys([*(path.name for path in known), *within]))
            raise ModelError(f"model.toml: {unknown('normalizer', name, names)}")
        within = {} if chosen else {entry: within[entry]}
    elif not has_own and not (settings.scales_inputs and settings.normalize is None):
        chosen = [path for path in doubtful if _may_fit(path, signature)]
        if chosen and settings.normalize is None:
            raise ModelError(
                f"{listed(path.name for path in chosen)} may be the normalizer of "
                f"{files.model.name}, or of another model in its folder. Give each model a folder "
                "of its own, or say which with --set normalizer=NAME, or --set normalize=false if "
                "it has none"
            )
        if not (chosen or settings.scales_inputs):
            _refuse_unreadable(unreadable, inside, signature)

    found = {"the normalizer in the export": exported} if exported else {}
    for name, data in {**within, **{path.name: path.read_bytes() for path in chosen}}.items():
        found[name] = _read(name, data, settings, signature)
    first = next(iter(found.values()), Scalings())
    if any(other != first for other in found.values()):
        raise ModelError(
            f"these normalizers differ: {listed(found)}. Keep only one, or name it in model.toml:\n"
            "normalizer = <its name, in quotes>"
        )
    unused = [*(path.name for path in known if path not in chosen), *unreadable]
    notes = [f"{listed(unused)}, which this model is not scaled by"] if unused else []
    ignored = (*files.ignored, *notes)
    return NormalizerChoice(first, settings, (files.model, *chosen), ignored)


def _parse(name: str, data: bytes, settings: Settings, signature: Signature) -> Scalings:
    sides = signature.required_inputs, signature.outputs
    normalizer = read_normalizer(data, name, *([spec.name for spec in side] for side in sides))
    scalings_in_force(Settings(normalize=settings.normalize), normalizer, signature)
    return normalizer


def _read(name: str, data: bytes, settings: Settings, signature: Signature) -> Scalings:
    try:
        return _parse(name, data, settings, signature)
    except WrongNormalizer as error:
        raise ModelError(
            f"{name} does not fit this network: {error}. Use the normalizer that it was trained "
            "with, or set normalize = false"
        ) from None
    except ModelError as error:
        raise ModelError(
            f"{error}. Repair it, or set normalize = false and scale the inputs yourself. "
            f"Java saves a normalizer with:\n{_SAVING}"
        ) from None


def _may_fit(path: Path, signature: Signature) -> bool:
    """Of one that is damaged, nobody can tell."""
    try:
        _parse(path.name, path.read_bytes(), Settings(normalize="inputs"), signature)
    except ModelError as error:
        return not isinstance(error, WrongNormalizer)
    return True


def _find_unreadable(
    files: ModelFiles, inside: StoredScaling, signature: Signature
) -> dict[str, Format | Kind]:
    """The Java objects and the arrays of statistics, by name."""
    assert files.model is not None
    kinds = {path.name: identify(path) for path in files.doubtful if _may_scale(path, signature)}
    kinds |= {f"{name} in {files.model.name}": kind for name, kind in inside.others.items()}
    arrays = [name for name, kind in kinds.items() if kind == "statistic"]
    # A .npz may be named for its statistics only inside.
    named = [*select_statistics(arrays), *(name for name in arrays if name.endswith(".npz"))]
    return {
        name: kind for name, kind in kinds.items() if kind == "java_normalizer" or name in named
    }


def _may_scale(path: Path, signature: Signature) -> bool:
    """False for an array, such as `x_test_std.npy`, whose size is not that of any statistics."""
    specs = (*signature.required_inputs, *signature.outputs)
    rows = [form[1:] for spec in specs for form in spec.forms]
    if identify(path) != "statistic" or any(FREE in row for row in rows):
        return True
    sizes = {1, *(size for row in rows for size in (*row, math.prod(row)))}
    try:
        counts = [array.size for array in read_arrays(path, mapped=True).values()]
    except NdserveError:
        text = read_head(path, _LARGEST_TEXT)
        if text.startswith((JAVA_MAGIC, b"{")) or ND4J_START.match(text):
            return True
        counts = [len(re.findall(rb"[.\d][-+.\deE]*", text))]
    # One file may hold two statistics.
    return any(count in sizes or count / 2 in sizes for count in counts)


def _refuse_unreadable(
    unreadable: Mapping[str, Format | Kind], inside: StoredScaling, signature: Signature
) -> None:
    if objects := [name for name, kind in unreadable.items() if kind == "java_normalizer"]:
        found = f"{listed(objects)} holds a normalizer as a Java object, which ndserve never opens"
    elif unreadable and not inside.is_foreign:
        found = f"{listed(unreadable)} may be a normalizer's statistics, saved as bare arrays"
    else:
        return
    raise ModelError(
        f"{found}, and without its scaling the answers would be wrong. In Java, save the "
        f"normalizer beside the model:\n{_SAVING}\n"
        "Or give its statistics in model.toml, as mean and std or as min and max:\n"
        f"[inputs.{format_toml_key(signature.inputs[0].name)}]\nmean = <numbers>\nstd = <numbers>\n"
        "Or, if callers scale their own inputs, set normalize = false"
    )


def _apply_stray_settings(
    files: ModelFiles, settings: Settings, signature: Signature, has_own: bool
) -> Settings:
    """A model.toml that is shared or misnamed does not count, but its scaling must not be lost."""
    if settings.scales_inputs or settings.normalizer or settings.normalize is not None:
        return settings
    names = {spec.name for spec in (*signature.inputs, *signature.outputs)}
    for path in (path for path in files.doubtful if ".toml" in path.name.lower()):
        stray = Settings()
        with suppress(ModelError):
            stray = parse_settings(read_toml(path))
        sections = (*stray.inputs.items(), *stray.outputs.items())
        scales = any(name in names and section.given for name, section in sections)
        is_shared = path.name.lower() == SETTINGS
        if is_shared and not (scales or has_own):
            return replace(settings, normalize=stray.normalize, normalizer=stray.normalizer)
        if scales or (has_own and stray.normalize in (False, "inputs")):
            cure = "Give each model a folder of its own" if is_shared else f"Rename it {SETTINGS}"
            raise ModelError(
                f"{quoted(path.name)} sets scaling that may be meant for this model, and is not "
                f"read. {cure}, or pass its settings with --set"
            )
    return settings
