"""Steps that read times, shift them and take them apart."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.arithmetic import NUMBER_TYPES, find_operator
from ndserve.processing.datavec.joda import OFFSET, TimeFormat, find_zone, to_datetime
from ndserve.processing.datavec.plan import Field, Plan
from ndserve.processing.datavec.saved import SavedObject
from ndserve.processing.datavec.schema import ColumnType
from ndserve.processing.datavec.steps.numbers import map_numbers
from ndserve.processing.datavec.writables import (
    SPACES,
    CellError,
    check_length,
    refuse_cell,
    to_long,
    to_text,
)

# A step with no format tries these in turn, after it has removed any fraction of a second.
_USUAL_FORMATS = [
    "YYYY-MM-dd'T'HH:mm:ss", "YYYY-MM-dd", "YYYY-MM-dd'T'HH:mm:ss'Z'", "YYYY-MM-dd'T'HH:mm:ssZ",
    "YYYY-MM-dd HH:mm:ss", "MM/dd/YYYY HH:mm:ss", "MM/dd/YYYY'T'HH:mm:ssZ", "MM/dd/YYYY'T'HH:mm:ss",
    "YYYY:MM:dd HH:mm:ss", "YYYYMMdd", "MM/dd/YYYY HH:mm",
]  # fmt: skip
_FRACTION = re.compile(r"\.[0-9]+")
_EXAMPLE = 1_700_000_000_000
_NANOSECONDS = {
    "NANOSECONDS": 1,
    "MICROSECONDS": 10**3,
    "MILLISECONDS": 10**6,
    "SECONDS": 10**9,
    "MINUTES": 60 * 10**9,
    "HOURS": 3600 * 10**9,
    "DAYS": 86_400 * 10**9,
}
_PARTS: dict[str, Callable[[datetime], int]] = {
    "era": lambda t: 1,
    "centuryOfEra": lambda t: t.year // 100,
    "year": lambda t: t.year,
    "yearOfEra": lambda t: t.year,
    "yearOfCentury": lambda t: t.year % 100,
    "weekyear": lambda t: t.isocalendar().year,
    # Joda takes this one from the calendar's year, whatever its name says.
    "weekyearOfCentury": lambda t: t.year % 100,
    "weekOfWeekyear": lambda t: t.isocalendar().week,
    "monthOfYear": lambda t: t.month,
    "dayOfYear": lambda t: t.timetuple().tm_yday,
    "dayOfMonth": lambda t: t.day,
    "dayOfWeek": lambda t: t.isoweekday(),
    "halfdayOfDay": lambda t: t.hour // 12,
    "hourOfDay": lambda t: t.hour,
    "hourOfHalfday": lambda t: t.hour % 12,
    "clockhourOfDay": lambda t: t.hour or 24,
    "clockhourOfHalfday": lambda t: t.hour % 12 or 12,
    "minuteOfDay": lambda t: t.hour * 60 + t.minute,
    "minuteOfHour": lambda t: t.minute,
    "secondOfDay": lambda t: _PARTS["minuteOfDay"](t) * 60 + t.second,
    "secondOfMinute": lambda t: t.second,
    "millisOfDay": lambda t: _PARTS["secondOfDay"](t) * 1000 + t.microsecond // 1000,
    "millisOfSecond": lambda t: t.microsecond // 1000,
}


def parse_times(plan: Plan, step: SavedObject) -> None:
    field, zone = plan.find(step.get("columnName", str)), step.get("timeZone", str)
    # DataVec reads this key as a java.util.TimeZone, to which a bare offset means UTC.
    zone = "UTC" if OFFSET.fullmatch(zone) else zone
    locale = step.get("locale", str) if step.has("locale") else "en"
    patterns = [step.get("timeFormat", str)] if step.has("timeFormat") else _USUAL_FORMATS
    formats = [TimeFormat(pattern, find_zone(zone), locale) for pattern in patterns]
    formats[0].check_readable()
    parse = formats[0].parse if len(formats) == 1 else partial(_parse_any, formats)
    value = plan.compute(
        lambda text: parse(check_length(text).strip(SPACES).replace("'T'", "T", 1)),
        plan.convert(field.value, to_text),
    )
    keys = ("minValidTime", "maxValidTime")
    low, high = (step.get_number(key, "Long") if step.has(key) else None for key in keys)
    plan.suggest(field.value, [formats[0].format(_EXAMPLE)])
    if field.value.sources:
        plan.time_formats[field.value.sources[0]].append(formats[0])
    kind = ColumnType("Time", low, high, zone=zone)
    plan.change(field, value._replace(converted_by=to_long), kind)


def _parse_any(formats: list[TimeFormat], text: str) -> int:
    whole_seconds = _FRACTION.sub("", text)
    for time_format in formats:
        try:
            return time_format.parse(whole_seconds)
        except CellError:
            continue
    raise refuse_cell(text, f"a time such as {quoted(formats[0].format(_EXAMPLE))}")


def shift_times(plan: Plan, step: SavedObject) -> None:
    zone, long = plan.find(step.get("columnName", str), "Time").type.zone, NUMBER_TYPES["Long"]
    nanoseconds = step.get_number("timeQuantity", "Long") * _NANOSECONDS[step.get("timeUnit", str)]
    millis = find_operator("Divide", long)(nanoseconds, 10**6)
    operate = find_operator(step.get("mathOp", str), long)
    map_numbers(plan, step, lambda x: operate(x, millis), "Time", ColumnType("Time", zone=zone))


def derive_columns(plan: Plan, step: SavedObject) -> None:
    source = plan.find(step.get("columnName", str), "Time")
    millis = plan.convert(source.value, to_long)
    local = plan.compute(partial(to_datetime, zone=find_zone(source.type.zone)), millis)
    before = plan.find(step.get("insertAfter", str))
    fields: list[Field] = [before]
    for tree in step.get("derivedColumns", list[dict[str, Any]]):
        column = SavedObject("DerivedColumn", tree)
        match kind := column.get("columnType", str):
            case "Integer":
                part = column.get("fieldType", dict[str, str])["fieldType"]
                value = plan.compute(_PARTS[part], local)
            case "String":
                zone = find_zone(column.get("dateTimeZone", str))
                value = plan.compute(TimeFormat(column.get("format", str), zone).format, millis)
            case _:
                raise ModelError(f"a derived column cannot be of the type {quoted(kind)}")
        fields.append(plan.make_field(column.get("columnName", str), ColumnType(kind), value))
    plan.expand(before, fields)


STEPS = {
    "StringToTimeTransform": parse_times,
    "TimeMathOpTransform": shift_times,
    "DeriveColumnsFromTimeTransform": derive_columns,
}
