"""The lifecycle under a budget, where a version is idle until a request or a command needs it."""

import time
from concurrent.futures import Future
from contextlib import suppress

from ndserve.core.errors import ModelError, Overloaded
from ndserve.server.repository.budget import NoRoom
from ndserve.server.repository.catalog import Snapshot, take_snapshot
from ndserve.server.repository.lifecycle import GONE, Action, Lifecycle, lose_files, take_snapshots
from ndserve.server.repository.loader import Loader
from ndserve.server.repository.optional_parts import OptionalParts
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.repository.versions import Version

# A load that finds no room is tried again this often.
RETRY_SECONDS = 0.02
# An idle model whose files have changed takes them once they have stayed the same for this long.
_SETTLE_SECONDS = 0.25


class OnDemandLifecycle(Lifecycle):
    def __init__(self, loader: Loader, *, allow_none: bool) -> None:
        super().__init__(loader, allow_none=allow_none)
        # These are the files of each version that has failed on demand, as they were then.
        self._failed: dict[tuple[str, str], Snapshot] = {}

    def start_load(self, slot: VersionSlot) -> Future[None]:
        """Try to load an idle version for its waiters, who then look for the model again.

        It is for the event loop. The future raises Overloaded if there was no room.
        """
        if slot.loading is None or slot.loading.done():
            slot.loading = self._pool.submit(self._load_idle, slot)
        return slot.loading

    def apply(self, name: str, action: Action, *, force: bool = True) -> str | None:
        """A load brings the highest version into memory, and waits for room as a request may."""
        end = time.monotonic() + self._loader.limits.deadline_seconds
        while True:
            try:
                if (problem := super().apply(name, action, force=force)) or action == "unload":
                    return problem
                return self._load_highest(name, end)
            except Overloaded as error:
                if not isinstance(error, NoRoom) or time.monotonic() > end:
                    return str(error)
            time.sleep(_SETTLE_SECONDS)

    def look_at_failed(self) -> None:
        """Give another chance to those whose files have changed, such as by a volume's return."""
        for (name, number), seen in list(self._failed.items()):
            if (now := take_snapshot(seen[0])) == seen:
                continue
            with self._locks[name], suppress(Overloaded):
                version = self.repository.versions(name).get(number)
                if version is None or version.slot:
                    del self._failed[name, number]
                elif self._follow_settled(name):
                    self._failed[name, number] = now

    def _make_version(self, name: str, files: Snapshot, required: OptionalParts) -> Version:
        """New files load at once only if they are to take over from files that are loaded."""
        number, held = files[0].version, self.repository.versions(name).values()
        higher = [v.slot for v in held if v.slot and int(v.number) > int(number)]
        is_default = all(slot.is_stale for slot in higher)
        replaces = any(v.state == "ready" and (is_default or v.number == number) for v in held)
        if replaces or files[0].model is None:
            return super()._make_version(name, files, required)
        return Version(number, self._loader.make_slot(name, files), parts=required)

    def _load_highest(self, name: str, end: float) -> str | None:
        while version := next(iter(self.repository.versions(name).values()), None):
            if version.slot is None or version.slot.queue or version.error:
                return version.error
            if time.monotonic() > end:
                return str(NoRoom())
            with version.slot.waiting():
                try:
                    self._pool.submit(self._load_idle, version.slot).result()
                except NoRoom:
                    time.sleep(RETRY_SECONDS)
        return "it was unloaded meanwhile"

    def _load_idle(self, slot: VersionSlot) -> None:
        name, number = slot.name, slot.snapshot[0].version
        with self._locks[name]:
            if not slot.waiters or slot.queue or not self._holds(slot):
                return
            served = self._list_served(name)
            if not _has_changed(slot):
                version = self._loader.load(slot, served[number])
                # The next try takes the files that came during this one.
                if version.error and _has_changed(slot):
                    return
            elif self._follow_settled(name) and self._holds(slot):
                version = Version(
                    number, error=self.repository.versions(name)[number].error or GONE
                )
            else:
                return
            self._publish(name, self.repository.versions(name) | {number: version})
            if version.error:
                self._failed[name, number] = take_snapshot(slot.snapshot[0])
                self._awaited[name] = served

    def _holds(self, slot: VersionSlot) -> bool:
        return any(v.slot is slot for v in self.repository.versions(slot.name).values())

    def _follow_settled(self, name: str) -> bool:
        """Take a model's files as they are now, unless they are still changing."""
        looks = []
        for pause in 0, _SETTLE_SECONDS:
            time.sleep(pause)
            entry = lose_files(self._entries[name])
            with suppress(ModelError):
                entry = self._catalog.scan(allow_none=True).get(name, entry)
            looks.append(take_snapshots(entry))
        if is_settled := looks[0] == looks[1]:
            self._entries[name] = entry
            self._update(name, looks[1], force=False)
        return is_settled


def _has_changed(slot: VersionSlot) -> bool:
    return take_snapshot(slot.snapshot[0]) != slot.snapshot
