"""Targets, and the pieces of Markdown in which sections show their figures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

# A section's raw figures, as JSON, by the name of the case.
Cases = Mapping[str, Any]
MET, MISSED = "yes", "**no**"


@dataclass(frozen=True)
class Target:
    what: str
    # It raises KeyError if a figure that it needs is missing.
    measured: Callable[[Cases], float]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"
    # Where this condition fails, the figure is shown with no verdict.
    only_if: tuple[str, Callable[[Cases], bool]] | None = None

    def row(self, cases: Cases) -> list[str]:
        limits = ("at least", self.at_least), ("at most", self.at_most)
        bounds = [f"{word} {limit:g}{self.unit}" for word, limit in limits if limit is not None]
        bounds += [f"if {self.only_if[0]}"] if self.only_if else []
        head = [self.what, ", ".join(bounds)]
        try:
            value = self.measured(cases)
        except KeyError:
            return [*head, "not measured", ""]
        applies = not self.only_if or self.only_if[1](cases)
        verdict = MET if self._is_met(value) else MISSED
        return [*head, f"{number(value)}{self.unit}", verdict if applies else ""]

    def _is_met(self, value: float) -> bool:
        enough = self.at_least is None or value >= self.at_least
        return enough and (self.at_most is None or value <= self.at_most)


def number(value: float) -> str:
    size = abs(value)
    return f"{value:z,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 1 else 3}f}"


def times(ratio: float) -> str:
    return f"{number(ratio)}x"


def show(ratio: Callable[..., float], *arguments: object) -> str:
    """A ratio's cell, which is empty if a figure that it needs is missing."""
    try:
        return times(ratio(*arguments))
    except KeyError:
        return ""


def spread(values: Sequence[float]) -> str:
    """The median, with the range."""
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns hold text, and the others figures."""
    rule = "|" + "---|" * words + "--:|" * (len(head) - words)
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (head, *rows))
    return "\n".join([first, rule, *rest]) if rest else ""
