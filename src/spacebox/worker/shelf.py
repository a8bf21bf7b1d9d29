"""Which parcels this host has, which a call lacks, and which copies can go."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import ids
from spacebox.model.limits import MIB
from spacebox.model.parcels import Kind, split
from spacebox.wire import parcels
from spacebox.wire import worker as wire
from spacebox.worker.custody import Custody
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.layers.store import Store
from spacebox.worker.runtimes.firecracker.drives import Drives

# What has just been fetched must still be there when its call is made again.
_SAFE_SECONDS = 20


def collect_programs(home: Home, in_use: set[str] | None) -> None:
    with files.lock_if_free(home.setup_lock) as held:  # else a set-up may be adding one
        if held and in_use is not None:
            installed = Installed.load(home)
            Drives(home).collect(installed, in_use)
            in_use |= {part.digest for part in installed.parts.values()}
            for folder in home.programs.iterdir():
                if f"sha256:{folder.name}" not in in_use:
                    files.remove(folder.rename(folder.with_suffix(".partial")))


class Shelf:
    def __init__(self, settings: Settings, custody: Custody, store: Store) -> None:
        self._home = Home(settings.home)
        self._budget = settings.worker_cache_mib * MIB
        self._custody = custody
        self._store = store
        self._users: Counter[str] = Counter()
        self._used: dict[str, float] = {}
        self._is_cache = False
        """With no blob store, `spare` is never called, and nothing would prune the times of use."""

    def path(self, parcel: str) -> Path:
        """Raises ValueError or a SpaceError for a name that is none."""
        kind, name = split(parcel)
        if kind is Kind.SNAPSHOT:
            return self._custody.snapshots.folder(ids.parse(ids.Prefix.SNAPSHOT, name))
        if kind is Kind.VOLUME:
            return self._custody.volumes.path(name)
        home = self._home
        return folder_of(
            {Kind.LAYER: home.layers, Kind.PROGRAM: home.programs, Kind.DRIVE: home.drives}[kind], name
        )

    def lacking(self, call: wire.Call) -> list[str]:
        named = wire.parcels_of(call)
        for kind, name in map(split, list(named)):
            snapshot = self._custody.snapshots.known.get(name) if kind is Kind.SNAPSHOT else None
            if snapshot and snapshot.has_memory and isinstance(call, wire.Start | wire.Verify):
                named += map(Kind.PROGRAM.of, snapshot.build.programs.values())
                named += map(Kind.DRIVE.of, snapshot.build.drives.values())
        return [each for each in dict.fromkeys(named) if not self.path(each).exists()]

    def is_damaged(self, parcel: str) -> bool:
        kind, name = split(parcel)
        return kind is Kind.SNAPSHOT and self._custody.snapshots.is_damaged(name)

    def wanted(self, call: wire.Call) -> list[str]:
        """From the blob store, for a call that has failed."""
        return [*filter(self.is_damaged, wire.parcels_of(call)), *self.lacking(call)]

    @contextmanager
    def serving(self, call: wire.Call) -> Iterator[None]:
        self._users.update(named := wire.parcels_of(call))
        try:
            yield
        finally:
            self._users -= Counter(named)
            if self._is_cache:
                self._used.update(dict.fromkeys(named, time.time()))

    def _last_use(self, parcel: str) -> float:
        with suppress(FileNotFoundError):
            return self._used.get(parcel) or self.path(parcel).stat().st_ctime
        return 0

    def _is_idle(self, parcel: str) -> bool:
        return parcel not in self._users and self._last_use(parcel) < time.time() - _SAFE_SECONDS

    async def spare(self, call: parcels.Spare) -> None:
        """What was used last has the first claim on the budget. A layer in use here stays."""
        self._is_cache = True
        self._used = {
            parcel: when
            for parcel, when in self._used.items()
            if parcel in call.parcels or when > time.time() - _SAFE_SECONDS
        }
        room, custody = self._budget, self._custody
        in_use = custody.digests_in_use()
        for parcel in sorted(call.parcels, key=self._last_use, reverse=True):
            kind, name = split(parcel)
            if kind is Kind.LAYER and (in_use is None or name in in_use):
                continue
            if (room := room - call.parcels[parcel]) >= 0 or not self._is_idle(parcel):
                continue
            if kind is Kind.LAYER:
                self._store.drop(name)
            elif kind is Kind.SNAPSHOT:
                custody.snapshots.set_aside(name)
        await asyncio.to_thread(custody.snapshots.sweep)
        await self._store.sweep()
