"""Steps that edit texts."""

from collections.abc import Callable

from ndserve.processing.datavec.plan import Plan
from ndserve.processing.datavec.regexes import Regex
from ndserve.processing.datavec.saved import SavedObject
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.writables import check_length, to_text

_WHITE_SPACE = str.maketrans("", "", " \t\n\v\f\r")
# Each join could double a text, so a few of them could fill the memory.
_MAX_JOINED = 100_000


def _map_texts(plan: Plan, step: SavedObject, function: Callable[[str], str]) -> None:
    field = plan.find(step.get("columnName", str))
    value = plan.compute(function, plan.convert(field.value, to_text))
    plan.change(field, value._replace(converted_by=to_text), ColumnType("String"))


def map_whole_cells(plan: Plan, step: SavedObject) -> None:
    table = step.get("map", dict[str, str])
    plan.suggest(plan.find(step.get("columnName", str)).value, table)
    _map_texts(plan, step, lambda text: table.get(text, text))


def map_all_except(plan: Plan, step: SavedObject) -> None:
    kept, other = step.get("exceptions", frozenset[str]), step.get("newValue", str)
    _map_texts(plan, step, lambda text: text if text in kept else other)


def replace_matches(plan: Plan, step: SavedObject) -> None:
    _map_texts(plan, step, str)
    for pattern, replacement in step.get("map", dict[str, str]).items():
        _map_texts(plan, step, Regex(pattern, whole=False).make_replacer(replacement))


def replace_empty(plan: Plan, step: SavedObject) -> None:
    value = step.get("value", str)
    _map_texts(plan, step, lambda text: text or value)


def append(plan: Plan, step: SavedObject) -> None:
    suffix = step.get("toAppend", str)
    _map_texts(plan, step, lambda text: text + suffix)


def change_case(plan: Plan, step: SavedObject) -> None:
    _map_texts(plan, step, {"LOWER": str.lower, "UPPER": str.upper}[step.get("caseType", str)])


def remove_white_space(plan: Plan, step: SavedObject) -> None:
    _map_texts(plan, step, lambda text: text.translate(_WHITE_SPACE))


def convert(plan: Plan, step: SavedObject) -> None:
    _map_texts(plan, step, str)


def concatenate(plan: Plan, step: SavedObject) -> None:
    names, delimiter = step.get("columnsToConcatenate", list[str]), step.get("delimiter", str)
    inputs = [plan.convert(plan.find(name).value, to_text) for name in names]
    value = plan.compute(lambda *texts: check_length(delimiter.join(texts), _MAX_JOINED), *inputs)
    plan.append(step.get("newColumnName", str), ColumnType("String"), value)


STEPS = {
    "StringMapTransform": map_whole_cells,
    "MapAllStringsExceptListTransform": map_all_except,
    "ReplaceStringTransform": replace_matches,
    "ReplaceEmptyStringTransform": replace_empty,
    "AppendStringColumnTransform": append,
    "ChangeCaseStringTransform": change_case,
    "RemoveWhiteSpaceTransform": remove_white_space,
    "ConvertToString": convert,
    "ConcatenateStringColumns": concatenate,
}
