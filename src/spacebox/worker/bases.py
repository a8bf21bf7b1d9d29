"""Base snapshots: a release that has booted and started its apps, and has never been anybody's."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Collection

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.limits import MIB
from spacebox.model.pools import Kind
from spacebox.wire.pools import BaseReport, BaseReports
from spacebox.worker import agent
from spacebox.worker.installed import Installed
from spacebox.worker.instances import Instances
from spacebox.worker.records import Build, Instance
from spacebox.worker.snapshots import Snapshot, Snapshots


class Bases:
    """They are a cache: any of them can go at any time."""

    def __init__(self, settings: Settings, instances: Instances, installed: Installed) -> None:
        root = Home(settings.home).bases
        files.make_folder(root)
        self._budget = settings.base_snapshots_mib * MIB
        self._consoles = settings.firecracker_console
        self._instances = instances
        self._kept = Snapshots(root)
        self._used: dict[str, float] = {}
        self._readers: Counter[str] = Counter()
        self._current: set[str] = set()
        self._earlier = {folder.name for folder in root.iterdir()}
        programs = {part.digest for part in installed.parts.values()}
        for name in self._earlier:
            found = self._kept.known.get(name)
            if not (self._budget and found and programs.issuperset(found.build.programs.values())):
                self._kept.remove(name)

    def _name(self, kind: Kind) -> str:
        return kind.key + ("-console" if self._consoles else "")  # which a microVM gets as it boots

    def of(self, kind: Kind) -> Snapshot | None:
        return self._kept.known.get(self._name(kind))

    def had_one(self, kind: Kind) -> bool:
        """Under an earlier worker, so this is not the first use."""
        return self._name(kind) in self._earlier

    def builds(self) -> list[Build]:
        return [each.build for each in list(self._kept.known.values())]

    def report(self) -> BaseReports:
        def of(base: Snapshot) -> BaseReport:
            checksum = hashlib.sha256(repr(sorted(base.checksums.items())).encode()).hexdigest()
            return BaseReport(
                base.realm, base.build.shape, base.build.image.digest, base.size_bytes, checksum
            )

        return BaseReports(tuple(map(of, list(self._kept.known.values()))))

    async def _remove(self, name: str) -> None:
        if self._kept.known.pop(name, None) is None:
            return
        self._current.discard(name)
        while self._readers[name]:
            await asyncio.sleep(0.01)
        self._readers.pop(name, None)
        self._used.pop(name, None)
        await asyncio.to_thread(self._kept.remove, name)

    async def remove(self, kind: Kind) -> None:
        await self._remove(self._name(kind))

    async def keep_only(self, digests: Collection[str]) -> None:
        for name, snapshot in list(self._kept.known.items()):
            if snapshot.build.image.digest not in digests:
                await self._remove(name)

    async def is_current(self, kind: Kind) -> bool:
        """Whether there is one, and a boot would give the same today. An outdated one is removed."""
        name = self._name(kind)
        if name not in self._current and (snapshot := self.of(kind)):
            build = await self._instances.new_build(kind.shape, kind.image)
            if build != snapshot.build or self._instances.runtimes[kind.shape.runtime].obstacle(snapshot):
                await self._remove(name)
            elif self.of(kind):
                self._current.add(name)
        return name in self._current

    async def restore(self, kind: Kind, *, spare: bool) -> Instance:
        """Call it right after `is_current`. Raises OSError if the base snapshot is no good."""
        snapshot = self._kept.get(self._name(kind))
        self._used[snapshot.id] = time.monotonic()
        self._readers[snapshot.id] += 1
        try:
            await asyncio.to_thread(self._kept.verify, snapshot)
            return await self._instances.restore(snapshot, self._kept.folder(snapshot.id), spare=spare)
        except SpaceError as error:
            if error.code is Code.CAPACITY_UNAVAILABLE:
                raise
            raise OSError(error.message) from None
        finally:
            self._readers[snapshot.id] -= 1

    async def make(self, kind: Kind, needed: Collection[Kind]) -> None:
        """To stay within the budget it removes others, but none that is `needed`."""
        instances, name = self._instances, self._name(kind)

        async def start_apps(instance: Instance) -> None:
            if kind.image.apps and not await agent.start_apps(instance, all_required=True):
                raise unmet("an app did not come up without a network")

        instance = await instances.boot(await instances.new_build(kind.shape, kind.image), spare=True)
        try:
            await instances.bind(instance, None, {}, hook=start_apps)
            await instances.save(instance, self._kept, name, realm=kind.realm)
        finally:
            await instances.destroy(instance)
        self._used[name] = time.monotonic()
        await self._make_room(name, {self._name(each) for each in needed})

    async def _make_room(self, new: str, needed: set[str]) -> None:
        sizes = {name: each.size_bytes for name, each in self._kept.known.items()}
        others = sorted(sizes.keys() - needed - {new}, key=lambda name: self._used.get(name, 0))
        excess = sum(sizes.values()) - self._budget
        if excess > sum(sizes[name] for name in others):
            await self._remove(new)
            raise unmet(f"its {sizes.get(new, 0) // MIB} MiB do not fit into SPACE_BASE_SNAPSHOTS_MIB")
        for name in others:
            if excess > 0:
                excess -= sizes[name]
                await self._remove(name)
