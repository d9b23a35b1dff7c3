"""The runs that every method is made of, as requests for whoever drives the explanation."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from ndserve.core.results import Prediction
from ndserve.core.source import EPSILON, Array, Backward

if TYPE_CHECKING:
    from ndserve.runtime.requests import RunRequest

T = TypeVar("T")
# Yields requests, is sent their answers, and returns a T.
Runs = Generator["RunRequest", Prediction, T]


def forward(base: "RunRequest", feeds: Mapping[str, Array]) -> Runs[Array]:
    """The one output of `base`, for other values."""
    answer = yield replace(base, feeds=dict(feeds), is_callers=False)
    return answer[base.outputs[0]]


def backward(
    base: "RunRequest", feeds: Mapping[str, Array], at: str, epsilon: Array, wrt: Sequence[str]
) -> Runs[Prediction]:
    seeds = Backward(((at, epsilon.dtype.name),), tuple(sorted(wrt)), batch_statistics=False)
    variant = base.variant._replace(fused=False, backward=seeds)
    return (
        yield replace(
            base, variant=variant, feeds={**feeds, EPSILON + at: epsilon}, outputs=tuple(wrt)
        )
    )
