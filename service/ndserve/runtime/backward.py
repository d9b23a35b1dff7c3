"""The session that runs a graph of gradients."""

from collections.abc import Mapping, Sequence

from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.limits import Limits
from ndserve.core.source import EPSILON, SHAPE_OF, Array, Graph
from ndserve.runtime.devices import Device
from ndserve.runtime.session import Session, Stop


class BackwardSession(Session):
    """Only a run tells the shapes of a foreign graph's values, so epsilons are checked after it."""

    def __init__(self, graph: Graph, device: Device, limits: Limits) -> None:
        try:
            super().__init__(graph, device, limits)
        except ModelError as error:
            # The model itself serves, so this is no fault of the server's.
            raise InputError(f"these gradients cannot be computed: {error}") from None

    def run(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None = None
    ) -> list[Array]:
        names = [name.removeprefix(EPSILON) for name in feeds if name.startswith(EPSILON)]
        results = super().run([*values, *(SHAPE_OF + name for name in names)], feeds, stop)
        for name, shape in zip(names, results[len(values) :], strict=True):
            if (sent := list(feeds[EPSILON + name].shape)) != shape.tolist():
                raise InputError(
                    f"the epsilon of {quoted(name)} has shape {sent}; expected {shape.tolist()}, "
                    "which is what predict gives for these inputs"
                )
        return results[: len(values)]
