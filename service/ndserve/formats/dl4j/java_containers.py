"""Turns the serial forms of Java's lists, maps and boxed values into Python's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class JavaObject:
    """An object of any other class. A set is one too, since its order means nothing."""

    name: str
    fields: Mapping[str, object] = field(default_factory=dict)


class ClassData(NamedTuple):
    """The part of an object that one of its classes wrote."""

    name: str
    fields: dict[str, object]
    # The class's own `writeObject` added these objects.
    written: list[object]


def _qualify(package: str, names: str) -> list[str]:
    return [f"java.{package}.{name}" for name in names.split()]


_LISTS = _qualify("util", "ArrayList LinkedList ArrayDeque concurrent.CopyOnWriteArrayList")
_MAPS = _qualify("util", "HashMap TreeMap Hashtable")
_BOXES = _qualify("lang", "Boolean Byte Character Double Float Integer Long Short")
# Each of these stands for the value of one field.
_WRAPPERS = {
    **dict.fromkeys(_BOXES, "value"),
    **dict.fromkeys(_qualify("util", "Collections$UnmodifiableList"), "list"),
    **dict.fromkeys(_qualify("util", "Collections$SynchronizedList"), "list"),
    **dict.fromkeys(_qualify("util", "Collections$UnmodifiableMap"), "m"),
    **dict.fromkeys(_qualify("util", "Collections$SynchronizedMap"), "m"),
    **dict.fromkeys(_qualify("util", "Arrays$ArrayList"), "a"),
}
# List.of, Stream.toList and Map.of are all saved as a CollSer, whose tag says which.
_LIST_TAGS, _MAP_TAG = (1, 4), 3


def make_plain(classes: Sequence[ClassData]) -> object:
    """`classes` come topmost first. A subclass, such as LinkedHashMap, counts as its ancestor."""
    for data in classes:
        if (found := _unwrap(*data)) is not None:
            return found
    return JavaObject(
        classes[-1].name, {key: x for own in classes for key, x in own.fields.items()}
    )


def _unwrap(name: str, fields: dict[str, object], written: list[object]) -> object:
    tag = fields.get("tag") if name == "java.util.CollSer" else None
    if name in _WRAPPERS:
        return fields.get(_WRAPPERS[name])
    if name in _LISTS or tag in _LIST_TAGS:
        return written
    if name in _MAPS or tag == _MAP_TAG:
        return _make_map(written)
    if name == "java.util.concurrent.ConcurrentHashMap":
        # Two nulls end its pairs.
        return _make_map(written[:-2])
    if name == "java.util.Collections$SingletonList":
        return [fields.get("element")]
    if name == "java.util.Vector":
        room, count = fields.get("elementData"), fields.get("elementCount")
        return room[:count] if isinstance(room, list) and isinstance(count, int) else None
    return None


def _make_map(written: list[object]) -> dict[object, object] | None:
    keys, values = written[::2], written[1::2]
    if len(keys) != len(values) or not all(isinstance(key, str | int) for key in keys):
        return None
    return dict(zip(keys, values, strict=True))
