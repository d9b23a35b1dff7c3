"""Texts in files: one to a line, JSON Lines, or a JSON list."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.signatures import ARRAY_START, ZIP_ENTRY_MAGIC, read_head
from ndserve.core.text import TextRow

_T = TypeVar("_T")

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", *JSON_SUFFIXES)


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
                for line in islice(chain([first], file), self.skipped, None):
                    self.bytes_read = raw.tell()
                    yield line
        except UnicodeError as error:
            name = self.encoding or "UTF-8"
            raise InputError(f"{path} is not {name} text ({error}); {self.advice}") from None


@dataclass
class TextFile:
    """Its suffix tells its format. The keys choose among the values of JSON objects."""

    lines: Lines
    chosen: Sequence[str] = ()
    kept: Sequence[str] = ()
    left_out: Sequence[str] = ()
    # This is the cure for objects that have several keys.
    advice: str = "give each row as a text, or as a list of two"

    @property
    def unit(self) -> str:
        return "item" if self.lines.path.suffix.lower() == ".json" else "line"

    def __iter__(self) -> Iterator[Entry]:
        suffix = self.lines.path.suffix.lower()
        if suffix == ".json":
            entries = self._read_list()
        else:
            read = self._read_json_line if suffix in JSON_SUFFIXES else _read_plain_line
            lines = drop_last_blanks(self.lines, lambda line: not line.strip())
            entries = (read(*line) for line in enumerate(lines, self.lines.skipped + 1))
        width = 0
        for entry in entries:
            width = width or len(entry.texts)
            if entry.texts and len(entry.texts) != width:
                raise self._refuse(entry.number, "expected only texts, or only pairs of texts")
            yield entry

    def _refuse(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.lines.path}, {self.unit} {number}: {problem}")

    def _read_list(self) -> Iterator[Entry]:
        try:
            values = json.loads("".join(self.lines))
        except (ValueError, RecursionError) as error:
            problem = f"is not JSON ({error}); if it has a value on each line, name it .jsonl"
            raise InputError(f"{self.lines.path} {problem}") from None
        if isinstance(values, dict) and list(values) == ["inputs"]:
            values = values["inputs"]
        if not isinstance(values, list):
            raise InputError(f"{self.lines.path} is no list of texts, pairs or objects")
        return (self._read_value(*item) for item in enumerate(values, 1))

    def _read_json_line(self, number: int, line: str) -> Entry:
        if not line.strip():
            return Entry(number, (), {})
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = f"{quoted(line.strip(), 40)} is not JSON ({getattr(error, 'msg', error)})"
            raise self._refuse(number, f"{problem}; expected one value on each line") from None
        return self._read_value(number, value)

    def _read_value(self, number: int, value: Any) -> Entry:
        kept = {}
        if isinstance(value, dict):
            keys = self.chosen or self._find_only_key(number, value)
            if lacking := [key for key in (*keys, *self.kept) if key not in value]:
                raise self._refuse(number, unknown("key", lacking[0], value))
            kept = {key: _to_text(value[key]) for key in self.kept}
            value = value[keys[0]] if len(keys) == 1 else [value[key] for key in keys]
        elif keys := [*self.chosen, *self.kept]:
            raise self._refuse(number, f"it is no object, so it has no key {quoted(keys[0])}")
        texts = tuple(value) if isinstance(value, list) else (value,)
        if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
            shown = quoted(json.dumps(value, ensure_ascii=False), 40)
            raise self._refuse(number, f"got {shown}; expected a text, or a pair of texts")
        try:
            "".join([*texts, *kept.values()]).encode()
        except UnicodeEncodeError:
            problem = "it has a lone surrogate, which is half of a character"
            raise self._refuse(number, problem) from None
        return Entry(number, texts, kept)

    def _find_only_key(self, number: int, value: dict[str, Any]) -> list[str]:
        keys = [key for key in value if key not in (*self.kept, *self.left_out)]
        if len(keys) != 1:
            raise self._refuse(number, f"it has the keys {listed(value, 8)}; {self.advice}")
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


def _read_plain_line(number: int, line: str) -> Entry:
    return Entry(number, (line.removesuffix("\n"),), {})


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
