"""Makes settings of what an owner kept with a network: labels, a DataVec process or a schema."""

from collections.abc import Sequence
from dataclasses import replace

from ndserve.core.card import Signature, YoloSpec
from ndserve.core.settings import Settings
from ndserve.formats.dl4j.labels import Candidate, choose_labels, find_label_lists
from ndserve.formats.dl4j.processes import add_process
from ndserve.formats.dl4j.saved_objects import Saved, open_files
from ndserve.formats.dl4j.schemas import (
    are_numbers,
    check_label,
    choose_columns,
    find_schemas,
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
    entries: Sequence[Saved] = (),
    grid: YoloSpec | None = None,
) -> tuple[LibrarySettings | None, list[str]]:
    """Give `library` with what `entries` and the files beside say, and notes on the rest."""
    objects = [*entries, *open_files(files, settings.dl4j_encoding)]
    found, name = library or LibrarySettings(), settings.table.transform
    # An export keeps its own process, unless its owner names another.
    is_settled = found.process is not None and name in (None, found.process.name)
    if not (isinstance(name, bool) or is_settled):
        found = add_process(found, objects, name, signature, is_shared=files.shares_folder)

    classes = find_class_counts(settings, signature, grid)
    columns: list[Candidate] = []
    states: list[Candidate] = []
    # Beside a process, a schema may be that of any of its stages. Steps may take any columns.
    has_process = found.process or any(saved.kind == "process" for saved in objects)
    if not (has_process or any(section.steps for section in settings.inputs.values())):
        schemas = find_schemas(objects)
        check_label(schemas, settings.table.label)
        columns, states = read_schemas(schemas, settings.table.label, classes, signature)
    is_open = settings.table.columns is None and "columns" not in found.table
    if is_open and (names := choose_columns(columns)):
        found = replace(found, table=found.table | {"columns": names})

    if settings.labels is None and found.labels is None:
        has_scores = bool(grid) or any(spec.made_by for spec in signature.outputs)
        named, unnamed = find_label_lists(objects, classes, signature, has_scores=has_scores)
        # States such as "0" and "1" say less than any list does.
        words = [x for x in states if not are_numbers(x.labels)]
        found = replace(found, labels=choose_labels([*named, *words], unnamed, states))
    notes = [saved.describe() for saved in objects if not saved.is_used]
    return found if found != LibrarySettings() else None, notes
