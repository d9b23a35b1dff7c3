"""Describes all that users may rely on. `python -m tests.surface` rewrites surface.txt."""

import argparse
import dataclasses
import inspect
import re
import tempfile
from pathlib import Path
from typing import get_args, get_origin

import msgspec
from fastapi.testclient import TestClient

import ndserve
from ndserve import layers
from ndserve.cli.flags import build_parsers
from ndserve.core.settings import Settings
from tests.support.zips import write_affine

PINNED = Path(__file__).with_suffix(".txt")

# These classes also serve ndserve's own layers, and only what docs/layers.md shows is public.
PLUG_IN_MEMBERS = {
    layers.Activation: "emit".split(),
    layers.Builder: "parameter require_rank require_shape size_of spans_time".split(),
    layers.Layer: "arity emit independent_rows __call__".split(),
    layers.Tensor: """apply combine concat expand mask pad rank reduce reshape resized reverse shape
        slice squeeze transpose unsqueeze where with_mask
        __add__ __matmul__ __mul__ __pow__ __sub__ __truediv__""".split(),
}
_INTERNAL = {"Explanation.summarize", "Input.batched_shape", "Limits.refuse"}
_MADE_BY_NDSERVE = (ndserve.Model, layers.Builder, layers.Tensor, dict, Exception)
_PROTOCOLS = {"__aenter__", "__aexit__", "__call__", "__enter__", "__exit__"}


def surface():
    sections = {
        "Python": (line for x in (ndserve, layers, layers.activations) for line in _module(x)),
        "Commands": _commands(),
        "Routes": _routes(),
        "model.toml": _keys(Settings, ""),
    }
    return "\n".join("\n".join([f"# {title}", "", *lines, ""]) for title, lines in sections.items())


def _module(module):
    for name in sorted(module.__all__):
        item, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isfunction(item):
            yield path + _signature(item)
        elif inspect.isclass(item):
            yield from _class(path, item)


def _class(path, cls):
    if issubclass(cls, Exception):
        yield f"{path}: {cls.__base__.__name__}, status {cls.status}"
        return
    yield path + ("" if issubclass(cls, _MADE_BY_NDSERVE) else _signature(cls))
    for name in _members(cls):
        member = getattr(cls, name, None)
        waits = "async " * inspect.iscoroutinefunction(member)
        yield f"    {waits}{name}{_signature(member) if inspect.isroutine(member) else ''}"


def _members(cls):
    if issubclass(cls, (layers.Activation, layers.Layer)) or cls in PLUG_IN_MEMBERS:
        return PLUG_IN_MEMBERS.get(cls, [])
    ours = [base for base in cls.__mro__ if base.__module__.startswith("ndserve.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(cls):
        names -= {field.name for field in dataclasses.fields(cls)}
    return sorted(
        name
        for name in names
        if (name[0] != "_" or name in _PROTOCOLS) and f"{cls.__name__}.{name}" not in _INTERNAL
    )


def _signature(function):
    """With no annotations, whose text differs between versions of Python and NumPy."""
    parameters = [
        x.replace(annotation=x.empty, default=_default(x.default))
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]
    return re.sub(r"'<(\w+\(\))>'", r"\1", str(inspect.Signature(parameters)))


def _default(value):
    return "<Limits()>" if value == ndserve.Limits() else value


def _commands():
    for command, parser in build_parsers()[1].items():
        yield f"ndserve {command}"
        for action in parser._actions:
            if action.default is argparse.SUPPRESS:
                continue
            words = [", ".join(action.option_strings) or action.metavar]
            if action.choices:
                words.append(f"{{{' '.join(action.choices)}}}")
            elif action.option_strings and action.nargs != 0:
                words.append("VALUE")
            words += ["..."] * (action.nargs in ("*", "+"))
            words += ["(required)"] * (action.required and action.nargs != "*")
            words += [f"= {action.default}"] * bool(action.default)
            yield f"    {' '.join(words)}"


def _routes():
    with tempfile.TemporaryDirectory() as folder:
        app = ndserve.create_app(write_affine(Path(folder, "model.zip")), device="cpu")
    # OpenAPI leaves out the pages.
    client = TestClient(app)
    yield from (f"GET {x}" for x in ("/", "/docs", "/openapi.json") if client.get(x).is_success)
    for path, operations in sorted(app.openapi()["paths"].items()):
        for method, operation in operations.items():
            yield f"{method.upper()} {path}"
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    schema = parameter["schema"]
                    default = schema.get("default")
                    kind = " | ".join(schema.get("enum") or [schema["type"]])
                    yield f"    ?{parameter['name']}: {kind}" + f" = {default}" * bool(default)


def _keys(section, prefix):
    for field in msgspec.structs.fields(section):
        choices = (field.type, *get_args(field.type))
        inner = [x for x in choices if inspect.isclass(x) and issubclass(x, msgspec.Struct)]
        if inner:
            named = "NAME." * (get_origin(field.type) is dict)
            yield from _keys(inner[0], f"{prefix}{field.name}.{named}")
        elif field.required:
            yield f"{prefix}{field.name} (required)"
        else:
            yield prefix + field.name + f" = {field.default!r}" * (field.default is not None)


if __name__ == "__main__":
    PINNED.write_text(surface())
