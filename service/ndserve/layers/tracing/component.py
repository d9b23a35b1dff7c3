"""The base of layers and activations: checked dataclass fields, and a registry by DL4J's names."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, dataclass_transform, get_args, get_origin, get_type_hints

import msgspec

from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.tensor import Tensor

# Every class by the name that an export stores, and by each DL4J class that it stands for.
BY_TYPE: dict[str, type["Component"]] = {}
BY_DL4J_CLASS: dict[str, type["Component"]] = {}
_ACTIVATIONS: dict[str, type["Activation"]] = {}
_FIELD_TYPES: dict[type, dict[str, Any]] = {}


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Component:
    """Subclasses are dataclasses. `dl4j=` names the Java classes that one stands for."""

    type_name: ClassVar[str]
    dl4j_classes: ClassVar[tuple[str, ...]]
    builtin: ClassVar[bool]
    # Requests are batched only if every layer keeps rows apart. Ours say so unless they call
    # `g.mixes_rows()`; a plug-in is presumed not to until its class sets this.
    independent_rows: ClassVar[bool]

    def __init_subclass__(cls, dl4j: str | Sequence[str] = ()) -> None:
        # Compiling these two for each class would take longer than the rest of the import.
        dataclasses.dataclass(cls, repr=False, eq=False)
        cls.builtin = cls.__module__.startswith("ndserve.")
        cls.dl4j_classes = (dl4j,) if isinstance(dl4j, str) else tuple(dl4j)
        cls.independent_rows = cls.__dict__.get("independent_rows", cls.builtin)
        own_name = cls.__name__ if cls.builtin else f"{cls.__module__}.{cls.__qualname__}"
        cls.type_name = cls.dl4j_classes[0] if cls.dl4j_classes and not cls.builtin else own_name
        BY_TYPE[cls.type_name] = cls
        BY_DL4J_CLASS.update(dict.fromkeys(cls.dl4j_classes, cls))

    def __post_init__(self) -> None:
        for name, hint in field_types(type(self)).items():
            value = getattr(self, name)
            try:
                setattr(self, name, _check_field(value, hint))
            except (ValueError, TypeError, ModelError) as error:
                raise ModelError(
                    f"{type(self).__name__}: {name}={quoted(value)}: {error}"
                ) from None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _values(other) == _values(self)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in _values(self).items())
        return f"{type(self).__qualname__}({values})"

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """Values for the fields that are not simply the DL4J field of the same name.

        The keys of `config` are in lower case, and its nested layers are already converted.
        """
        return {}


class Activation(Component):
    """The base of every activation, and of a plug-in's: a function of one tensor.

    Where a layer takes an activation, it also takes the name of a built-in one, in any case. A
    subclass has fields, `dl4j=` and `independent_rows`, as a subclass of `Layer` does.

    Example:
        >>> class Square(layers.Activation):
        ...     def emit(self, x):
        ...         return x * x
        >>> net = Network.stack([layers.ActivationLayer(Square())], input_shape=(2,))
        >>> ndserve.load(net).predict([[2, 3]])["output"].tolist()
        [[4.0, 9.0]]
    """

    # False for a function of a whole axis, which a layer must apply in the caller's layout.
    elementwise: ClassVar[bool] = False

    def __init_subclass__(cls, dl4j: str | Sequence[str] = ()) -> None:
        super().__init_subclass__(dl4j)
        if cls.builtin:
            cls.elementwise = cls.__dict__.get("elementwise", True)
            _ACTIVATIONS[cls.__name__.lower()] = cls

    def emit(self, x: Tensor) -> Tensor:
        """Describe the function. A layer calls this through `activate`.

        Args:
            x: The input `Tensor`.

        Returns:
            A `Tensor` of the same shape.

        Example:
            >>> layers.activations.Tanh().emit(x).shape
            (-1, 4, 6)
        """
        raise NotImplementedError

    def in_fused_rnn(self) -> tuple[str, list[float], list[float]] | None:
        """The name, alpha and beta by which ONNX's LSTM and RNN know this function, if they do."""
        return None


def as_activation(activation: Activation | str) -> Activation:
    if isinstance(activation, Activation):
        return activation
    name = activation.lower().replace("_", "")
    name = "identity" if name == "linear" else name
    if name not in _ACTIVATIONS:
        raise ModelError(unknown("activation", activation, _ACTIVATIONS))
    return _ACTIVATIONS[name]()


def activate(activation: Activation | str, x: Tensor) -> Tensor:
    """Apply an activation, within a layer's `emit`.

    Args:
        activation: An `Activation`, or the name of a built-in one.
        x: The input `Tensor`.

    Returns:
        A `Tensor` with the shape and the mask of x.

    Example:
        >>> layers.activate("relu", x).shape
        (-1, 4, 6)
    """
    activation = as_activation(activation)
    note_use(activation, x.graph)
    return activation.emit(x).with_mask(x.mask)


def class_and_fields(entry: Any) -> tuple[str, Mapping[str, Any]]:
    """Split an object of DL4J's JSON: {"@class": name, ...} today, {name: {...}} until 2018."""
    if isinstance(entry, Mapping) and isinstance(entry.get("@class"), str):
        return entry["@class"], entry
    if isinstance(entry, Mapping) and len(entry) == 1:
        [(name, fields)] = entry.items()
        if isinstance(fields, Mapping):
            return name, fields
    raise ValueError(f"expected an object that names its class, got {quoted(entry)}")


def note_use(component: Component, g: Builder) -> None:
    if not component.independent_rows:
        g.mixes_rows()


def field_types(cls: Any) -> dict[str, Any]:
    if cls not in _FIELD_TYPES:
        hints = get_type_hints(cls, include_extras=True)
        _FIELD_TYPES[cls] = {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    return _FIELD_TYPES[cls]


def _values(component: Any) -> dict[str, Any]:
    return {field.name: getattr(component, field.name) for field in dataclasses.fields(component)}


def component_type(hint: Any) -> type[Component] | None:
    """The kind of component that a field holds: alone, in a tuple, or as one of its choices."""
    classes = (choice for choice in (hint, *get_args(hint)) if isinstance(choice, type))
    return next((cls for cls in classes if issubclass(cls, Component)), None)


def _check_field(value: Any, hint: Any) -> Any:
    kind = component_type(hint)
    if kind is None:
        value = msgspec.convert(msgspec.to_builtins(value, enc_hook=_from_numpy), hint)
        items = value if isinstance(value, tuple) else [value]
        if any(isinstance(item, int) and abs(item) >= 2**63 for item in items):
            raise ValueError("expected integers that fit in 64 bits")
        return value
    if kind is Activation and isinstance(value, str):
        return as_activation(value)
    if get_origin(hint) is tuple:
        return tuple(_check_field(item, kind) for item in value)
    if not isinstance(value, hint):
        raise TypeError(f"expected {kind.__name__}")
    return value


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError("expected numbers, text or lists of them")
    return value.tolist()
