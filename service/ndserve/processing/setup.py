"""Decides, once at load, what each input and output holds and which steps it passes."""

import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_type_hints

import msgspec

from ndserve.core.card import Card, Processing
from ndserve.core.errors import ModelError, quoted, unknown
from ndserve.core.limits import Limits
from ndserve.core.settings import Settings, StepSettings
from ndserve.core.steps import STEPS, Step
from ndserve.processing.classes import Sigmoid, Softmax, is_classifier
from ndserve.processing.pictures.preparation import PreparePicture
from ndserve.processing.tables.spec import add_table

_READ_BY_STEP = "a step reads this model's files"


def add_processing(card: Card, settings: Settings, limits: Limits) -> Card:
    first, main = card.signature.inputs[0], card.main_spec
    inputs = {spec.name: Processing() for spec in card.signature.inputs}
    for name, section in settings.inputs.items():
        steps = _make_steps(section.steps, f"input {quoted(name)}", may_read=name == first.name)
        reads_files = steps and steps[0].takes == "file"
        inputs[name] = (
            Processing("file", steps[0], steps[1:]) if reads_files else Processing(steps=steps)
        )
    if inputs[first.name].file_step:
        if settings.image != Settings().image:
            raise ModelError("model.toml: both [image] and a step read the files; remove one")
        card = replace(card, image=None, refusals=card.refusals | {"pictures": _READ_BY_STEP})
    elif card.image:
        mask = next((x for x in card.signature.inputs if x.name == card.image.mask), None)
        step = PreparePicture(image=card.image, input=main, mask=mask, limits=limits)
        inputs[main.name] = Processing("picture", step, inputs[main.name].steps)
    elif card.text:
        if not card.tokenizer:
            card = _add_tokenizer(card, is_required=settings.text != Settings().text)
        inputs[main.name] = Processing("text" if card.text else "array")
    if inputs[main.name].steps or not card.image:
        # Only the steps know which values the graph should get.
        card = replace(card, pixel_limit=None)

    outputs = {spec.name: Processing() for spec in card.signature.outputs}
    for name, output in settings.outputs.items():
        steps = _make_steps(output.steps, f"output {quoted(name)}")
        outputs[name] = Processing(steps=steps)
        if steps and isinstance(steps[-1], Sigmoid | Softmax):
            if output.activation not in (None, "none", steps[-1].name):
                problem = f"its last step is a {steps[-1].name} already, so remove its activation"
                raise ModelError(f"model.toml, output {quoted(name)}: {problem}")
            # The output holds probabilities now, which must not be activated again.
            card = replace(card, activations=card.activations | {name: "none"})
    card = add_table(replace(card, inputs=inputs, outputs=outputs), settings.table.label)
    for spec in card.signature.outputs:
        if card.detector and spec.name == card.detector.outputs[0]:
            outputs[spec.name] = replace(outputs[spec.name], kind="boxes")
        elif not outputs[spec.name].steps and is_classifier(spec, card):
            outputs[spec.name] = Processing("classes")
    return card


def find_plugin_files(card: Card) -> Iterator[Path]:
    """Find the source files of the steps that are not ours, since they change the answers."""
    for step in filter(None, [card.main_input.file_step, *card.array_steps]):
        module = sys.modules.get(step.__module__)
        path = Path(getattr(module, "__file__", None) or "")
        if not step.__module__.startswith("ndserve.") and path.is_file():
            yield path


def _add_tokenizer(card: Card, *, is_required: bool) -> Card:
    """Keras, for one, saves a tokenizer.json of its own, beside a model that takes arrays."""
    # Only a model of text waits for the library.
    from ndserve.processing.tokenizer import HubTokenizer, UnusableTokenizer

    assert card.text
    try:
        return replace(card, tokenizer=HubTokenizer(card.text))
    except UnusableTokenizer as error:
        if is_required:
            raise
        refusal = f"texts are refused, since {error}"
        return replace(card, text=None, refusals=card.refusals | {"texts": refusal})


def _make_steps(entries: StepSettings, tensor: str, *, may_read: bool = False) -> tuple[Step, ...]:
    steps: list[Step] = []
    for entry in entries:
        options = {"name": entry} if isinstance(entry, str) else dict(entry)
        if (kind := STEPS.get(name := str(options.pop("name", "")))) is None:
            advice = "Import a step of your own with --plugin"
            raise ModelError(f"model.toml, {tensor}: {unknown('step', name, STEPS)}. {advice}")
        place = f"model.toml, {tensor}, step {quoted(name)}"
        known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
        if strange := [key for key in options if key not in known]:
            raise ModelError(f"{place}: {unknown('option', strange[0], known)}")
        if kind.takes == "file" and (steps or not may_read):
            raise ModelError(f"{place}: only the first step of the first input can take a file")
        try:
            types = get_type_hints(kind)
            steps.append(
                kind(**{key: msgspec.convert(x, types[key]) for key, x in options.items()})
            )
        except Exception as error:
            raise ModelError(f"{place}: {error}") from error
    return tuple(steps)
