"""Fills layers_page.txt from the docstrings, for `python -m tests.oracle table` to write."""

import importlib
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path
from string import Template
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

from ndserve import layers
from ndserve.layers import activations
from tests.oracle import supported
from tests.support.paths import ROOT
from tests.surface import PLUG_IN_MEMBERS

PAGE = ROOT / "docs/layers.md"

# Each family is a module of `ndserve.layers`.
_FAMILIES = {
    "Dense layers": "_dense",
    "Convolutions": "_convolution",
    "Pooling": "_pooling",
    "Padding, cropping and upsampling": "_spatial",
    "Normalization": "_normalization",
    "Recurrent layers": "_recurrent",
    "Attention layers": "_attention",
    "Embedding layers": "_embedding",
    "Time steps": "_time",
    "Wrappers": "_wrappers",
    "Vertices": "_vertices",
    "Preprocessors and reshapes": "_reshaping",
    "Dropout, losses and masking": "_pointwise",
    "Autoencoder layers": "_autoencoders",
    "Capsule layers": "_capsules",
    "Detection": "_yolo",
}
_COLUMNS = ("Type", "Default", "Meaning")


def make_page():
    modules = {x: importlib.import_module(f"ndserve.layers.{_FAMILIES[x]}") for x in _FAMILIES}
    index = [
        (_link(title), ", ".join(map(_link_class, _list_classes(module))))
        for title, module in (modules | {"Activations": activations}).items()
    ]
    normalizers = [(f"`{name}`", *rest) for name, *rest in supported.list_normalizers()]
    return Template(Path(__file__).with_suffix(".txt").read_text()).substitute(
        index=_table(["Family", "Classes"], index),
        input=_describe_class(layers.Input),
        families=_join(*(_describe_family(title, module) for title, module in modules.items())),
        activations=_describe_activations(),
        plug_ins=_describe_plug_ins(),
        dl4j_layers=_tabulate_dl4j(layers.Layer),
        dl4j_activations=_tabulate_dl4j(layers.Activation),
        normalizers=_table(["DL4J", "What it does", "Evidence"], normalizers),
    )


def _describe_family(title, module):
    """Where classes explain a field alike, the commonest explanation moves up to the family."""
    classes = _list_classes(module)
    counts = Counter(row for cls in classes for row in _list_fields(cls))
    commonest = {row[0]: row for row, count in reversed(counts.most_common()) if count > 1}
    shared = [row for row in counts if row in commonest.values()]
    entries = (_describe_class(cls, title, shared) for cls in classes)
    table = _table(["Shared field", *_COLUMNS], shared)
    return _join(f"## {title}", inspect.getdoc(module), table, *entries)


def _describe_class(cls, family=None, shared=()):
    sections, fields = _read_sections(cls), _list_fields(cls)
    shapes = (title for title in ("Input shape", "Output shape") if title in sections)
    facts = [f"- **{title}:** {_unwrap(sections[title])}" for title in shapes]
    if weights := _split_entries(sections.get("Weights", "")):
        facts += ["- **Weights:**", *(f"  - {entry}" for entry in weights)]
    if names := [row[0] for row in fields if row in shared]:
        facts.append(f"- **Shared fields,** {_link(family, 'explained above')}: {', '.join(names)}")
    call = textwrap.fill(_format_call(cls), 100, subsequent_indent="    ")
    table = _table(["Field", *_COLUMNS], [row for row in fields if row not in shared])
    return _join(f"### {cls.__name__}", f"```\n{call}\n```", sections[""], "\n".join(facts), table)


def _describe_activations():
    classes = _list_classes(activations)
    functions = [(f"`{_format_call(cls)}`", _unwrap(_read_sections(cls)[""])) for cls in classes]
    fields = [(f"`{cls.__name__}`", *row) for cls in classes for row in _list_fields(cls)]
    return _join(
        inspect.getdoc(activations),
        _table(["Activation", "What it computes"], functions),
        _table(["Activation", "Field", *_COLUMNS], fields),
    )


