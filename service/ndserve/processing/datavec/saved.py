"""The JSON that DataVec writes, in both of its dialects."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.arithmetic import NUMBER_TYPES
from ndserve.processing.datavec.writables import Cell

T = TypeVar("T")

_PACKAGE = "org.datavec.api."
_OLDER_NAMES = {
    "Boloean": "Boolean",
    "ConvertToStringTransform": "ConvertToString",
    "InvalidNumCols": "InvalidNumColumns",
}
_WRITABLES = {"IntWritable": "Integer"} | {f"{x}Writable": x for x in ("Long", "Float", "Double")}


@dataclass(frozen=True)
class SavedObject:
    """One Java object."""

    # A class of DataVec has its short name, and any other its full one.
    kind: str
    fields: dict[str, Any]

    def has(self, key: str) -> bool:
        return self.fields.get(key) is not None

    def get(self, key: str, expected: type[T]) -> T:
        if not self.has(key):
            raise ModelError(f"{quoted(key)} is missing")
        try:
            return msgspec.convert(self.fields[key], expected)
        except msgspec.ValidationError as error:
            raise ModelError(f"{quoted(key)} is wrong: {error}") from None

    def get_number(self, key: str, kind: str = "Double") -> Any:
        return read_number(self.fields.get(key), kind, key)

    def get_object(self, key: str) -> "SavedObject":
        return read_object(self.get(key, dict[str, Any]))

    def get_objects(self, key: str) -> list["SavedObject"]:
        return [read_object(item) for item in self.get(key, list[dict[str, Any]])]

    def get_cell(self, key: str) -> Cell:
        writable = self.get_object(key)
        match writable.kind:
            case "Text":
                data = base64.b64decode(writable.get("bytes", str))
                return data[: writable.get("length", int)].decode(errors="replace")
            case "BooleanWritable":
                return writable.get("value", bool)
            case "NullWritable":
                return None
            case kind if kind in _WRITABLES:
                number: float = writable.get_number("value", _WRITABLES[kind])
                return number
        raise ModelError(f"a value of the class {quoted(writable.kind)} is not supported")


def read_number(value: Any, kind: str, key: str) -> Any:
    number_type = NUMBER_TYPES[kind]
    # Jackson writes the numbers that JSON lacks as strings.
    is_real = type(value) is float or value in ("NaN", "Infinity", "-Infinity")
    if type(value) is int or (is_real and not number_type.is_whole):
        return number_type.convert(value if is_real else str(value))
    raise ModelError(f"{quoted(key)} is {quoted(value)}, which is not of the type {kind}")


def read_object(tree: dict[str, Any]) -> SavedObject:
    if isinstance(name := tree.get("@class"), str):
        return SavedObject(name.rpartition(".")[2] if name.startswith(_PACKAGE) else name, tree)
    # Up to 1.0.0-alpha, an object was wrapped in its short name.
    match list(tree.items()):
        case [(name, dict(fields))]:
            return SavedObject(_OLDER_NAMES.get(name, name), fields)
    raise ModelError(f"an object names no class: {quoted(tree)}")


def parse_process(text: str) -> SavedObject:
    text = text.removeprefix("\ufeff")
    try:
        tree = json.loads(text)
    except (ValueError, RecursionError) as error:
        if re.search(r"^(---|actionList:|initialSchema:)", text, re.MULTILINE):
            raise ModelError(
                "it is YAML, which is not read. Save it as JSON, in Java:\n"
                "String json = TransformProcess.fromYaml(yaml).toJson();"
            ) from None
        raise ModelError(f"it is not JSON: {error}") from None
    if not isinstance(tree, dict) or "initialSchema" not in tree:
        raise ModelError("it has no 'initialSchema', so TransformProcess.toJson() did not write it")
    return SavedObject("TransformProcess", tree)
