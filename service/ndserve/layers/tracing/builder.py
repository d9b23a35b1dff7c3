"""Collects what layers emit: operators, parameters, states and the rules that sizes must obey."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NoReturn

import numpy as np

from ndserve.core.errors import ModelError
from ndserve.core.release import Release
from ndserve.core.source import STATE_IN, Array, Variant
from ndserve.layers.tracing.sizes import Dim, Dims, Size, equal, evaluate
from ndserve.layers.tracing.tensor import Operand, Tensor

_LARGEST_PARAMETER = 2**31


class LayerError(ModelError):
    """A layer cannot take what it was given."""

    # One that the rules about sizes raise comes after every layer has been emitted.
    layers_passed = sys.maxsize


@dataclass(frozen=True)
class Operator:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    def list_reads(self) -> list[str]:
        """A Scan also reads the values that its body takes from outside."""
        body = self.attributes.get("body")
        inner = (x for item in body.operators for x in item.list_reads()) if body else ()
        return [*self.inputs, *inner]


@dataclass(frozen=True)
class Body:
    """The graph that a Scan runs at each step."""

    operators: list[Operator]
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass(frozen=True)
class Parameter:
    layer: str
    shape: tuple[int, ...]
    # How DL4J lays the values out in its flat vector.
    order: Literal["C", "F"]
    used: bool


@dataclass(frozen=True)
class Decoder:
    """The other half of an autoencoder layer, which only a variant that asks for it emits."""

    input: Tensor
    code: Tensor
    decode: Callable[[Tensor], Tensor]
    # Decoding makes no row with more values than this.
    widest: int
    # This emits the logarithm of the code's variance, where the code is random.
    log_variance: Callable[[], Tensor] | None = None


@dataclass(frozen=True)
class Rule:
    """A condition on sizes that only the request can settle."""

    condition: Size
    message: str
    details: tuple[Dim | Dims, ...]

    def explain(self, known: dict[Size, Any]) -> str:
        def value(detail: Dim | Dims) -> Any:
            if isinstance(detail, tuple):
                return [value(dim) for dim in detail]
            settled = not isinstance(detail, Size) or detail.axes <= known.keys()
            return int(evaluate(detail, known)) if settled else -1

        return self.message.format(*map(value, self.details))


class Builder:
    """What a layer's `emit` is given, by convention as `g`, to declare weights and check sizes.

    A check on fixed sizes is made at load, and raises `ModelError` if it fails. A check that
    depends on a free size is made for each request, and refuses a request that fails it.

    Example:
        Here and in the methods' examples, `x` is a `Tensor` of shape (-1, 4, 6).

        >>> weights = g.parameter("W", g.size_of(x, -1, None), 2)
        >>> (x @ weights).shape
        (-1, 4, 2)
    """

    def __init__(self, variant: Variant, batch: Size, dl4j: Release | None) -> None:
        self.variant = variant
        self.batch = batch
        # Set for a network that DL4J saved, whose layers keep that release's oddities.
        self.dl4j = dl4j
        self.inputs: dict[str, Tensor] = {}
        self.operators: list[Operator] = []
        self.constants: dict[str, Array] = {}
        self.parameters: dict[str, Parameter] = {}
        self.states: dict[str, Dims] = {}
        self.next_states: dict[str, Tensor] = {}
        self.decoders: dict[str, Decoder] = {}
        self.rules: dict[Size, Rule] = {}
        # Each value's shape as it was last stated, and the layer that made the value.
        self.shapes: dict[str, Dims] = {}
        self.makers: dict[str, str] = {}
        self.independent_rows = True
        # Tensors of shape [N], each with the refusal for a row in which it is positive.
        self.checks: list[tuple[Tensor, str]] = []
        # Values are float32, but for these inputs and outputs.
        self.float64: set[str] = set()
        # How many preprocessors found their work already done, and passed their input through.
        self.idle_preprocessors = 0
        # In a DL4J network, LSTMs and 1D layers only pass a mask on, unless a wrapper imposes it.
        self.mask_is_imposed = dl4j is None
        # In an export, only a run tells which axes of an image's mask have size 1.
        self.has_free_masks = False
        self._layer = ""
        self._title = ""
        self._prefix = ""
        self._scope = self.operators
        self._numbers = count()
        self._transposes: dict[str, tuple[str, tuple[int, ...]]] = {}
        self._sizes: dict[Size, Tensor] = {}

    def enter(self, layer: str, title: str) -> None:
        """Name the layer that the next operators, parameters and errors belong to."""
        self._layer, self._title = layer, title

    @contextmanager
    def prefix_weights(self, prefix: str) -> Iterator[None]:
        """Put a prefix on parameter names, for a wrapper that holds two layers."""
        outer, self._prefix = self._prefix, self._prefix + prefix
        yield
        self._prefix = outer

    @contextmanager
    def impose_mask(self) -> Iterator[None]:
        outer, self.mask_is_imposed = self.mask_is_imposed, True
        yield
        self.mask_is_imposed = outer

    # Checks

    def fail(self, message: str) -> NoReturn:
        raise LayerError(f"{self._title} {message}")

    def require(self, condition: Dim, message: str, *details: Dim | Dims) -> None:
        """Fail now, or at each request whose sizes break the condition. Details fill the `{}`s."""
        if isinstance(condition, Size):
            title = self._title.replace("{", "{{").replace("}", "}}")
            self.rules.setdefault(condition, Rule(condition, f"{title} {message}", details))
        elif not condition:
            self.fail(message.format(*(list(d) if isinstance(d, tuple) else d for d in details)))

    def require_rank(self, x: Tensor, *ranks: int) -> None:
        """Check how many axes a tensor has.

        Args:
            x: The tensor.
            ranks: The ranks that are allowed, with the batch axis counted.

        Example:
            >>> g.require_rank(x, 2, 3)
        """
        wanted = " or ".join(map(str, ranks))
        self.require(x.rank in ranks, f"needs rank {wanted}, got shape {{}}", x.shape)

    def require_shape(self, x: Tensor, shape: Dims, what: str = "shape") -> None:
        """Check a tensor's shape: at once where sizes are fixed, and otherwise for each request.

        Args:
            x: The tensor.
            shape: The shape that it must have. Sizes may be symbolic.
            what: The words for the shape in the error, as in "needs shape [...], got [...]".

        Example:
            >>> g.require_shape(x, (x.shape[0], 4, 6))
        """
        message = f"needs {what} {{}}, got {{}}"
        self.require(x.rank == len(shape), message, shape, x.shape)
        for size, wanted in zip(x.shape, shape, strict=True):
            self.require(equal(size, wanted), message, shape, x.shape)

    def size_of(self, x: Tensor, axis: int, declared: int | None) -> int:
        """Find the fixed size of an axis that weights depend on.

        Args:
            x: The tensor.
            axis: The axis.
            declared: The size that the axis must have, or None to take the size that it has, which
                must then be fixed.

        Returns:
            The size, as an `int`.

        Example:
            >>> g.size_of(x, 1, None), g.size_of(x, -1, 6)
            (4, 6)
        """
        size = x.shape[axis]
        if declared is None:
            if isinstance(size, Size):
                self.fail(f"has weights, so axis {axis % x.rank} of {list(x.shape)} must be fixed")
            return size
        self.require_shape(x, x.resized(axis, declared))
        return declared

    def refuse_rows(self, wrong: Tensor, message: str) -> None:
        """Refuse each request with a row in which `wrong` is positive. It fills the `{row}`."""
        self.checks.append((wrong, f"{self._title} {message}"))

    def mixes_rows(self) -> None:
        """Declare that a row of the result depends on other rows, which rules out batching."""
        self.independent_rows = False

    def spans_time(self) -> None:
        """Declare that a step of the result needs other steps, so that state is refused.

        Example:
            >>> g.spans_time()
            >>> x.reverse(2).shape
            (-1, 4, 6)
        """
        if self.variant.stateful:
            self.fail("looks at other time steps, so it cannot be fed in pieces")

    # Values

    def note_shape(self, x: Tensor) -> None:
        self.shapes[x.value] = x.shape
        self.makers.setdefault(x.value, self._title)

    def parameter(
        self, name: str, *shape: int, order: Literal["C", "F"] = "C", used: bool = True
    ) -> Tensor:
        """Declare a weight. Declare a layer's weights in the order that DL4J stores them.

        Args:
            name: The weight's name, which a network shows as `<layer>/<name>`.
            shape: Its sizes.
            order: How a DL4J file lays its values out: "C" for row-major, or "F" for column-major.
            used: False for values that serve only in training, which are skipped.

        Returns:
            A `Tensor` of that shape.

        Example:
            >>> g.parameter("W", 6, 2, order="F").shape
            (6, 2)
        """
        key = self._qualify(name)
        if key in self.parameters:
            self.fail(f"has two parameters named {key!r}")
        # A damaged size is caught here, before anything is built in proportion to it.
        if math.prod(shape) > _LARGEST_PARAMETER:
            self.fail(f"would have a weight of shape {list(shape)}, with over 2^31 values")
        self.parameters[key] = Parameter(self._layer, shape, order, used)
        return Tensor(self, key, shape)

    def operand(self, value: Operand) -> Tensor:
        """A constant as a tensor. Python numbers and float arrays become float32."""
        if isinstance(value, Tensor):
            return value
        integral = isinstance(value, np.ndarray) and value.dtype.kind in "iub"
        with np.errstate(over="ignore"):
            array = np.asarray(value) if integral else np.asarray(value, np.float32)
        return self.constant(array)

    def constant(self, array: Array) -> Tensor:
        """A constant that keeps its dtype."""
        name = self._make_name("constant")
        self.constants[name] = array
        return Tensor(self, name, array.shape)

    def integers(self, dims: Sequence[Dim]) -> Tensor:
        """A list of sizes as an int64 vector, computed from the inputs' shapes where need be."""
        if not any(isinstance(dim, Size) for dim in dims):
            return self.operand(np.array(dims, np.int64))
        first, *rest = (self._integer(dim) for dim in dims)
        return first.concat(rest, axis=0) if rest else first

    def full(self, shape: Dims, fill: float) -> Tensor:
        return self.operand(fill).expand(*shape)

    def state(self, name: str, *shape: Dim) -> Tensor | None:
        """The value that a recurrent layer starts from, or None where it starts from zero."""
        if not self.variant.stateful:
            return None
        self.states[self._qualify(name)] = shape
        return Tensor(self, STATE_IN + self._qualify(name), shape)

    def keep_state(self, name: str, final: Tensor) -> None:
        if self.variant.stateful:
            self.next_states[self._qualify(name)] = final

    def keep_decoder(self, decoder: Decoder) -> None:
        self.decoders[self._layer] = decoder

    # Operators

    def node(
        self, op: str, inputs: Sequence[Operand | None], outputs: int = 1, **attributes: Any
    ) -> list[str]:
        names = ["" if item is None else self.operand(item).value for item in inputs]
        results = [self._make_name(op) for _ in range(outputs)]
        self._scope.append(Operator(op, names, results, attributes))
        return results

    def emit_transpose(self, value: str, order: tuple[int, ...]) -> str:
        """Transposes in a row merge, so that layers can each work in the layout that suits them."""
        if value in self._transposes:
            value, earlier = self._transposes[value]
            order = tuple(earlier[axis] for axis in order)
        if order == tuple(range(len(order))):
            return value
        result = self._make_name("Transpose")
        self._scope.append(Operator("Transpose", [value], [result], {"perm": list(order)}))
        self._transposes[result] = (value, order)
        return result

    def scan(
        self,
        step: Callable[[list[Tensor], list[Tensor]], list[Tensor]],
        start: list[Tensor],
        sequences: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """Run `step(states, slices) -> states` along axis 0 of the sequences.

        Returns the first state at every step, and all the final states.
        """
        states = [Tensor(self, self._make_name("state"), item.shape) for item in start]
        slices = [Tensor(self, self._make_name("step"), item.shape[1:]) for item in sequences]
        outer, self._scope = self._scope, []
        updated = step(states, slices)
        results = [item.apply("Identity") for item in (*updated, updated[0])]
        body, self._scope = Body(self._scope, [*states, *slices], results), outer
        *finals, history = self.node(
            "Scan", [*start, *sequences], len(results), body=body, num_scan_inputs=len(sequences)
        )
        return (
            Tensor(self, history, (sequences[0].shape[0], *start[0].shape)),
            [Tensor(self, name, item.shape) for name, item in zip(finals, start, strict=True)],
        )

    def _integer(self, dim: Dim) -> Tensor:
        if not isinstance(dim, Size):
            return self.integers([dim])
        if dim not in self._sizes:
            # Sizes are shared, so they go in the outermost graph even when a Scan body asks.
            inner, self._scope = self._scope, self.operators
            a, b = dim.arguments
            if dim.op == "axis":
                self._sizes[dim] = Tensor(self, a, ()).apply(
                    "Shape", start=b, end=b + 1, shape=(1,)
                )
            else:
                self._sizes[dim] = self._integer(a).apply(dim.op, self._integer(b))
            self._scope = inner
        return self._sizes[dim]

    def _qualify(self, name: str) -> str:
        return f"{self._layer}/{self._prefix}{name}"

    def _make_name(self, hint: str) -> str:
        return f"{self._layer}/{hint}:{next(self._numbers)}"
