"""Keeps a repository in step with the disk: the first loads, watching, and an operator's orders."""

import logging
import os
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Literal

from ndserve.errors import ModelError, NotFound, unknown
from ndserve.folders import Entry
from ndserve.serving import memory
from ndserve.serving.catalog import Snapshot, snapshot
from ndserve.serving.loader import Loader
from ndserve.serving.reports import ModelReport, VersionReport
from ndserve.serving.repository import Repository, Version

Action = Literal["load", "unload"]

log = logging.getLogger("ndserve")


class Lifecycle:
    """Its methods block, so none is for the event loop but `report`."""

    def __init__(self, loader: Loader, *, allow_none: bool) -> None:
        self.repository = Repository()
        self._loader = loader
        self._catalog = loader.catalog
        self._pool = ThreadPoolExecutor(int(loader.limits.max_loads), "ndserve-load")
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        # For each model that is held: where it lay, and the files that each version last tried.
        self._entries = self._catalog.scan(allow_none=allow_none)
        self._tried: dict[str, dict[str, Snapshot]] = {}
        # What an order has unloaded stays so, whatever happens on disk, until another loads it.
        self._unloaded: dict[str, tuple[str, ...]] = {}
        self._last_look: dict[str, list[Snapshot] | None] = {}
        self._updates: dict[str, Future[None]] = {}
        self._scan_problem = ""
        for name, entry in self._entries.items():
            self.repository.put(name, [Version(files.version) for files in entry.versions])

    def report(self) -> tuple[ModelReport, ...]:
        unloaded = (
            ModelReport(name, tuple(VersionReport(n, "failed", "unloaded") for n in numbers), True)
            for name, numbers in list(self._unloaded.items())
            if name not in self.repository
        )
        return *self.repository.report(), *unloaded

    def load_all(self) -> None:
        """Follow the disk now, without waiting for it to settle."""
        self.look(settle=False)
        wait(list(self._updates.values()))

    def look(self, *, settle: bool = True) -> None:
        """Start to follow what has changed on disk, and has then stayed so since the last look."""
        try:
            entries = self._catalog.scan(allow_none=True)
        except ModelError as error:
            # Most likely a mount that is away or a link that is being replaced.
            if str(error) != self._scan_problem:
                log.error("the models are left as they are: %s", error)
            self._scan_problem = str(error)
            return
        self._scan_problem = ""
        found: dict[str, list[Snapshot] | None] = {
            name: None
            for name, entry in list(self._entries.items())
            # A folder that has lost its model file is more likely about to get another.
            if not os.path.lexists(entry.path)
        }
        found |= {name: _snapshots(entry) for name, entry in entries.items()}
        before, self._last_look = self._last_look, found
        self._updates = {name: task for name, task in self._updates.items() if not task.done()}
        for name, seen in found.items():
            settled = not settle or before.get(name, []) == seen
            changed = seen != list(self._tried.get(name, {}).values())
            if settled and changed and name not in self._updates and name not in self._unloaded:
                self._updates[name] = self._pool.submit(self._follow, name, entries.get(name), seen)

    def obey(self, name: str, action: Action) -> str | None:
        """Carry out an order, and give the reason if the newest version does not serve after it."""
        try:
            entry = self.find(name, action)
        except (ModelError, NotFound) as error:
            return str(error)
        if action == "unload":
            with self._locks[name]:
                self._unloaded[name] = tuple(files.version for files in entry.versions)
                self._remove(name)
            return None
        self._unloaded.pop(name, None)
        self._pool.submit(self._follow, name, entry, _snapshots(entry), retry=True).result()
        newest = self.repository.versions(name).get(entry.versions[0].version)
        return newest.error if newest else "it was unloaded meanwhile"

    def find(self, name: str, action: Action) -> Entry:
        """A name is only ever compared with those that a scan found, and never made into a path."""
        if action == "unload" and (held := self._entries.get(name)):
            return held
        entries = self.on_disk()
        if name not in entries:
            raise NotFound(unknown("model", name, entries))
        return entries[name]

    def on_disk(self) -> dict[str, Entry]:
        try:
            return self._catalog.scan(allow_none=True)
        except ModelError as error:
            raise ModelError(self._catalog.without_paths(str(error))) from None

    def _follow(
        self, name: str, entry: Entry | None, seen: list[Snapshot] | None, *, retry: bool = False
    ) -> None:
        with self._locks[name]:
            if entry is None or seen is None:
                self._remove(name)
            elif name not in self._unloaded:
                self._entries[name] = entry
                self._update(name, {item[0].version: item for item in seen}, retry)
        memory.trim()

    def _update(self, name: str, seen: dict[str, Snapshot], retry: bool) -> None:
        """From the highest version down, so that the default does not pass through old ones."""
        tried = self._tried.get(name, {})
        versions = {number: Version(number) for number in seen} | self.repository.versions(name)
        self.repository.put(name, versions.values())
        for number, files in seen.items():
            if files != tried.get(number) or (retry and versions[number].error):
                new = self._loader.load(name, files)
                if new.scheduler is None:
                    new = replace(new, scheduler=versions[number].scheduler)
                versions[number] = new
                self._publish(name, versions)
        self._tried[name] = seen
        # A version that has left the disk serves on until one that is there can take over.
        replaced = any(versions[number].scheduler for number in seen)
        self._publish(
            name, {n: v for n, v in versions.items() if n in seen or (v.scheduler and not replaced)}
        )

    def _remove(self, name: str) -> None:
        if name in self.repository:
            log.info("%r is unloaded", name)
        self._entries.pop(name, None)
        self._tried.pop(name, None)
        self._publish(name, {})

    def _publish(self, name: str, versions: dict[str, Version]) -> None:
        before = {version.scheduler for version in self.repository.versions(name).values()}
        self.repository.put(name, versions.values())
        retired = before - {version.scheduler for version in versions.values()}
        memory.trim_after(scheduler.engine for scheduler in retired if scheduler)


def _snapshots(entry: Entry) -> list[Snapshot]:
    return [snapshot(files) for files in entry.versions]
