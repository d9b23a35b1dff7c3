"""Reads a Java object stream as plain data. No class is loaded, and none of its code runs.

The grammar is that of the Java Object Serialization Specification, chapter 6.
"""

import struct
from dataclasses import dataclass
from typing import Any

from ndserve.core.errors import ModelError, quoted
from ndserve.formats.dl4j.java_containers import ClassData, JavaObject, make_plain

MOST_ITEMS = 1_000_000
_DEEPEST = 64
_BYTES_PER_ITEM = 64

_START = b"\xac\xed\0\5"
_NULL, _REFERENCE, _DESCRIPTION, _OBJECT, _STRING, _ARRAY, _CLASS, _BLOCK, _END = range(0x70, 0x79)
_LONG_BLOCK, _LONG_STRING, _PROXY, _ENUM = 0x7A, 0x7C, 0x7D, 0x7E
_FIRST_HANDLE = 0x7E0000
_WRITES_MORE, _EXTERNAL, _IN_BLOCKS = 1, 4, 8
# These are Java's letters for its primitive types, and those of `struct`.
_PRIMITIVES = dict(zip("BCDFIJSZ", "bHdfiqh?", strict=True))


@dataclass(frozen=True, eq=False)
class _Description:
    name: str
    flags: int
    # Each has the letter of its type, and its name.
    fields: list[tuple[str, str]]
    parent: "_Description | None"


def read_java(data: bytes, most_items: int = MOST_ITEMS) -> object:
    """Give the stream's first object, which has no cycle. A ModelError's text follows "it"."""
    if not data.startswith(_START):
        raise ModelError("is not a Java object stream")
    return _Reader(data, most_items).read_value(0)


