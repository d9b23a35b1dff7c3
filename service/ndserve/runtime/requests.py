"""Checks what a caller sent against the card, and makes it a request that a session can run.

Recurrent state travels with the requests, and names the model that it came from.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndserve.core.card import FREE, MASK_SUFFIX, Shape, Signature, TensorSpec, fits
from ndserve.core.errors import InputError, StateConflict, listed, quoted, unknown
from ndserve.core.limits import Limits
from ndserve.core.source import STATE_IN, Array, Variant
from ndserve.core.table import NO_GAP, STRING, get_use
from ndserve.core.text import check_text


class TokenRows(NamedTuple):
    """What a queue needs to know of a run of tokenized texts."""

    # Whether more padding would leave its outputs as they are.
    may_pad: bool
    # These are the tokens of this run and of its caller's later ones.
    tokens_left: int
    # Whether its caller sent more than one run's worth.
    is_bulk: bool


class RowPart(NamedTuple):
    """Where a run's rows lie in a request that was too large for one."""

    whole: Mapping[str, Array]
    start: int


@dataclass(slots=True)
class RunRequest:
    variant: Variant
    feeds: dict[str, Array]
    outputs: tuple[str, ...]
    # The state is empty at the start of a sequence, and None for a request without state.
    state: dict[str, Array] | None = None
    # A sequence that came as [N, C] is answered without a time axis too.
    single_step: bool = False
    # This is true if other values, in the same shapes, might have been refused or run another way.
    depends_on_values: bool = False
    # An ONNX file's optional inputs need have no rows, so such a request runs alone.
    optional_feeds: dict[str, Array] | None = None
    # The feeds passed this check, which is quick enough to repeat on other values.
    recheck: Callable[[Mapping[str, Array]], None] | None = None
    # This is false for values that ndserve made up, which the graph's checks might refuse.
    is_callers: bool = True
    tokens: TokenRows | None = None
    # It has some of a request's sentences, and other runs have the rest.
    has_other_runs: bool = False
    part: RowPart | None = None

    @property
    def rows(self) -> int:
        """The size of the batch axis, or 0 if the inputs do not share one."""
        counts = {len(array) if array.ndim else 0 for array in self.feeds.values()}
        return counts.pop() if len(counts) == 1 else 0

    @property
    def nbytes(self) -> int:
        parts = self.feeds, self.state, self.optional_feeds
        return sum([array.nbytes for arrays in parts if arrays for array in arrays.values()])

    @property
    def values(self) -> int:
        """The size of its largest input, by which a run's work is measured."""
        return max([array.size for array in self.feeds.values()])

    @property
    def values_left(self) -> int:
        """The same for this run together with its caller's later ones."""
        if self.part:
            return max([array[self.part.start :].size for array in self.part.whole.values()])
        return self.tokens.tokens_left if self.tokens else self.values

    @property
    def kind(self) -> Hashable:
        """Equal for requests that differ only in their rows, or as texts in their lengths too."""
        if self.tokens:
            return self.variant, self.outputs, len(self.feeds), self.tokens.is_bulk
        shapes = [array.shape[1:] for array in self.feeds.values()]
        return self.variant, self.outputs, self.is_callers, *shapes


