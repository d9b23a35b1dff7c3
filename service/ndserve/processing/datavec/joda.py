"""Joda-Time's patterns and zones, for the years 1 to 9999 and names in English."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cached_property
from zoneinfo import ZoneInfo

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.writables import refuse_cell

EPOCH, MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
OFFSET = re.compile(r"([+-])([01][0-9]|2[0-3])(?::?([0-5][0-9]))?")

_TOKEN = re.compile(r"([A-Za-z])\1*|(?:[^A-Za-z']|''|'(?:[^']|'')*+'?)++")
_NAMES = {
    "M": "January February March April May June July August September October November December",
    "E": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "a": "AM PM",
}
# Letters that set the same part of a time share a key.
_KEYS = dict(zip("yYMdEaHkhKmsSZ", "yyMdEaHHHHmsSZ", strict=True))
_HOURS = {"H": range(24), "k": range(1, 25), "K": range(12), "h": range(1, 13)}


def find_zone(name: str) -> tzinfo:
    if name in ("UTC", "GMT"):
        return UTC
    if OFFSET.fullmatch(name):
        return _read_offset(name)
    try:
        # Java reads some abbreviations, such as EST, as other zones than the database does.
        if "/" in name or name in ("CET", "EET", "WET"):
            return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        pass
    raise ModelError(
        f"the time zone {quoted(name)} is not known on this machine. It has to be a name such as "
        "Europe/Paris, and the system or the Python package tzdata has to have it"
    )


def _read_offset(text: str) -> tzinfo:
    if not (match := OFFSET.fullmatch(text)):
        return UTC
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def to_datetime(millis: int, zone: tzinfo) -> datetime:
    try:
        return (EPOCH + millis * MILLISECOND).astimezone(zone)
    except OverflowError:
        raise refuse_cell(millis, "a time in milliseconds within the years 1 to 9999") from None


def _is_numeric(token: str) -> bool:
    return token[0] in "yYdHkhKmsS" or token in ("M", "MM")


def _unquote(token: str) -> str:
    return re.sub("'(')?", r"\1", token)


class TimeFormat:
    def __init__(self, pattern: str, zone: tzinfo, locale: str = "en") -> None:
        self.pattern, self.zone = pattern, zone
        self._tokens = [match[0] for match in _TOKEN.finditer(pattern)]
        self._fields = [token for token in self._tokens if token.isascii() and token.isalpha()]
        for token in self._fields:
            is_name = token[0] in _NAMES and not _is_numeric(token)
            if token[0] not in _KEYS or token.startswith("ZZZ") or len(token) > 9:
                raise self._refuse(f"has {quoted(token)}")
            if is_name and not re.match("en(_|$)", locale):
                raise self._refuse(f"has names in the locale {quoted(locale)}")
        self.has_offset = any(token[0] == "Z" for token in self._fields)

    def _refuse(self, problem: str) -> ModelError:
        return ModelError(
            f"the time format {quoted(self.pattern)} {problem}, which is not supported"
        )

    def check_readable(self) -> None:
        keys = [_KEYS[token[0]] for token in self._fields]
        if len(set(keys)) < len(keys):
            raise self._refuse("has a part twice")
        if "E" in keys and not {"y", "M", "d"} <= set(keys):
            raise self._refuse("has a day of the week without a full date")
        if "d" in keys and "M" not in keys:
            raise self._refuse("has a day without a month")

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        following = [*map(_is_numeric, self._tokens[1:]), False]
        return re.compile("".join(map(_translate, self._tokens, following)), re.ASCII)

    def parse(self, text: str) -> int:
        """Give the milliseconds since 1970."""
        try:
            if match := self._regex.fullmatch(text):
                return (self._assemble(match.groups()) - EPOCH) // MILLISECOND
        except (ValueError, OverflowError):
            pass
        raise refuse_cell(text, f"a time of the form {quoted(self.pattern)} in {self.zone}")

    def _assemble(self, texts: tuple[str, ...]) -> datetime:
        parts: dict[str, int] = {}
        zone = self.zone
        for token, text in zip(self._fields, texts, strict=True):
            if token[0] == "Z":
                zone = _read_offset(text)
            else:
                parts[token[0]] = _read_part(token, text)
        get = parts.get
        hour = 12 * get("a", 1) - 12
        for letter in _HOURS.keys() & parts.keys():
            if parts[letter] not in _HOURS[letter]:
                raise ValueError
            hour = parts[letter] % 24 if letter in "Hk" else hour + parts[letter] % 12
        year = get("y", get("Y", 2000 if "M" in parts else 1970))
        if not 1 <= year <= 9999:
            raise refuse_cell(year, "within the years 1 to 9999")
        clock = hour, get("m", 0), get("s", 0), get("S", 0) * 1000
        time = datetime(year, get("M", 1), get("d", 1), *clock, tzinfo=zone)
        if "E" in parts:
            # Joda moves the date to that day of its week.
            time += timedelta(days=parts["E"] - time.isoweekday())
        # Clocks skip some times when they go forward, and Joda refuses those.
        if zone is not UTC and time.astimezone(UTC).astimezone(zone) != time:
            raise ValueError
        return time

    def format(self, millis: int) -> str:
        return self.format_local(to_datetime(millis, self.zone))

    def format_local(self, time: datetime) -> str:
        return "".join(_format_token(token, time) for token in self._tokens)


def _translate(token: str, before_number: bool) -> str:
    """Joda takes as many digits as a part may have, and never gives one back."""
    letter = token[0]
    if letter not in _KEYS:
        return f"(?i:{re.escape(_unquote(token))})"
    if letter == "Z":
        return r"([Zz]|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?+(?![\d:]))"
    if not _is_numeric(token):
        names = [*_NAMES[letter].split(), *(name[:3] for name in _NAMES[letter].split())]
        return f"((?>{'|'.join(x for name in names for x in (name, name.lower(), name.upper()))}))"
    if letter in "yY" and len(token) == 2:
        return r"(\d\d)" if before_number else r"(\d++)"
    most = len(token) if letter == "S" or (letter in "yY" and before_number) else 2
    return rf"(\d{{1,{9 if letter in 'yY' and not before_number else most}}}+)"


def _read_part(token: str, text: str) -> int:
    if not text.isdigit():
        return [x[:3].lower() for x in _NAMES[token[0]].split()].index(text[:3].lower()) + 1
    if token[0] == "S":
        return int(text[:3].ljust(3, "0"))
    if token in ("yy", "YY") and len(text) == 2:
        first = date.today().year - 80
        return first + (int(text) - first) % 100
    return int(text)


def _format_token(token: str, time: datetime) -> str:
    letter, hour = token[0], time.hour
    if letter not in _KEYS:
        return _unquote(token)
    if letter == "Z":
        offset = time.strftime("%z")
        return offset[:3] + ":" * (len(token) - 1) + offset[3:5]
    if letter == "S":
        return f"{time.microsecond // 1000:03}".ljust(len(token), "0")[: len(token)]
    number = {
        "y": time.year % 100 if len(token) == 2 else time.year,
        "M": time.month,
        "d": time.day,
        "E": time.isoweekday(),
        "a": hour // 12 + 1,
        "H": {"H": hour, "k": hour or 24, "K": hour % 12}.get(letter, hour % 12 or 12),
        "m": time.minute,
        "s": time.second,
    }[_KEYS[letter]]
    if _is_numeric(token):
        return str(number).zfill(len(token))
    return _NAMES[letter].split()[number - 1][: 3 if len(token) < 4 else None]
