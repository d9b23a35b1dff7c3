"""What one request holds while a model serves it: a deadline, a place in the queue, and bytes."""

from abc import ABC
from collections.abc import Sequence
from time import perf_counter

from ndserve.runtime.requests import RunRequest
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.scheduling.admission import SizeClass
from ndserve.server.scheduling.queue import Job, ModelQueue


class RequestContext(Job, ABC):
    """Does a request's accounting, and never waits. It is also the job for the request's run."""

    queue: ModelQueue

    def __init__(self, slot: VersionSlot, timeout: float | None) -> None:
        self.slot, self.admission = slot, slot.admission
        longest = self.admission.limits.deadline_seconds
        # The deadline is this long after `received`.
        self.timeout = timeout if timeout and timeout < longest else longest
        self.received = perf_counter()
        self.is_admitted = self.is_queued = False
        self.reserved_bytes = 0
        # A request that has been set aside has none.
        self._size_class: SizeClass | None = None

    def reserve(self, size: int) -> None:
        """Count at least this many bytes against the model's limit, or be refused."""
        if size > self.reserved_bytes:
            self.admission.resize(self.reserved_bytes, size)
            self.reserved_bytes = size

    def admit(self, route: str) -> ModelQueue | None:
        """Take a place and start the deadline. Give the model's queue, on lease, if it is loaded.

        The body is in, so no slow sender holds a place or keeps a model in memory.
        """
        self._size_class = self.admission.enter(route, self.reserved_bytes, self.timeout)
        self.is_admitted, self.received, self.work = True, perf_counter(), 0.0
        return self.slot.lease(self)

    def use(self, queue: ModelQueue) -> None:
        self.queue, self.loop_state = queue, queue.get_loop_state()

    def set_request(self, request: RunRequest) -> None:
        self.reserve(request.nbytes)
        self.request, self.info = request, self.queue.describe(request)
        self.key, self.is_short = self.info.cost, self.queue.is_short(self.info)

    def count_successes(
        self, batch: Sequence["RequestContext"], rows: int, submitted: float, started: float
    ) -> tuple[float, ...]:
        """Free and count the requests of one run together. The result is their stages' times."""
        size, received, count, now = 0, 0.0, len(batch), perf_counter()
        first, alike = batch[0], count
        for context in batch:
            size += context.reserved_bytes
            received += context.received
            context.is_admitted, context.reserved_bytes = False, 0
            self.slot.release(context)
            if context._size_class is not first._size_class:
                alike -= 1
                self.admission.leave(context._size_class, now - context.received, context.work)
        moments = received / count, submitted, started, self.ended, now
        self.admission.leave(first._size_class, now - moments[0], first.work, alike)
        self.admission.resize(size, 0)
        self.slot.statistics.count_success(rows, moments, count)
        return moments

    def release(self) -> None:
        """Give back all that it holds, and drop its run if that is still to come."""
        if self.is_queued:
            self.queue.cancel(self)
        if self.is_admitted:
            self.admission.leave(self._size_class, perf_counter() - self.received)
        if self.reserved_bytes:
            self.admission.resize(self.reserved_bytes, 0)
        self.slot.release(self)
        self.is_admitted = self.is_queued = False
        self.reserved_bytes = 0