class _Reader:
    def __init__(self, data: bytes, most_items: int) -> None:
        self._data, self._position = data, len(_START)
        self._most_items, self._items = most_items, 0
        # A back-reference counts for all of its target's items, so it cannot multiply them.
        self._handles: list[tuple[object, int]] = []

    def read_value(self, depth: int) -> object:
        value = self._read_item(depth)
        return JavaObject("java.io.ObjectStreamClass") if isinstance(value, _Description) else value

    def _read_item(self, depth: int) -> object:
        if depth > _DEEPEST:
            raise ModelError(f"nests over {_DEEPEST} objects, which is the limit")
        self._count(1)
        start, tag = self._items, self._read_number("B")
        if tag == _NULL:
            return None
        if tag == _REFERENCE:
            return self._follow_reference()
        if tag in (_DESCRIPTION, _PROXY):
            return self._read_description(depth + 1, is_proxy=tag == _PROXY)
        if tag in (_STRING, _LONG_STRING):
            text = self._read_text("H" if tag == _STRING else "Q")
            self._handles.append((text, self._items - start))
            return text
        if tag not in (_OBJECT, _ARRAY, _ENUM, _CLASS):
            raise self._refuse(f"the tag {tag:#04x} starts no object")
        if not isinstance(kind := self._read_item(depth + 1), _Description):
            raise self._refuse("an object has no class")
        # What refers back to an object from inside it gets this empty one.
        start, value = self._items, JavaObject("java.lang.Class" if tag == _CLASS else kind.name)
        handle = self._add_handle(value)
        if tag == _CLASS:
            return value
        read = {_OBJECT: self._read_object, _ARRAY: self._read_array, _ENUM: self._read_enum}[tag]
        found = read(kind, depth + 1)
        self._handles[handle] = found, self._items - start
        return found

    def _follow_reference(self) -> object:
        if not 0 <= (handle := self._read_number("i") - _FIRST_HANDLE) < len(self._handles):
            raise self._refuse("a back-reference leads nowhere")
        value, items = self._handles[handle]
        self._count(items)
        return value

    def _read_description(self, depth: int, *, is_proxy: bool) -> _Description:
        handle, name, flags, fields = self._add_handle(None), "a proxy", 0, []
        if is_proxy:
            for _ in range(self._read_number("I")):
                self._read_text("H")
        else:
            name = self._read_text("H")
            # This is the serialVersionUID.
            self._read_bytes(8)
            flags = self._read_number("B")
            fields = [self._read_field(depth) for _ in range(self._read_number("H"))]
        self._read_written(depth)
        if not isinstance(parent := self._read_item(depth), _Description | None):
            raise self._refuse(f"the parent of {quoted(name)} is no class")
        found = _Description(name, flags, fields, parent)
        self._handles[handle] = found, 0
        return found

    def _read_field(self, depth: int) -> tuple[str, str]:
        letter, name = chr(self._read_number("B")), self._read_text("H")
        if letter in "L[":
            self._read_item(depth)
        elif letter not in _PRIMITIVES:
            raise self._refuse(f"the field {quoted(name)} has no type")
        return letter, name

    def _read_object(self, kind: _Description, depth: int) -> object:
        if kind.flags & _EXTERNAL:
            if not kind.flags & _IN_BLOCKS:
                raise ModelError(f"holds a {quoted(kind.name)}, which only that class can read")
            self._read_written(depth)
            return JavaObject(kind.name)
        lineage, classes = [kind], []
        while parent := lineage[-1].parent:
            lineage.append(parent)
        for owner in reversed(lineage):
            self._count(1 + len(owner.fields))
            fields = {name: self._read_typed(letter, depth) for letter, name in owner.fields}
            written = self._read_written(depth) if owner.flags & _WRITES_MORE else []
            classes.append(ClassData(owner.name, fields, written))
        return make_plain(classes)

    def _read_array(self, kind: _Description, depth: int) -> object:
        letter, count = kind.name[1:2], self._read_number("I")
        if letter in ("L", "["):
            return [self.read_value(depth) for _ in range(count)]
        if letter not in _PRIMITIVES:
            raise self._refuse(f"{quoted(kind.name)} is no type of array")
        code = _PRIMITIVES[letter]
        data = self._read_bytes(count * struct.calcsize(f">{code}"))
        if letter == "B":
            return data
        self._count(count)
        values = struct.unpack(f">{count}{code}", data)
        return list(map(_make_character, values) if letter == "C" else values)

    def _read_enum(self, kind: _Description, depth: int) -> object:
        if not isinstance(name := self._read_item(depth), str):
            raise self._refuse(f"a constant of {quoted(kind.name)} has no name")
        return name

    def _read_typed(self, letter: str, depth: int) -> object:
        if letter not in _PRIMITIVES:
            return self.read_value(depth)
        value = self._read_number(_PRIMITIVES[letter])
        return _make_character(value) if letter == "C" else value

    def _read_written(self, depth: int) -> list[object]:
        """Give the objects that a class's own code wrote, without the raw bytes between them."""
        found = []
        while (tag := self._read_number("B")) != _END:
            if tag in (_BLOCK, _LONG_BLOCK):
                self._count(1)
                self._read_bytes(self._read_number("B" if tag == _BLOCK else "I"))
            else:
                self._position -= 1
                found.append(self.read_value(depth))
        return found

    def _read_text(self, length: str) -> str:
        """In modified UTF-8, NUL takes two bytes, and each half of a surrogate pair takes three."""
        data = self._read_bytes(self._read_number(length))
        self._count(1 + len(data) // _BYTES_PER_ITEM)
        if data.isascii():
            return data.decode()
        try:
            return join_surrogates(data.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass"))
        except UnicodeDecodeError:
            raise self._refuse("a string is not in Java's UTF-8") from None

    def _read_number(self, code: str) -> Any:
        return struct.unpack(f">{code}", self._read_bytes(struct.calcsize(f">{code}")))[0]

    def _read_bytes(self, size: int) -> bytes:
        if size > len(self._data) - self._position:
            raise self._refuse("it ends early")
        self._position += size
        return self._data[self._position - size : self._position]

    def _add_handle(self, value: object) -> int:
        self._handles.append((value, 0))
        return len(self._handles) - 1

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > self._most_items:
            raise ModelError(f"holds over {self._most_items} items, which is the limit")

    def _refuse(self, problem: str) -> ModelError:
        return ModelError(f"cannot be read as plain data (at byte {self._position}, {problem})")


def join_surrogates(text: str) -> str:
    """A Java string may hold half of a pair, which no answer could be encoded with."""
    return text.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "replace")


def _make_character(code: int) -> str:
    return join_surrogates(chr(code))