class RequestMaker:
    def __init__(
        self,
        signature: Signature,
        activations: Collection[str],
        limits: Limits,
        alternative: int | None = None,
        added_outputs: Collection[str] = (),
    ) -> None:
        self._limits = limits
        self._plain = Variant(alternative=alternative)
        self._others = {
            tuple(len(spec.shape) for spec in other.required_inputs): RequestMaker(
                other, activations, limits, n
            )
            for n, other in enumerate(signature.alternatives)
        }
        self._specs = {spec.name: spec for spec in signature.required_inputs}
        self._masks = {
            spec.name + MASK_SUFFIX: spec for spec in self._specs.values() if spec.maskable
        }
        self._optional = {
            x.name: x for x in signature.inputs if x.optional and x.name not in self._masks
        }
        # A streaming ONNX model starts from an empty cache. No layer of ours takes one.
        self._takes_empty = not signature.layers
        self._advertised = [spec.name for spec in signature.inputs]
        self._outputs = tuple(spec.name for spec in signature.outputs)
        self._plain_outputs = dict.fromkeys([*self._outputs, *added_outputs])
        self._activations = activations
        self._takes_sequences = any(spec.time_axis for spec in self._specs.values())
        self._loops = signature.loops
        self._may_fuse = signature.loops and bool(signature.layers)
        self._finite_only = signature.finite_only
        takes_tokens = any(spec.vocabulary is not None for spec in self._specs.values())
        self._reads_values = self._may_fuse or self._finite_only or takes_tokens
        self._without_gaps = [
            spec
            for spec in self._specs.values()
            if "float" in spec.dtype and not all(use.takes_gaps for use in spec.uses)
        ]
        self._always_allowed = min(limits.max_rows, limits.max_steps)

    def make(
        self, inputs: Any, outputs: Sequence[str] | None, state: dict[str, Array] | None
    ) -> RunRequest:
        if not isinstance(inputs, Mapping):
            if len(self._specs) > 1:
                raise InputError(f"got one unnamed array, but the inputs are {listed(self._specs)}")
            inputs = {next(iter(self._specs)): inputs}
        if inputs.keys() != self._specs.keys():
            self._check_names(inputs)

        if self._others and state is None:
            ranks = tuple(to_array(f"input {n!r}", inputs[n]).ndim for n in self._specs)
            if ranks in self._others:
                return self._others[ranks].make(inputs, outputs, state)

        reads_values = self._reads_values or len(inputs) > len(self._specs)
        request = RunRequest(self._plain, {}, self._outputs, state, depends_on_values=reads_values)
        is_empty = False
        for name, spec in self._specs.items():
            array = self._convert(spec, inputs[name])
            if state is not None and array.ndim == 2:
                if spec.time_axis and len(spec.shape) == 3:
                    array, request.single_step = np.expand_dims(array, spec.time_axis), True
                request.single_step |= not self._takes_sequences
            request.feeds[name] = self._fit(spec, array)
            is_empty |= not array.size
        if len(inputs) > len(self._specs) or outputs is not None or state is not None:
            request.outputs = self._choose_outputs(outputs)
            request.optional_feeds = self._make_optional_feeds(inputs) or None
            request.variant = self._plain._replace(
                masks=self._add_masks(request.feeds, inputs),
                activations=tuple(sorted(set(request.outputs) - self._plain_outputs.keys())),
                stateful=state is not None,
            )
            is_empty |= any(not array.size for array in (request.optional_feeds or {}).values())
        if is_empty:
            request.variant = request.variant._replace(empty=True)
        if self._without_gaps:
            request.recheck = self._refuse_gaps
            request.recheck(request.feeds)
        if self._finite_only and not _are_finite(*request.feeds.values()):
            raise InputError("the input holds NaN or infinity, which int8 cannot represent")
        if self._may_fuse and not _are_finite(*request.feeds.values(), *(state or {}).values()):
            # onnxruntime's fused LSTM turns NaN into plausible numbers, and a Scan passes it on.
            request.variant = request.variant._replace(fused=False)
        return request

    def _convert(self, spec: TensorSpec, value: Any) -> Array:
        what = f"input {spec.name!r}"
        if spec.dtype == STRING:
            return _to_strings(what, value, self._limits)
        return to_numbers(what, value, spec.dtype, self._limits, spec)

    def _refuse_gaps(self, feeds: Mapping[str, Array]) -> None:
        """A classifier would give its first class for a row with NaN."""
        for spec in self._without_gaps:
            if (gaps := np.isnan(feeds[spec.name])).any():
                gaps = gaps.reshape(len(gaps), -1) if gaps.ndim else gaps.reshape(1, 1)
                gaps &= [not get_use(spec.uses, n).takes_gaps for n in range(gaps.shape[1])]
                if gaps.any():
                    row, column = divmod(int(gaps.argmax()), gaps.shape[1])
                    raise InputError(f"row {row}, column {column} of {quoted(spec.name)} {NO_GAP}")

    def _fit(self, spec: TensorSpec, array: Array) -> Array:
        array = _fit_shape(spec, array, self._takes_empty)
        if not 0 < array.size <= self._always_allowed:
            self._check_sizes(spec, array.shape)
        return array

    def _make_optional_feeds(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        feeds = {}
        for name, spec in self._optional.items():
            if name in inputs:
                feeds[name] = self._fit(spec, self._convert(spec, inputs[name]))
        return feeds

    def _check_sizes(self, spec: TensorSpec, shape: Shape) -> None:
        limits = self._limits
        for axis, size in enumerate(shape):
            if spec.shape[axis] != FREE:
                continue
            if axis == 0 and size > limits.max_rows:
                raise limits.refuse("max_rows", f"input {spec.name!r} has {size} rows")
            if (axis == spec.time_axis or (axis and self._loops)) and size > limits.max_steps:
                raise limits.refuse("max_steps", f"input {spec.name!r} has {size} steps")

    def _check_names(self, inputs: Mapping[str, Any]) -> None:
        for name in inputs:
            if not (name in self._specs or name in self._masks or name in self._optional):
                raise InputError(unknown("input", str(name), self._advertised))
        if missing := [name for name in self._specs if name not in inputs]:
            raise InputError(f"missing the input {listed(missing)}; got {listed(inputs)}")

    def _choose_outputs(self, outputs: Sequence[str] | None) -> tuple[str, ...]:
        for name in outputs or ():
            if name not in self._plain_outputs and name not in self._activations:
                known = dict.fromkeys([*self._plain_outputs, *self._activations])
                raise InputError(unknown("output", name, known))
        return tuple(dict.fromkeys(outputs or self._outputs))

    def _add_masks(
        self, feeds: dict[str, Array], inputs: Mapping[str, Any]
    ) -> tuple[tuple[str, tuple[bool, ...]], ...]:
        patterns = []
        for name, spec in self._masks.items():
            if name in inputs:
                mask = to_numbers(f"mask {name!r}", inputs[name], "float32", self._limits)
                feeds[name] = mask
                if not ((mask == 0) | (mask == 1)).all():
                    raise InputError(f"mask {name!r} has values other than 0 and 1")
                patterns.append((spec.name, _find_mask_pattern(spec, feeds[spec.name], mask)))
        return tuple(patterns)


@dataclass(frozen=True)
class States:
    version: str
    revision: str | None
    limits: Limits

    def stamp(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        stamp = self.version if self.revision is None else f"{self.version}:{self.revision}"
        return {"version": stamp, **arrays}

    def read(self, state: Mapping[str, Any]) -> dict[str, Array]:
        """What a caller sent back, once it is known to be from this model."""
        if not state:
            return {}
        stamp = state.get("version")
        if not isinstance(stamp, str) or len(state) < 2:
            raise InputError("expected state to be {} or the map that the last answer gave")
        version, _, revision = stamp.partition(":")
        if version != self.version:
            raise StateConflict(
                f"this state is from version {quoted(version)} and the model is version "
                f"{self.version!r}; ask for that version, or start again with empty state"
            )
        if revision and self.revision not in (None, revision):
            raise StateConflict(
                f"the files of version {version!r} have changed since this state was made; "
                "start again with empty state"
            )
        return {
            name: to_numbers(f"state {quoted(name)}", value, "float32", self.limits)
            for name, value in state.items()
            if name != "version"
        }


def make_state_feeds(arrays: Mapping[str, Array], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """The graph's state inputs. No arrays mean the start of a sequence."""
    arrays = arrays or {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    if arrays.keys() != shapes.keys():
        raise InputError(f"the state has {listed(arrays)}; expected {listed(shapes)}")
    for name, shape in shapes.items():
        if arrays[name].shape != shape:
            raise InputError(
                f"state {name!r} has shape {list(arrays[name].shape)}; expected {list(shape)}, "
                "since a sequence keeps its number of rows"
            )
    return {STATE_IN + name: array for name, array in arrays.items()}


def to_numbers(
    what: str, value: Any, dtype: str, limits: Limits, spec: TensorSpec | None = None
) -> Array:
    """Any real array as `dtype` in native byte order, unless a value would not fit."""
    array = value if type(value) is np.ndarray else to_array(what, value)
    ready = array.dtype == dtype
    if not ready:
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"{what} has dtype {array.dtype}; expected {dtype} or another real type"
            )
        if (size := array.size * np.dtype(dtype).itemsize) > limits.max_run_bytes:
            raise limits.refuse("max_run_bytes", f"{what} has {size} bytes as {dtype}")
    if spec and spec.vocabulary is not None:
        _check_tokens(what, array, spec.vocabulary, spec.counts_back)
    if ready:
        return array
    try:
        with np.errstate(over="raise", invalid="ignore"):
            cast = array.astype(dtype)
    except FloatingPointError:
        finite = array[np.isfinite(array)]
        largest = max(finite.min().item(), finite.max().item(), key=abs)
        raise InputError(f"{what} holds {largest:g}, which is too large for {dtype}") from None
    if cast.dtype.kind != "f" and (changed := array[cast != array]).size:
        raise InputError(
            f"{what} has dtype {array.dtype} and holds {changed[0]}; expected {dtype} values"
        )
    return cast


def _to_strings(what: str, value: Any, limits: Limits) -> Array:
    array = to_array(what, value)
    if array.dtype.kind not in "OSTU" and array.size:
        raise InputError(f"{what} has dtype {array.dtype}; expected strings")
    items, width = array.ravel().tolist(), math.prod(array.shape[1:])
    texts = [
        x if type(x) is str and x.isascii() else check_text(f"row {n // width} of {what}", x)
        for n, x in enumerate(items)
    ]
    if (count := sum(map(len, texts))) > limits.max_characters:
        raise limits.refuse("max_characters", f"{what} has {count} characters")
    return np.array(texts, object).reshape(array.shape)


def _check_tokens(what: str, array: Array, end: int, counts_back: bool) -> None:
    least = -end if counts_back else 0
    with np.errstate(invalid="ignore"):
        # An ONNX graph that takes floats has its own Cast, which drops a fraction.
        is_whole = counts_back or np.floor(array) == array
        wrong = array[~((array > least - 1) & (array < end) & is_whole)]
    if wrong.size:
        raise InputError(
            f"{what} holds {wrong[0]}; expected whole numbers from {least} to {end - 1}"
        )


def _are_finite(*arrays: Array) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def to_array(what: str, value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"{what} is ragged; expected an array") from None


def _fit_shape(spec: TensorSpec, array: Array, takes_empty: bool) -> Array:
    if (array.size or (takes_empty and len(array))) and fits(array.shape, spec.shape):
        return array
    if array.size and any(fits(array.shape, form) for form in spec.also_accepts):
        fixed = math.prod(size for size in spec.shape[1:] if size != FREE)
        free = array.size // len(array) // fixed
        return array.reshape(len(array), *(free if n == FREE else n for n in spec.shape[1:]))
    expected = " or ".join(str(list(form)) for form in spec.forms)
    hint = "" if array.size else f", with no size of zero{' for the rows' if takes_empty else ''}"
    if any(fits((1, *array.shape), form) for form in spec.forms):
        hint = "; the first axis is the batch"
    raise InputError(
        f"input {quoted(spec.name)} has shape {list(array.shape)}; expected {expected}{hint}"
    )


def _find_mask_pattern(spec: TensorSpec, array: Array, mask: Array) -> tuple[bool, ...]:
    """Which axes of an image's or a row's mask are broadcast. A sequence's mask has none."""
    if spec.time_axis is not None:
        full: tuple[int, ...] = (len(array), array.shape[spec.time_axis])
        if mask.shape == full:
            return ()
        expected = f"{list(full)}: one value for each row and step"
    else:
        image = next((form for form in spec.forms if len(form) == 4), None)
        full = array.shape if array.ndim == 4 else (len(array), *(image or (FREE, 1))[1:])
        if mask.shape == (len(array), 1) and any(len(form) == 2 for form in spec.forms):
            return (False, True)
        broadcasts = all(size in (1, whole) for size, whole in zip(mask.shape, full, strict=False))
        if mask.ndim == len(full) and len(mask) == len(array) and broadcasts:
            return (False, *(size == 1 for size in mask.shape[1:]))
        expected = f"{list(full)}" + (", or 1 on any axis but the first" if image else "")
    raise InputError(
        f"mask {spec.name + MASK_SUFFIX!r} has shape {list(mask.shape)}; expected {expected}"
    )
