"""One version of a model, whether it is in memory or not, and who is using it."""

import hashlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import msgspec

from ndserve.runtime.engine import Engine
from ndserve.server.repository.catalog import Snapshot
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.metrics import Statistics
from ndserve.server.scheduling.queue import ModelQueue
from ndserve.tasks.metadata import describe_model


class VersionSlot:
    """It outlives an eviction. Other files get a slot of their own."""

    def __init__(self, name: str, snapshot: Snapshot, admission: Admission) -> None:
        self.name, self.snapshot, self.admission = name, snapshot, admission
        self.statistics = Statistics()
        self.queue: ModelQueue | None = None
        self.revision: str | None = None
        self.metadata_tag: str | None = None
        # This counts those who wait for `loading`.
        self.waiters = 0
        self.loading: Future[None] | None = None
        # It is true while a load has the memory that it needs.
        self.is_loading = False
        # Its load has been finding no room from the first of these times to the second.
        self.first_refused = self.last_refused = 0.0
        # New requests wait until then, so that a load which needs its memory can have it.
        self.paused_until = 0.0
        # Its files have changed or gone, so it could not come back after an eviction.
        self.is_stale = False
        self.last_used = 0.0
        # It is the size of its tokenizer or its word vectors, which the engine does not count.
        self.text_bytes = 0
        # It is its whole size, as far as the last try to load it could tell.
        self.known_bytes = 0
        self._metadata = b""
        # This gives the time at which each holder took its lease.
        self._leases: dict[object, float] = {}
        self._lock = threading.Lock()

    @property
    def resident_bytes(self) -> int:
        queue = self.queue
        return queue.engine.resident_bytes + self.text_bytes if queue else 0

    @property
    def is_in_use(self) -> bool:
        return bool(self._leases or self.waiters)

    def has_lease_from_before(self, moment: float) -> bool:
        return any(taken < moment for taken in list(self._leases.values()))

    def read_metadata(self) -> dict[str, Any] | None:
        """Give None if it has never been loaded."""
        # The lock keeps an eviction from closing the engine while it is described.
        with self._lock:
            if self.queue:
                return describe_model(self.queue.engine)
        return msgspec.json.decode(self._metadata, type=dict) if self._metadata else None

    def fill(self, queue: ModelQueue) -> None:
        self.metadata_tag = _tag_metadata(queue.engine)
        self.revision, self.last_used = queue.engine.revision, time.monotonic()
        self.queue = queue

    def lease(self, holder: object, *, has_waited: bool = False) -> ModelQueue | None:
        """Keep it loaded until `release`. Give None, and no lease, if it cannot be used now."""
        with self._lock:
            now = time.monotonic()
            if self.queue is None or (now < self.paused_until and not has_waited):
                return None
            self._leases[holder] = self.last_used = now
            return self.queue

    def release(self, holder: object) -> None:
        self._leases.pop(holder, None)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A load goes ahead only for a waiter, and is not evicted before that has had its turn."""
        with self._lock:
            self.waiters += 1
        try:
            yield
        finally:
            with self._lock:
                self.waiters -= 1

    def unload(self) -> bool:
        """Free its memory unless it is in use, and tell whether it is now out of memory."""
        if (queue := self.queue) is None or self.is_in_use:
            return queue is None
        self._metadata = self._metadata or msgspec.json.encode(describe_model(queue.engine))
        with self._lock:
            if self.is_in_use:
                return False
            self.queue = None
        queue.engine.close()
        return True


def _tag_metadata(engine: Engine) -> str:
    """A hash of the revision, and of what the metadata shows that the revision does not cover."""
    how_it_runs = engine.device, engine.batching, engine.optimizations
    facts = engine.revision, how_it_runs, engine.card.settings, engine.card.ignored
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
