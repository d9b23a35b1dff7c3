"""Names each row's most probable classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from ndserve.core.card import Card
from ndserve.core.errors import InputError, format_toml_key, listed, quoted, unknown
from ndserve.core.results import Classification, Prediction, Results
from ndserve.processing.classes import check_class_count, has_classes, rank_rows
from ndserve.processing.words import has_step_classes
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.predict import Predict
from ndserve.tasks.tables import Table
from ndserve.tasks.task import Task, check_count

Classes = Results[list[Classification]]


@dataclass
class Classify(Task[Classes]):
    finishes_quickly = False
    reads_last_step = True

    top: int = 5
    # By default it is the only output that has classes.
    output: str | None = None

    def __post_init__(self) -> None:
        check_count("top", self.top)
        self._name = _choose_output(self.engine.card, self.output)
        self._predict = Predict(self.engine, [self._name])

    @property
    def can_take_turns(self) -> bool:
        return True

    def list_text_outputs(self) -> Sequence[str]:
        return self._predict.list_text_outputs()

    def prepare(self, inputs: Inputs) -> RunRequest:
        return self._predict.prepare(inputs)

    def finish(self, prediction: Prediction) -> Classes:
        card, name = self.engine.card, self._name
        scores = self._predict.finish(prediction)[name]
        if not has_classes(name, scores.shape, card):
            raise InputError(
                f"classify needs an output of shape [rows, classes], and {quoted(name)} has "
                f"{list(scores.shape)}"
            )
        return Results(rank_rows(name, scores, int(self.top), card).name_rows())

    def keep(self, result: Classes, turns: int) -> Classes:
        check_class_count(turns * sum(map(len, result)))
        return result

    def join(self, results: Sequence[Classes]) -> Classes:
        return Results(chain.from_iterable(results))

    def add_filtered(self, result: Classes, table: Table) -> Classes:
        found = dict(zip(table.list_kept(), result, strict=False))
        whole = Results(found.get(row, []) for row in range(table.count))
        whole.filtered = table.filtered
        return whole


def list_classifiers(card: Card) -> list[str]:
    """List the outputs that give probabilities of classes. A step's shape is not known yet."""
    known = (name for name in card.outputs if name in card.activations)
    return [x for x in known if scores_classes(x, card) or card.outputs[x].steps]


def scores_classes(name: str, card: Card) -> bool:
    return card.outputs[name].kind == "classes" or has_step_classes(name, card)


def _choose_output(card: Card, asked: str | None) -> str:
    if not (asked is None or (isinstance(asked, str) and asked in card.outputs)):
        raise InputError(unknown("output", str(asked), card.outputs))
    names = [asked] if asked in card.activations else [] if asked else list_classifiers(card)
    if len(names) > 1:
        raise InputError(f"the outputs with classes are {listed(names)}; name one as output")
    if names:
        return names[0]
    if refusal := card.refusals.get("classify"):
        raise InputError(refusal)
    if card.detector and not asked:
        raise InputError("this model is a detector, so use detect")
    labelled = (name for name, output in card.outputs.items() if output.kind == "classes")
    name = asked or next(labelled, next(iter(card.outputs)))
    raise InputError(
        f"nothing says that the output {quoted(name)} scores classes, and how, so use predict. If "
        f"it does, add to model.toml:\n[outputs.{format_toml_key(name)}]\n"
        'activation = <"softmax" or "sigmoid" for logits, or "none" for probabilities>'
    )
