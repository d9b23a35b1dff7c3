"""Reads the input's columns and the label's states from a DataVec schema that has no process."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ndserve.core.card import FREE, Signature, Sourced
from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.formats.dl4j.java_containers import JavaObject
from ndserve.formats.dl4j.java_streams import join_surrogates
from ndserve.formats.dl4j.labels import Candidate
from ndserve.formats.dl4j.saved_objects import Part, SavedEntry

_SCHEMAS = ("Schema", "SequenceSchema")
_NUMBERS = ("Double", "Float", "Integer", "Long", "Boolean", "Time")


class _Column(NamedTuple):
    name: str
    type: str
    states: tuple[str, ...]

    @property
    def is_numeric(self) -> bool:
        return self.type in _NUMBERS or (bool(self.states) and are_numbers(self.states))


class Schema(NamedTuple):
    part: Part
    columns: list[_Column]


def find_schemas(objects: Sequence[SavedEntry]) -> list[Schema]:
    parts = (part for saved in objects if saved.kind == "schema" for part in saved.parts)
    found = (Schema(part, _read_columns(part.value)) for part in parts)
    return [schema for schema in found if schema.columns]


def list_states(objects: Sequence[SavedEntry]) -> set[tuple[str, ...]]:
    """Give the states of each column of each schema, be it alone, a process's or an analysis's."""
    values = [part.value for saved in objects for part in saved.parts]
    return {column.states for value in values for column in _read_columns(value) if column.states}


def check_label(schemas: Sequence[Schema], label: str | None) -> None:
    names = dict.fromkeys(column.name for schema in schemas for column in schema.columns)
    if names and label is not None and label not in names:
        raise ModelError(f"model.toml, [table] label: {unknown('column', label, names)}")


def read_schemas(
    schemas: Sequence[Schema], label: str | None, classes: Collection[int], signature: Signature
) -> tuple[list[Candidate], list[Candidate]]:
    """Give the lists of columns that fit the input, and the states that fit the classes."""
    width, names, states = _find_width(signature), [], []
    for part, columns in schemas:
        fitting = [column for column in columns if column.states and len(column.states) in classes]
        stated = [column for column in columns if column.name == label]
        chosen = fitting if label is None else stated
        target = chosen[0] if len(chosen) == 1 else None
        features = [column for column in columns if column is not target]
        if problem := _find_misfit(features, width, lacks_label=target is None):
            part.owner.problem = problem
        else:
            names.append(Candidate(part, tuple(column.name for column in features), part.name))
        if target in fitting and (stated or not problem) and _is_in_order(target.states):
            source = f"{part.name}, the states of {quoted(target.name)}"
            states.append(Candidate(part, target.states, source))
    return names, states


def choose_columns(names: Sequence[Candidate]) -> Sourced | None:
    agree = len({found.labels for found in names}) == 1
    for found in names:
        if agree:
            found.part.owner.is_used = True
        else:
            found.part.owner.problem = (
                "names other columns than another schema does. Keep only the final one, or add "
                "to model.toml: [table] columns = <their names, in order>"
            )
    return Sourced(list(names[0].labels), names[0].source) if agree else None


def _find_width(signature: Signature) -> int | None:
    """In a sequence, each step has the columns."""
    spec, *others = signature.required_inputs
    sizes = spec.step_shape
    return sizes[0] if len(sizes) == 1 and sizes[0] != FREE and not others else None


def _find_misfit(features: list[_Column], width: int | None, *, lacks_label: bool) -> str | None:
    if width is None:
        return "names columns, and the model does not have one input with a fixed number of them"
    if lacks_label and len(features) == width + 1:
        return (
            "does not say which column is the label. To match columns by name, add to "
            "model.toml: [table] label = <its name, in quotes>"
        )
    if len(features) != width:
        return f"has {len(features)} columns for an input that takes {width}"
    if text := next((column for column in features if not column.is_numeric), None):
        return f"describes rows that a process has yet to change: {quoted(text.name)} is no number"
    return None


def are_numbers(states: Sequence[str]) -> bool:
    return all(map(str.isdecimal, states))


def _is_in_order(states: tuple[str, ...]) -> bool:
    """DL4J parses a label such as "1" as its class, while categoricalToInteger takes its place."""
    indices = tuple(map(str, range(len(states))))
    return states == indices or set(states) != set(indices)


def _read_columns(value: object) -> list[_Column]:
    """Give none unless it is a schema, and each of its columns has a name of its own."""
    kind, fields = _split_class(value)
    entries, columns = fields.get("columns", fields.get("columnMetaData")), {}
    if kind not in _SCHEMAS or not isinstance(entries, list):
        return []
    for kind, fields in map(_split_class, entries):
        name, states = fields.get("name"), fields.get("stateNames", [])
        if not (isinstance(states, list) and all(isinstance(x, str) for x in (name, *states))):
            return []
        name, *states = map(join_surrogates, (str(name), *states))
        columns[name] = _Column(name, kind.removesuffix("MetaData"), tuple(states))
    return list(columns.values()) if len(columns) == len(entries) else []


def _split_class(value: object) -> tuple[str, Mapping[str, object]]:
    """JSON names a class in `@class`, or up to 1.0.0-alpha as the one key around the object."""
    if isinstance(value, JavaObject):
        return value.name.rpartition(".")[2], value.fields
    if not isinstance(value, dict):
        return "", {}
    if isinstance(name := value.get("@class"), str):
        return name.rpartition(".")[2], value
    name, fields = next(iter(value.items()), ("", None))
    return (str(name), fields) if len(value) == 1 and isinstance(fields, dict) else ("", {})