def _describe_plug_ins():
    parts = []
    for cls in layers.Layer, layers.Activation, layers.Builder, layers.Tensor:
        sections = _read_sections(cls)
        attributes = _read_meanings(sections.get("Attributes", ""))
        members = [f"- **`{name}`**: {meaning}" for name, meaning in attributes.items()]
        names = (x for x in PLUG_IN_MEMBERS[cls] if x not in attributes and x[0] != "_")
        members += [_describe_function(getattr(cls, name)) for name in names]
        parts += [f"### {cls.__name__}", sections[""], "\n".join(members)]
    return _join(*parts, "### Functions", _describe_function(layers.activate))


def _describe_function(member):
    sections = _read_sections(member)
    title = member.fget.__name__ if isinstance(member, property) else _format_call(member)
    lines = [f"- **`{title}`**: {_unwrap(sections[''])}"]
    lines += [f"  - `{x}`: {text}" for x, text in _read_meanings(sections.get("Args", "")).items()]
    if "Returns" in sections:
        lines.append(f"  - Returns: {_unwrap(sections['Returns'])}")
    return "\n".join(lines)


def _tabulate_dl4j(kind):
    found = supported.list_classes(kind)
    rows = [(f"`{name}`", _link_class(cls), evidence) for name, cls, evidence in found]
    return _table(["DL4J", "ndserve", "Evidence"], rows)


# Reading the code


def _list_classes(module):
    """Give the public classes that a module defines, in its order."""
    public = {*layers.__all__, *activations.__all__}
    found = (item for name, item in vars(module).items() if name in public)
    return [cls for cls in found if cls.__module__ == module.__name__]


def _list_fields(cls):
    meanings, hints = _read_meanings(_read_sections(cls).get("Args", "")), get_type_hints(cls)
    rows = []
    for field in _list_parameters(cls):
        default = "required" if field.default is field.empty else f"`{_quote(field.default)}`"
        hint, meaning = _format_type(hints[field.name]), meanings[field.name]
        rows.append((f"`{field.name}`", hint, default, meaning))
    return rows


def _list_parameters(item):
    """The page explains a layer's `name` once for all layers."""
    is_layer = inspect.isclass(item) and issubclass(item, layers.Layer)
    found = inspect.signature(item).parameters.values()
    return [x for x in found if x.name != "self" and not (is_layer and x.name == "name")]


def _read_sections(item):
    """Split a docstring by the titles of its sections. The summary has the empty title."""
    summary, *rest = re.split(r"\n\n([A-Z][a-z ]+):\n", inspect.getdoc(item))
    return {"": summary} | dict(zip(rest[::2], map(textwrap.dedent, rest[1::2]), strict=True))


def _read_meanings(section):
    return dict(entry.split(": ", 1) for entry in _split_entries(section))


def _split_entries(section):
    """An entry starts with one or more names and a colon."""
    return [_unwrap(x) for x in re.split(r"\n(?=\w+(?:, [\w.]+)*: )", section) if x]


# Writing Markdown


def _format_call(item):
    bare = [x.replace(annotation=x.empty) for x in _list_parameters(item)]
    return item.__name__ + str(inspect.Signature(bare)).replace("'", '"')


def _format_type(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        return {NoneType: "None", ...: "..."}.get(hint) or hint.__name__
    if origin is Literal:
        return " or ".join(map(_quote, arguments))
    if origin in (Union, UnionType):
        return " or ".join(map(_format_type, arguments))
    return f"{origin.__name__}[{', '.join(map(_format_type, arguments))}]"


def _quote(value):
    return repr(value).replace("'", '"')


def _unwrap(text):
    """Put a text on one line, and set its shapes as code."""
    return re.sub(r"\[[^]`]*\]", r"`\g<0>`", " ".join(text.split()))


def _link(heading, text=None):
    return f"[{text or heading}](#{heading.lower().replace(',', '').replace(' ', '-')})"


def _link_class(cls):
    name = cls.__name__
    return _link("Activations" if issubclass(cls, layers.Activation) else name, name)


def _table(header, rows):
    lines = ([cell.replace("|", r"\|") for cell in row] for row in (header, *rows))
    first, *rest = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest]) if rows else ""


def _join(*paragraphs):
    return "\n\n".join(filter(None, paragraphs))
