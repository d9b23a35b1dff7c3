"""Opens what an owner saved in a zip's `objects/` or beside the model, and notes what is unused."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from ndserve.core.errors import ModelError, quoted
from ndserve.core.signatures import JAVA_MAGIC
from ndserve.formats.dl4j.java_containers import JavaObject
from ndserve.formats.dl4j.java_streams import MOST_ITEMS, join_surrogates, read_java
from ndserve.formats.model_files import DATAVEC_KINDS, Kind, ModelFiles, shows_process
from ndserve.formats.registry import identify

OBJECTS = "objects/"
# A zip's entries share this limit and MOST_ITEMS, and so do the files beside it.
_MOST_BYTES = 32 << 20


class Part(NamedTuple):
    """A saved value, or one member of a saved map or object."""

    owner: "SavedEntry"
    key: str | None
    value: Any
    # The value was parsed from this JSON.
    text: str | None = None

    @property
    def name(self) -> str:
        return join_surrogates(self.owner.name + ("" if self.key is None else f".{self.key}"))


@dataclass(eq=False)
class SavedEntry:
    """An entry of a zip or a file beside it. Its readers mark it as used, or say why it is not."""

    name: str
    kind: Kind
    is_entry: bool
    parts: list[Part] = field(default_factory=list)
    is_used: bool = False
    # It is damaged, and only its name says that it was a process.
    is_only_named: bool = False
    # This is a sentence that follows "it".
    problem: str = ""

    def describe(self) -> str:
        what = "the zip entry" if self.is_entry else f"the DataVec {self.kind}"
        what = f"part of {what}" if self.is_used else what
        return f"{what} {quoted(self.name)}" + (self.problem and f", since it {self.problem}")


def open_entries(
    archive: zipfile.ZipFile, kinds: Mapping[str, Kind], encoding: str | None
) -> list[SavedEntry]:
    entries = [SavedEntry(name, kind, is_entry=True) for name, kind in kinds.items()]
    wanted = {
        entry: partial(archive.open, entry.name)
        for entry in entries
        if entry.kind in DATAVEC_KINDS or entry.name.startswith(OBJECTS)
    }
    _read_all(wanted, encoding)
    return entries


def open_files(files: ModelFiles, encoding: str | None) -> list[SavedEntry]:
    """Of two files with one name, the version's own counts."""
    paths = {path.name: path for path in reversed((*files.processes, *files.schemas))}
    wanted = {
        SavedEntry(name, kind, is_entry=False): partial(_open_file, path)
        for name, path in sorted(paths.items())
        for kind in DATAVEC_KINDS
        if identify(path) == kind
    }
    _read_all(wanted, encoding)
    return list(wanted)


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _read_all(wanted: Mapping[SavedEntry, Callable[[], IO[bytes]]], encoding: str | None) -> None:
    for saved, open_stream in wanted.items():
        most_bytes, most_items = _MOST_BYTES // len(wanted), MOST_ITEMS // len(wanted)
        try:
            with open_stream() as file:
                data = file.read(most_bytes + 1)
            saved.is_only_named = saved.kind == "process" and not shows_process(data)
            if len(data) > most_bytes:
                raise ModelError(f"has over {most_bytes} bytes, which is the limit")
            if data.startswith(JAVA_MAGIC):
                saved.parts = list(_list_parts(saved, read_java(data, most_items), most_items))
            elif saved.kind in DATAVEC_KINDS:
                saved.parts = list(_list_parts(saved, _decode(data, encoding), most_items))
        except ModelError as error:
            saved.problem = str(error)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            saved.problem = "is damaged"
        except OSError as error:
            saved.problem, saved.is_only_named = f"cannot be read ({error.strerror})", True


def _decode(data: bytes, encoding: str | None) -> str:
    if not data.strip():
        raise ModelError("is empty")
    if (found := json.detect_encoding(data)).startswith(("utf-16", "utf-32")):
        raise ModelError(f"is in {found[:6].upper()}, and not UTF-8")
    for name in "utf-8-sig", encoding or "utf-8":
        with suppress(UnicodeError):
            return data.decode(name)
    raise ModelError("is not in UTF-8 or the model's dl4j_encoding")


def _list_parts(saved: SavedEntry, value: object, most_items: int) -> Iterator[Part]:
    yield (whole := _parse(Part(saved, None, value), most_items))
    members = value.fields if isinstance(value, JavaObject) else whole.value
    if isinstance(members, dict):
        # The strings in JSON are not parsed again, so that its limit holds for them all.
        for key, member in members.items():
            part = Part(saved, str(key), member)
            yield part if whole.text else _parse(part, most_items // len(members))


def _parse(part: Part, most_items: int) -> Part:
    text = part.value
    if not (isinstance(text, str) and text.lstrip().startswith(("{", "["))):
        return part
    try:
        if sum(map(text.count, ",[{")) > most_items:
            raise ValueError(f"it has over {most_items} values")
        return part._replace(value=json.loads(text), text=text)
    except (ValueError, RecursionError) as error:
        if part.key is None:
            part.owner.problem = f"cannot be read as JSON ({error})"
        return part
