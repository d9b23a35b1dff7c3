"""Turns one object of DL4J's JSON into a layer or an activation, field by field."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, get_origin

from ndserve.core.errors import ModelError, quoted
from ndserve.formats.dl4j.dialects import Config, find_class
from ndserve.layers.activations import LeakyReLU
from ndserve.layers.tracing.component import (
    Activation,
    Component,
    as_activation,
    class_and_fields,
    component_type,
    field_types,
)
from ndserve.layers.tracing.layer import Layer

_NESTED_LAYERS = ("layer", "underlying", "fwd", "bwd", "preprocessor")
# Every later pass recurses through wrapped layers. DL4J's own go five or six deep.
_DEEPEST = 16


class Converter:
    """Collects, in `ignored`, the fields that no release of DL4J is known to have."""

    def __init__(self) -> None:
        self.ignored: dict[str, None] = {}
        self._depth = 0

    def convert_layer(self, entry: Any, variables: Any = None) -> Layer:
        if self._depth == _DEEPEST:
            raise ModelError(f"its layers are wrapped in each other over {_DEEPEST} deep")
        self._depth += 1
        layer = self._convert(entry, Layer, variables)
        self._depth -= 1
        assert isinstance(layer, Layer)
        return layer

    def _convert_activation(self, entry: Any) -> Component:
        if not isinstance(entry, str):
            return self._convert(entry, Activation, None)
        # The SameDiff layers name an enum constant, and their leaky ReLU has no slope.
        return LeakyReLU(alpha=0.0) if entry == "LEAKYRELU" else as_activation(entry)

    def _convert(self, entry: Any, kind: type[Component], variables: Any) -> Component:
        java_name, fields = class_and_fields(entry)
        cls = find_class(java_name, kind)
        if cls is None:
            raise ModelError(_describe_unknown(java_name, kind))
        config = Config({**fields, "variables": variables})
        try:
            self._convert_nested(config, cls, variables)
            component = cls(**self._collect_arguments(cls, config))
        except KeyError as missing:
            raise ModelError(f"{java_name} lacks the field {missing}") from None
        except (ValueError, TypeError, IndexError, AttributeError) as error:
            raise ModelError(f"{java_name}: {error}") from None
        for key in config.list_unknown_keys():
            self.ignored[f"the field {quoted(key)} of {java_name.rpartition('.')[2]}"] = None
        return component

    def _convert_nested(self, config: Config, cls: type[Component], variables: Any) -> None:
        if not cls.builtin:
            return
        for key in _NESTED_LAYERS:
            if key in config:
                config.replace(key, self.convert_layer(config[key], variables))
        if "inputpreprocessors" in config:
            layers = [self.convert_layer(entry) for entry in config["inputpreprocessors"]]
            config.replace("inputpreprocessors", layers)

    def _collect_arguments(self, cls: type[Component], config: Config) -> dict[str, Any]:
        special = cls.from_dl4j(config)
        arguments = {}
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            if field.name == "name":
                continue
            value = config.get(field.name.replace("_", "").lower())
            if field.name in special:
                value = special[field.name]
            elif value is None and (field.name == "activation" or _is_required(field)):
                raise KeyError(field.name)
            elif value is None:
                continue
            # DL4J leaves a size at 0 where it was never set.
            unset = field.default is None and field.name.startswith(("n_", "input_")) and value == 0
            hint = field_types(cls)[field.name]
            arguments[field.name] = None if unset else self._convert_value(value, hint)
        return arguments

    def _convert_value(self, value: Any, hint: Any) -> Any:
        kind = component_type(hint)
        if kind is Activation and not isinstance(value, Activation):
            return self._convert_activation(value)
        if kind is not None and isinstance(value, Mapping):
            return self.convert_layer(value)
        return value.lower() if get_origin(hint) is Literal and isinstance(value, str) else value


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


def _describe_unknown(java_name: str, kind: type[Component]) -> str:
    arguments = "x" if kind is Activation else "g, x"
    return (
        f"the class {quoted(java_name, 300)} is unknown, and the file does not hold its Java code. "
        f"Write it as a plug-in, `class Mine(ndserve.layers.{kind.__name__}, "
        f"dl4j={quoted(java_name, 300)})` with a method `emit(self, {arguments})`, and pass "
        "--plugin MODULE; see docs/networks.md"
    )
