"""Says what ndserve does around an exported graph, which a caller in another runtime must do."""

import textwrap
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ndserve.cli.export.preparation import describe_preparation
from ndserve.cli.inspect import format_table
from ndserve.cli.options import escape
from ndserve.core.card import MASK_SUFFIX, Card, Shape, TensorSpec
from ndserve.core.errors import ModelError, format_toml_key, listed, quoted
from ndserve.core.limits import OFFLINE_LIMITS
from ndserve.core.settings import InputSettings, OutputSettings
from ndserve.core.source import STATE_IN, STATE_OUT
from ndserve.core.words import AXES
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.onnx.source import OnnxSource
from ndserve.processing.setup import add_processing

_WIDTH = 100
_AXES = {3: ["steps"], 4: ["height", "width"], 5: ["depth", "height", "width"]}
_WORD_AXES = {"1": "1", "T": "words", "D": "vector"}

_Row = tuple[str, str, list[int], str]


def describe_use(blueprint: Blueprint, options: Namespace) -> Iterator[str]:
    card, source, settings = blueprint.card, blueprint.source, blueprint.settings
    # A model can be exported without the plug-in that holds its steps.
    with suppress(ModelError):
        card = add_processing(card, settings, OFFLINE_LIMITS)
    states = {} if isinstance(source, OnnxSource) else source.find_states()
    exported = states if options.state else {}
    yield "\ninputs"
    yield from format_table([*_list_inputs(card, options.masks), *_list_states(STATE_IN, exported)])
    yield "outputs"
    outputs = [(y.name, y.dtype, list(y.shape), "") for y in card.signature.outputs]
    yield from format_table([*outputs, *_list_states(STATE_OUT, exported)])
    duties = [
        *_describe_ranks(card),
        *describe_preparation(card, settings),
        *_describe_steps("input", settings.inputs),
        *_describe_scaling(card),
        *_describe_masks(card, options),
        *_describe_state(states, options),
        *_describe_steps("output", settings.outputs),
        *_describe_answers(card),
    ]
    if extras := [x["name"] for x in getattr(source, "extra_outputs", ())]:
        where = "from a float32 export" if options.precision == "int8" else "from this file"
        duties.append(f"The graph lacks {listed(extras)}, which ndserve gives {where}.")
    if duties:
        yield "in another runtime"
    for duty in map(escape, duties):
        yield textwrap.fill(
            duty, _WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
        )


def _list_inputs(card: Card, has_masks: bool) -> Iterator[_Row]:
    for spec in card.signature.inputs:
        if not spec.optional:
            numbers = f"whole numbers below {spec.vocabulary}" if spec.vocabulary else ""
            note = "; ".join(filter(None, [", ".join(_name_axes(spec, card)), numbers]))
        elif not card.signature.layers:
            note = "optional"
        elif has_masks:
            note = "rows, steps" if len(spec.shape) == 2 else "a free axis may also have size 1"
        else:
            continue
        shape = list(spec.shape)
        if spec.optional and card.signature.layers and len(shape) == 4:
            shape = [-1, -1, -1, 1] if _get_masked(spec, card).channels_last else [-1, 1, -1, -1]
        yield spec.name, spec.dtype, shape, note


def _get_masked(mask: TensorSpec, card: Card) -> TensorSpec:
    return next(x for x in card.signature.inputs if x.name + MASK_SUFFIX == mask.name)


def _name_axes(spec: TensorSpec, card: Card) -> list[str]:
    """A foreign graph does not say what its axes are, but for a picture's."""
    if card.text and card.text.words:
        return ["rows", *(_WORD_AXES[axis] for axis in AXES[card.text.words.layout])]
    rank, last = len(spec.shape), spec.channels_last
    if card.image and spec.name == card.main_spec.name:
        last = card.image.channels_last
        if rank == 2:
            return ["rows", f"a picture of shape {list(card.image.shape[1:])} in C order"]
    if last is None or rank > max(_AXES):
        return []
    if rank == 2:
        return ["rows", "steps" if spec.time_axis else "features"]
    kind, is_last = ("features", spec.time_axis == 1) if rank == 3 else ("channels", last)
    return ["rows", *_AXES[rank], kind] if is_last else ["rows", kind, *_AXES[rank]]


