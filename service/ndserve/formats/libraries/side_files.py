"""The keys of a file that a library wrote, each checked as it is read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from ndserve.core.card import Signature, Sourced, TensorSpec
from ndserve.core.errors import ModelError, quoted
from ndserve.core.settings import read_text

# These bounds also keep out the NaN and the infinity that Python's json reads and writes.
Number = Annotated[float, Meta(ge=-1e9, le=1e9)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e9)]
Means = Number | tuple[Number, ...]
Deviations = Positive | tuple[Positive, ...]
# The libraries take a number for a label too.
_Label = str | int | float


class WrongValue(ModelError):
    """A key has a value of another type than its library writes."""


class Unsupported(Exception):
    """A file asks for a picture that we cannot make as its library does."""

    def make_refusal(self) -> str:
        return (
            f"pictures are refused, since {self}. Send arrays, or give the whole preparation in "
            "model.toml, with channels and range among the keys of [image]"
        )


@dataclass(frozen=True)
class SideFile:
    name: str
    values: Mapping[str, Any] = field(default_factory=dict)
    # Messages put this before a key, if the values are a table within the file.
    prefix: str = ""
    # A key that is missing or null has its value from here.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    defaults_source: str = ""

    @classmethod
    def read_json(cls, path: Path | None, name: str = "") -> Self:
        """A file that is absent has no keys, and neither has a list, which is no library's."""
        if path is None:
            return cls("")
        values = _read_json(path, name := name or path.name)
        return cls(name, values if isinstance(values, dict) else {})

    @classmethod
    def read_json_list(cls, path: Path | None) -> list[Self]:
        """Give each table of a file that is a list of them."""
        if path is None or not isinstance(values := _read_json(path, path.name), list):
            return []
        return [cls(path.name, table) for table in values if isinstance(table, dict)]

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def locate(self, key: str) -> str:
        """Say where a key's value comes from."""
        if key in self.defaults and not self.has(key):
            return self.defaults_source
        return f"`{self.prefix}{key}` in {self.name}"

    def get(self, key: str, kind: Any) -> Any:
        """Give a key's value as a `kind`, or None if it has neither a value nor a default."""
        value = self.values[key] if self.has(key) else self.defaults.get(key)
        try:
            return None if value is None else msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise WrongValue(f"{self.locate(key)} is {quoted(value)}: {error}") from None

    def find(self, key: str, kind: Any) -> Sourced | None:
        """Do as `get` does, and say where the value came from."""
        return None if (value := self.get(key, kind)) is None else Sourced(value, self.locate(key))

    def get_table(self, key: str) -> "SideFile":
        return SideFile(self.name, self.get(key, dict[str, Any]) or {}, f"{self.prefix}{key}.")

    def get_labels(self, key: str) -> Sourced | None:
        """Read a list, or a table by class number. Its keys may be text, and in any order."""
        names = self.get(key, list[_Label] | dict[Any, _Label])
        if isinstance(names, dict):
            by_number = {str(number): name for number, name in names.items()}
            if missing := [n for n in range(len(names)) if str(n) not in by_number]:
                raise ModelError(f"{self.locate(key)} has no label for class {missing[0]}")
            names = [by_number[str(n)] for n in range(len(names))]
        if not names:
            return None
        # JSON can hold half of a surrogate pair, which no answer could carry.
        labels = tuple(str(name).encode(errors="replace").decode() for name in names)
        return Sourced(labels, self.locate(key))


def check_json(name: str, text: str) -> str:
    """This makes no objects, so it suits a large file that another library will parse."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{name} is not valid JSON: {error}") from None
    return text


def _read_json(path: Path, name: str) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{name} is not valid JSON: {error}") from None


def find_logits(signature: Signature) -> TensorSpec | None:
    """Find a classifier's output, which has the usual name or is the only one of rank 2."""
    named = [spec for spec in signature.outputs if spec.name == "logits"]
    found = named or [spec for spec in signature.outputs if len(spec.shape) == 2]
    return found[0] if len(found) == 1 else None
