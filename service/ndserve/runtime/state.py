"""Recurrent state, which travels with the requests and names the model that it came from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, StateConflict, listed, quoted
from ndserve.core.limits import Limits
from ndserve.core.source import STATE_IN, Array
from ndserve.runtime.requests import as_numbers


class States:
    def __init__(self, version: str, revision: str | None, limits: Limits) -> None:
        self._version = version
        self._revision = revision
        self._limits = limits
        self._stamp = version if revision is None else f"{version}:{revision}"

    def stamped(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {"version": self._stamp, **arrays}

    def arrays(self, state: Mapping[str, Any]) -> dict[str, Array]:
        """What a caller sent back, once it is known to be from this model."""
        if not state:
            return {}
        stamp = state.get("version")
        if not isinstance(stamp, str) or len(state) < 2:
            raise InputError("expected state to be {} or the map that the last answer gave")
        version, _, revision = stamp.partition(":")
        if version != self._version:
            raise StateConflict(
                f"this state is from version {quoted(version)} and the model is version "
                f"{self._version!r}; ask for that version, or start again with empty state"
            )
        if revision and self._revision not in (None, revision):
            raise StateConflict(
                f"the files of version {version!r} have changed since this state was made; "
                "start again with empty state"
            )
        return {
            name: as_numbers(f"state {quoted(name)}", value, "float32", self._limits)
            for name, value in state.items()
            if name != "version"
        }


def state_feeds(arrays: Mapping[str, Array], shapes: Mapping[str, Shape]) -> dict[str, Array]:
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