def _list_states(prefix: str, states: Mapping[str, Shape]) -> Iterator[_Row]:
    return ((prefix + name, "float32", list(shape), "") for name, shape in states.items())


def _describe_ranks(card: Card) -> Iterator[str]:
    """Where the layers take several ranks, the graph has only the first."""
    for spec in card.signature.required_inputs:
        twins = card.signature.find_twins(spec.name)
        if other := next((x.shape for x in twins if len(x.shape) != len(spec.shape)), None):
            setting = f"inputs.{format_toml_key(spec.name)}.shape={list(other)}".replace(", ", ",")
            yield f"For another rank, export with a setting such as --set '{setting}'."


def _describe_steps(
    side: str, sections: Mapping[str, InputSettings | OutputSettings]
) -> Iterator[str]:
    for name, section in sections.items():
        if steps := [x if isinstance(x, str) else str(x.get("name")) for x in section.steps]:
            yield f"Do what the Python steps {listed(steps)} do to the {side} {quoted(name)}."


def _describe_scaling(card: Card) -> Iterator[str]:
    if names := card.scaling.get("inputs"):
        yield f"Do not normalize {listed(names)}, since the graph does that already."
    if names := card.scaling.get("outputs"):
        yield f"Take {listed(names)} in the labels' own units, since the graph undoes the scaling."


def _describe_masks(card: Card, options: Namespace) -> Iterator[str]:
    masks = [x.name for x in card.signature.inputs if x.optional and card.signature.layers]
    if masks and options.masks:
        yield f"Always send {listed(masks)}: 1 for real values, and 0 for padding."
    elif masks:
        yield f"Send no padding, or export {_name_flag('masks', options)}, for {listed(masks)}."


def _describe_state(states: Mapping[str, Shape], options: Namespace) -> Iterator[str]:
    if states and options.state:
        yield (
            f"Start a sequence with zeros for each {STATE_IN}NAME, with as many rows as the input. "
            f"Then send each call's {STATE_OUT}NAME as the next call's {STATE_IN}NAME."
        )
    elif states:
        yield f"Send whole sequences, or export {_name_flag('state', options)}, to go step by step."


def _name_flag(flag: str, options: Namespace) -> str:
    return f"{'in float32 ' * (options.precision == 'int8')}with --{flag}"


def _describe_answers(card: Card) -> Iterator[str]:
    for name, activation in card.activations.items():
        if activation != "none":
            yield f"Apply a {activation} to {quoted(name)} to get probabilities."
    if words := card.text and card.text.words:
        for name, axis in words.step_axes.items():
            yield f"Read {quoted(name)} at each text's last word, along axis {axis}."
    if vectors := card.text and card.text.embedding:
        steps = [
            *(f"pool its unmasked tokens by {pooling!r}" for pooling in vectors.pooling),
            *["join the results"] * (len(vectors.pooling) > 1),
            *["leave the prompt's tokens out"] * (not vectors.include_prompt),
            *[f"keep the first {vectors.dimensions} values"] * bool(vectors.dimensions),
            *["scale it to length 1"] * vectors.normalize,
        ]
        yield f"For a text's vector, {', '.join([f'take {quoted(vectors.output)}', *steps])}."
    if detector := card.detector:
        priors = f", with the priors {list(detector.grid.priors)}" if detector.grid else ""
        if detector.grid and detector.grid.activated:
            priors = "; the graph has applied the sigmoids, the priors and the softmax"
        overlap = f", suppress overlaps above {detector.iou:g}" if detector.iou else ""
        yield (
            f"Decode {listed(detector.outputs)} as {detector.kind} boxes{priors}. Keep those over "
            f"{detector.threshold:g}{overlap}, and map them back to the picture."
        )
    if card.labels:
        yield f"Name the classes, in order: {listed(card.labels)}."
