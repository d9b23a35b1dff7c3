"""Keeps a repository in step with the disk, by first loads, watching and an operator's commands."""

import logging
import os
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ndserve.core.errors import ModelError, NotFound, Overloaded, unknown
from ndserve.formats.model_files import ModelFiles
from ndserve.loading.model_folder import Entry
from ndserve.server.repository import memory
from ndserve.server.repository.catalog import Snapshot, take_snapshot
from ndserve.server.repository.loader import Loader
from ndserve.server.repository.optional_parts import OptionalParts
from ndserve.server.repository.reports import ModelReport, ServedParts, VersionReport
from ndserve.server.repository.versions import Repository, Version

Action = Literal["load", "unload"]

GONE = "its files are gone from the repository"
# The search for skipped files may cross large folders of data, so it gets this share of the time.
_SEARCH_SHARE = 0.01

log = logging.getLogger("ndserve")


class Lifecycle:
    """Its methods block, so none is for the event loop but `report` and `describe`."""

    def __init__(self, loader: Loader, *, allow_none: bool) -> None:
        self.repository = Repository()
        self._loader = loader
        self._catalog = loader.catalog
        self._pool = ThreadPoolExecutor(int(loader.limits.max_loads), "ndserve-load")
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        if allow_none:
            self._catalog.require_paths()
        # These hold where each model lay, and the files that each of its versions last tried.
        self._entries = self._catalog.scan(allow_none=allow_none)
        self._tried: dict[str, dict[str, Snapshot]] = {}
        # What a command has unloaded stays so, whatever happens on disk, until another loads it.
        self._unloaded: dict[str, tuple[str, ...]] = {}
        self._last_look: dict[str, list[Snapshot] | None] = {}
        self._updates: dict[str, Future[None]] = {}
        self._scan_problem = ""
        self._skipped: list[str] = []
        self._next_search = 0.0
        # What served in the worker that this one replaces, until it serves here too.
        self.inherited: ServedParts = {}
        # What was unloaded only because an emptied repository is being filled again.
        self._awaited: ServedParts = {}
        for name, entry in self._entries.items():
            self.repository.put(name, [Version(files.version) for files in entry.versions])

    def report(self) -> tuple[ModelReport, ...]:
        unloaded = (
            ModelReport(name, tuple(VersionReport(n, "failed", "unloaded") for n in numbers), True)
            for name, numbers in list(self._unloaded.items())
            if name not in self.repository
        )
        return *self.repository.report(), *unloaded

    def describe(self) -> tuple[tuple[ModelReport, ...], ServedParts]:
        """The report, and what serves or ought to. An inherited model that is gone has failed."""
        inherited, models = self.inherited, self.report()
        ready = [model.name for model in models if model.default.serves]
        known = {model.name for model in models}
        gone = (
            ModelReport(name, tuple(VersionReport(n, "failed", GONE) for n in numbers))
            for name, numbers in inherited.items()
            if name not in known
        )
        return (*models, *gone), inherited | {name: self._list_served(name) for name in ready}

    def load_all(self) -> None:
        """Follow the disk now, without waiting for it to settle."""
        self.look(settle=False)
        wait(list(self._updates.values()))

    def look(self, *, settle: bool = True) -> None:
        """Start to follow what has changed on disk, and has then stayed so since the last look."""
        try:
            entries = self._catalog.scan(allow_none=True)
        except ModelError as error:
            if str(error) != self._scan_problem:
                log.error("the models are left as they are: %s", error)
            self._scan_problem = str(error)
            return
        self._scan_problem = ""
        found: dict[str, list[Snapshot] | None] = {}
        in_use = {entry.path.parent for entry in entries.values()}
        for name, entry in list(self._entries.items()):
            if name in entries:
                continue
            # A folder that has lost its model file is more likely about to get another, and a
            # repository with no model at all is more likely a volume that is not mounted.
            is_listed = entry.path.parent in in_use and entry.path not in self._catalog.paths
            if is_listed and not os.path.lexists(entry.path):
                found[name] = None
            else:
                entries[name] = lose_files(entry)
        found |= {name: take_snapshots(entry) for name, entry in entries.items()}
        before, self._last_look = self._last_look, found
        self._updates = {name: task for name, task in self._updates.items() if not task.done()}
        for name, seen in found.items():
            settled = not settle or before.get(name, []) == seen
            changed = seen != list(self._tried.get(name, {}).values())
            if settled and changed and name not in self._updates and name not in self._unloaded:
                self._updates[name] = self._pool.submit(self._follow, name, entries.get(name), seen)
        self._warn_of_skipped()

    def _warn_of_skipped(self) -> None:
        if (started := time.monotonic()) < self._next_search:
            return
        known, self._skipped = self._skipped, self._catalog.describe_skipped()
        self._next_search = started + (time.monotonic() - started) / _SEARCH_SHARE
        for note in self._skipped:
            if note not in known:
                log.warning("%s", note)

    def apply(self, name: str, action: Action, *, force: bool = True) -> str | None:
        """Carry out a command, and give the reason if the newest version does not serve after it.

        With `force`, a load also takes the files that watching holds back.
        """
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
        self._pool.submit(self._follow, name, entry, take_snapshots(entry), force=force).result()
        versions = self.repository.versions(name)
        newest = versions.get(entry.versions[0].version) or next(iter(versions.values()), None)
        return newest.error if newest else "it was unloaded meanwhile"

    def find(self, name: str, action: Action) -> Entry:
        """A name is only ever compared with those that a scan found, and never made into a path."""
        if action == "unload" and (held := self._entries.get(name)):
            return held
        if action == "unload" and (numbers := self.inherited.get(name)):
            return Entry(name, Path(), tuple(map(ModelFiles, numbers)))
        entries = self.on_disk()
        if name not in entries:
            raise NotFound(unknown("model", name, entries))
        return entries[name]

    def on_disk(self) -> dict[str, Entry]:
        try:
            entries = self._catalog.scan(allow_none=True)
            if not entries:
                self._catalog.require_paths()
            return entries
        except ModelError as error:
            raise ModelError(self._catalog.hide_paths(str(error))) from None

    def _follow(
        self, name: str, entry: Entry | None, seen: list[Snapshot] | None, *, force: bool = False
    ) -> None:
        with self._locks[name]:
            if entry is None or seen is None:
                if any(v.error == GONE for v in self.repository.versions(name).values()):
                    self._awaited[name] = self._list_served(name)
                self._remove(name)
            elif name not in self._unloaded:
                self._entries[name] = entry
                self._update(name, seen, force)

    def _update(self, name: str, snapshots: list[Snapshot], force: bool) -> None:
        """Load the highest version first, so that the default does not pass through old ones."""
        tried, held = self._tried.get(name, {}), self.repository.versions(name)
        before = self._list_served(name) or self.inherited.get(name) or self._awaited.get(name, {})
        served = {} if force else before
        newest = next(iter(served.values()), ())
        seen = self._tried[name] = {item[0].version: item for item in snapshots}
        versions = {number: Version(number) for number in seen} | held
        self._publish(name, versions)
        for number, files in seen.items():
            if files != tried.get(number) or (force and versions[number].error):
                try:
                    new = self._make_version(name, files, served.get(number, newest))
                except Overloaded:
                    # The files are not at fault, so the next look tries them again.
                    self._tried[name] = tried
                    raise
                versions[number] = new if new.slot else replace(versions[number], error=new.error)
                self._publish(name, versions)
        on_disk = {number: versions[number] for number in seen}
        if not any(on_disk[n].slot and files.model for n, (files, _) in seen.items()):
            # A version that has left the disk serves on until one that is there can take over.
            error = next(iter(on_disk.values())).error
            on_disk |= {
                n: replace(v, error=error) for n, v in held.items() if v.slot and n not in seen
            }
        self._publish(name, on_disk)
        if self._list_served(name):
            self._awaited.pop(name, None)

    def _make_version(self, name: str, files: Snapshot, required: OptionalParts) -> Version:
        return self._loader.load(self._loader.make_slot(name, files), required)

    def _list_served(self, name: str) -> dict[str, OptionalParts]:
        """The highest version first."""
        return {n: v.parts for n, v in self.repository.versions(name).items() if v.slot}

    def _remove(self, name: str) -> None:
        if name in self.repository:
            log.info("%r is unloaded", name)
        self._entries.pop(name, None)
        self._tried.pop(name, None)
        self._publish(name, {})

    def _publish(self, name: str, versions: dict[str, Version]) -> None:
        before = {version.slot for version in self.repository.versions(name).values()}
        self.repository.put(name, versions.values())
        if name in self.inherited and (not versions or self._list_served(name)):
            self.inherited = {key: value for key, value in self.inherited.items() if key != name}
        for number, version in versions.items():
            if version.slot:
                version.slot.is_stale = version.slot.snapshot != self._tried[name].get(number)
        retired = before - {version.slot for version in versions.values()}
        for slot in filter(None, retired):
            slot.is_stale = False
        memory.unload_after_use([slot for slot in retired if slot and slot.queue])


def lose_files(entry: Entry) -> Entry:
    return replace(entry, versions=(ModelFiles(problem=GONE),))


def take_snapshots(entry: Entry) -> list[Snapshot]:
    return [take_snapshot(files) for files in entry.versions]
