"""Texts in files: one to a line, JSON Lines, or a JSON list."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.signatures import ARRAY_START, ZIP_ENTRY_MAGIC, read_head
from ndserve.core.text import TextRow

_T = TypeVar("_T")

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", *JSON_SUFFIXES)
# This stands for a blank line of JSON Lines, which has no value.
BLANK = object()


class Entry(NamedTuple):
    """One row of a file."""

    # This is its line, or its place in a JSON list, from 1.
    number: int
    # A blank line that stands for no row has none.
    texts: TextRow
    kept: dict[str, str]


def is_text_file(path: Path, suffixes: Sequence[str] = TEXT_SUFFIXES) -> bool:
    """DL4J users call an array's file anything, so the name alone does not settle it."""
    if path.suffix.lower() not in suffixes or not path.is_file():
        return False
    head = read_head(path)
    return not (ARRAY_START.match(head) or head.startswith(ZIP_ENTRY_MAGIC))


@dataclass
class Lines:
    """A file's lines, which end at LF, CRLF or CR and nowhere else. Each pass reads it anew."""

    path: Path
    encoding: str | None = None
    skipped: int = 0
    # This is the cure for a file that is not in the encoding.
    advice: str = "save it as UTF-8"
    bytes_read: int = 0

    def __iter__(self) -> Iterator[str]:
        path = self.path
        try:
            with (
                path.open("rb") as raw,
                io.TextIOWrapper(raw, self.encoding or "utf-8-sig") as file,
            ):
                first = file.readline().removeprefix("\ufeff")
                if "\0" in first:
                    raise InputError(f"{path} holds zero bytes, as UTF-16 does; {self.advice}")
                lines = islice(chain([first], file), self.skipped, None)
                for line in lines:
                    self.bytes_read = raw.tell()
                    yield line
                    # Asking for the position costs more than reading a line.
                    yield from islice(lines, 255)
                self.bytes_read = raw.tell()
        except UnicodeError as error:
            name = self.encoding or "UTF-8"
            raise InputError(f"{path} is not {name} text ({error}); {self.advice}") from None


@dataclass
class ValueFile:
    """The items of a JSON list, the values of JSON Lines, or plain lines, by the file's suffix."""

    lines: Lines

    @property
    def unit(self) -> str:
        return "item" if self.lines.path.suffix.lower() == ".json" else "line"

    def locate(self, number: int) -> str:
        return f"{self.lines.path}, {self.unit} {number}"

    def refuse(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.locate(number)}: {problem}")

    def read_values(self) -> Iterator[tuple[int, Any]]:
        suffix = self.lines.path.suffix.lower()
        if suffix == ".json":
            return enumerate(self.list_items(self._read_whole()), 1)
        lines = drop_last_blanks(self.lines, lambda line: not line.strip())
        numbered = enumerate(lines, self.lines.skipped + 1)
        if suffix in JSON_SUFFIXES:
            return ((number, self._read_json_line(number, line)) for number, line in numbered)
        return ((number, line.removesuffix("\n")) for number, line in numbered)

    def list_items(self, value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise InputError(f"{self.lines.path} is no list of texts, pairs or objects")
        return value

    def _read_whole(self) -> Any:
        try:
            value = _parse_json("".join(self.lines))
        except (ValueError, RecursionError) as error:
            problem = f"is not JSON ({error}); if it has a value on each line, name it .jsonl"
            raise InputError(f"{self.lines.path} {problem}") from None
        return value["inputs"] if isinstance(value, dict) and list(value) == ["inputs"] else value

    def _read_json_line(self, number: int, line: str) -> Any:
        try:
            return _parse_json(line) if line.strip() else BLANK
        except (ValueError, RecursionError) as error:
            problem = f"{quoted(line.strip(), 40)} is not JSON ({getattr(error, 'msg', error)})"
            raise self.refuse(number, f"{problem}; expected one value on each line") from None


@dataclass
class TextFile(ValueFile):
    """The keys choose among the values of JSON objects."""

    chosen: Sequence[str] = ()
    kept: Sequence[str] = ()
    left_out: Sequence[str] = ()
    # This is the cure for objects that have several keys.
    advice: str = "give each row as a text, or as a list of two"

    def __iter__(self) -> Iterator[Entry]:
        width = 0
        for number, value in self.read_values():
            entry = Entry(number, (), {}) if value is BLANK else self._read_value(number, value)
            width = width or len(entry.texts)
            if entry.texts and len(entry.texts) != width:
                raise self.refuse(entry.number, "expected only texts, or only pairs of texts")
            yield entry

    def _read_value(self, number: int, value: Any) -> Entry:
        kept = {}
        if isinstance(value, dict):
            keys = self.chosen or self._find_only_key(number, value)
            if lacking := [key for key in (*keys, *self.kept) if key not in value]:
                raise self.refuse(number, unknown("key", lacking[0], value))
            kept = {key: format_kept(value[key]) for key in self.kept}
            value = value[keys[0]] if len(keys) == 1 else [value[key] for key in keys]
        elif keys := [*self.chosen, *self.kept]:
            raise self.refuse(number, f"it is no object, so it has no key {quoted(keys[0])}")
        texts = tuple(value) if isinstance(value, list) else (value,)
        if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
            shown = quoted(json.dumps(value, ensure_ascii=False), 40)
            raise self.refuse(number, f"got {shown}; expected a text, or a pair of texts")
        try:
            "".join([*texts, *kept.values()]).encode()
        except UnicodeEncodeError:
            problem = "it has a lone surrogate, which is half of a character"
            raise self.refuse(number, problem) from None
        return Entry(number, texts, kept)

    def _find_only_key(self, number: int, value: dict[str, Any]) -> list[str]:
        keys = [key for key in value if key not in (*self.kept, *self.left_out)]
        if len(keys) != 1:
            raise self.refuse(number, f"it has the keys {listed(value, 8)}; {self.advice}")
        return keys


def read_text_rows(path: Path, most: int | None = None) -> list[TextRow]:
    """Read a file's texts or pairs, for one request."""
    entries = TextFile(Lines(path))
    if rows := list(islice((entry.texts for entry in entries if entry.texts), most)):
        return rows
    raise InputError(f"{path} holds no texts")


def drop_last_blanks(lines: Iterable[_T], is_blank: Callable[[_T], bool]) -> Iterator[_T]:
    """Editors leave blank lines at a file's end, where no later row depends on them."""
    waiting: list[_T] = []
    for line in lines:
        waiting.append(line)
        if not is_blank(line):
            yield from waiting
            waiting.clear()


def format_kept(value: Any) -> str:
    """A kept value becomes text."""
    if type(value) is int:
        return str(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parse_json(text: str) -> Any:
    """msgspec is quicker, but refuses the NaN that Python writes."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return json.loads(text)
