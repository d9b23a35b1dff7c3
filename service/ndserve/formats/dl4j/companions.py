"""Makes settings of what an owner kept with a network: labels, a DataVec process or a schema."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ndserve.core.card import Signature, YoloSpec
from ndserve.core.settings import Settings, Table, parse_settings
from ndserve.formats.dl4j.labels import Candidate, choose_labels, find_label_lists, note_unknown
from ndserve.formats.dl4j.processes import add_process
from ndserve.formats.dl4j.saved_objects import SavedEntry, open_files
from ndserve.formats.dl4j.schemas import (
    are_numbers,
    check_label,
    choose_columns,
    find_schemas,
    list_states,
    read_schemas,
)
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.make_card import find_class_counts
from ndserve.formats.model_files import ModelFiles


def read_companions(
    files: ModelFiles,
    settings: Settings,
    signature: Signature,
    library: LibrarySettings | None = None,
    exported: Table | None = None,
    *,
    entries: Sequence[SavedEntry] = (),
    grid: YoloSpec | None = None,
) -> tuple[LibrarySettings | None, ModelFiles]:
    """Add to `library` what a zip's `entries` and the files beside say, and note the rest.

    `exported` are the settings that an export holds.
    """
    objects = [*entries, *open_files(files, settings.dl4j_encoding)]
    if not signature.layers:
        # Beside an ONNX file from elsewhere, such a name says nothing of DataVec.
        objects = [saved for saved in objects if not saved.is_only_named]
    if not objects:
        return library, files
    found, name = library or LibrarySettings(), settings.table.transform
    if not (isinstance(name, bool) or _is_settled(name, found, exported or {}, objects)):
        found = add_process(found, objects, name, signature, is_shared=files.shares_folder)
    classes = find_class_counts(settings, signature, grid)
    found, states = _add_columns(found, objects, settings, signature, classes)
    if settings.labels is None and found.labels is None:
        has_scores = bool(grid) or any(spec.made_by for spec in signature.outputs)
        known = list_states(objects)
        lists = find_label_lists(objects, classes, signature, known, has_scores=has_scores)
        # States such as "0" and "1" say less than any list does.
        words = [x for x in states if not are_numbers(x.labels)]
        labels = choose_labels([*lists.labels, *words], lists.outcomes, lists.confirmed, states)
        note_unknown(lists.unknown, labels)
        found = replace(found, labels=labels)
    notes = (saved.describe() for saved in objects if saved.problem or not saved.is_used)
    return found if found != LibrarySettings() else None, files.ignore(*notes)


def _is_settled(
    name: str | None, library: LibrarySettings, exported: Table, objects: Sequence[SavedEntry]
) -> bool:
    """An export keeps its own process, or the name of one that is lost, whatever lies beside it."""
    if library.process:
        return name in (None, library.process.name)
    is_exported = name is not None and name == parse_settings(exported).table.transform
    return is_exported and all(saved.name != name for saved in objects)


def _add_columns(
    library: LibrarySettings,
    objects: Sequence[SavedEntry],
    settings: Settings,
    signature: Signature,
    classes: Collection[int],
) -> tuple[LibrarySettings, list[Candidate]]:
    """Also give the states of each schema's label."""
    # Beside a process, a schema may be that of any of its stages. Steps may take any columns.
    has_process = library.process or any(saved.kind == "process" for saved in objects)
    if has_process or any(section.steps for section in settings.inputs.values()):
        return library, []
    schemas = find_schemas(objects)
    check_label(schemas, settings.table.label)
    columns, states = read_schemas(schemas, settings.table.label, classes, signature)
    is_open = settings.table.columns is None and "columns" not in library.table
    if is_open and (names := choose_columns(columns)):
        library = replace(library, table=library.table | {"columns": names})
    return library, states
