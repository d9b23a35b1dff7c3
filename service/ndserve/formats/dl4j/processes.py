"""Chooses the DataVec process of a model, or says why its rows cannot be taken. It runs none."""

import json
from collections.abc import Sequence
from dataclasses import replace

from ndserve.core.card import Signature, Sourced
from ndserve.core.errors import ModelError, format_toml_key, listed, quoted, unknown
from ndserve.core.table import SavedProcess
from ndserve.formats.dl4j.java_containers import JavaObject
from ndserve.formats.dl4j.saved_objects import OBJECTS, Part, SavedEntry
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.row_refusals import NAMING, SAVING, refuse_rows


def add_process(
    library: LibrarySettings,
    objects: Sequence[SavedEntry],
    name: str | None,
    signature: Signature,
    *,
    is_shared: bool,
) -> LibrarySettings:
    """`name` is the owner's choice. With `is_shared`, the files may be another model's."""
    parts = [part for saved in objects for part in _list_processes(saved)]
    if name is not None and parts:
        named = [x for x in parts if x.name == name]
        named = named or [x for x in parts if x.name == OBJECTS + name]
        if not named:
            names = (part.name for part in parts)
            raise ModelError(f"model.toml, [table] transform: {unknown('process', name, names)}")
        parts = named[:1]
    # As with normalizers, one that can be read settles those that cannot.
    chosen = [part for part in parts if _is_process(part)]
    if is_shared and name is None:
        chosen = [part for part in chosen if part.owner.is_entry] or chosen
    if chosen:
        return _choose(library, chosen, name, is_doubtful=is_shared and name is None)
    if parts:
        problem = f"the DataVec process {quoted(parts[0].name)} {_describe_unreadable(parts[0])}"
        return _refuse(library, parts[0].name, refuse_rows(problem, SAVING))
    if analysis := next((saved for saved in objects if saved.kind == "analysis"), None):
        problem = (
            f"{quoted(analysis.name)} shows that DataVec scaled this model's rows, and an analysis "
            "does not say how"
        )
        scaling = (
            "Or give each column's scaling in model.toml, as mean and std or as min and max:\n"
            f"[inputs.{format_toml_key(signature.inputs[0].name)}]\nmean = <numbers>\n"
            "std = <numbers>"
        )
        refusal = refuse_rows(problem, f"{SAVING}\n{scaling}")
        return replace(_refuse(library, analysis.name, refusal), awaits_scaling=True)
    return library


def _list_processes(saved: SavedEntry) -> list[Part]:
    """Give one part with no value for a process that cannot be read."""
    found = list(filter(_is_process, saved.parts))
    if found or saved.kind != "process":
        return found
    return saved.parts[:1] or [Part(saved, None, None)]


def _is_process(part: Part) -> bool:
    return bool(part.text) and isinstance(part.value, dict) and "actionList" in part.value


def _choose(
    library: LibrarySettings, parts: list[Part], name: str | None, *, is_doubtful: bool
) -> LibrarySettings:
    first, names = parts[0], listed(part.name for part in parts)
    if is_doubtful and not first.owner.is_entry:
        problem = f"{names} may be the DataVec process of this model, or of another in its folder"
        return _refuse(library, first.name, refuse_rows(problem, NAMING))
    # The order of keys counts, since it may be that of a column's states.
    if len({json.dumps(part.value) for part in parts}) > 1:
        problem = f"these DataVec processes differ: {names}"
        return _refuse(library, first.name, refuse_rows(problem, NAMING))
    for part in parts:
        part.owner.is_used = True
    assert first.text
    refusals = {key: text for key, text in library.refusals.items() if key != "rows"}
    process = SavedProcess(name or first.name, first.text)
    return replace(_name(library, process.name), process=process, refusals=refusals)


def _describe_unreadable(part: Part) -> str:
    if part.owner.problem:
        return part.owner.problem
    if isinstance(part.value, JavaObject):
        return "is a Java object, and not JSON"
    if isinstance(part.value, str):
        return "is not JSON" if part.owner.is_only_named else "is YAML, and not JSON"
    return "is not as toJson() writes it"


def _refuse(library: LibrarySettings, name: str, refusal: str) -> LibrarySettings:
    refusals = library.refusals | {"rows": refusal}
    return replace(_name(library, name), process=None, refusals=refusals)


def _name(library: LibrarySettings, name: str) -> LibrarySettings:
    table = library.table | {"transform": Sourced(name, name)}
    return replace(library, table=table, awaits_scaling=False)
