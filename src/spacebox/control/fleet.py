"""This replica's view of the workers, and its links to them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spacebox.control import changes
from spacebox.control.authority import FleetAuthority
from spacebox.control.doors import Door, RemoteDoor
from spacebox.control.worker_link import Supply, WorkerAway, WorkerLink
from spacebox.model import fleet
from spacebox.model.errors import Code, SpaceError
from spacebox.model.fleet import LOCAL, Feature, Mode, Worker
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import RuntimeName, choose_runtime
from spacebox.store import workers
from spacebox.store.database import Database

TOPIC = "the fleet"


async def _nothing(*_: object) -> bool:
    return False


class Fleet:
    def __init__(
        self, db: Database, feed: changes.Changes, authority: FleetAuthority, local: Door | None
    ) -> None:
        """With a `local` worker, there is no other."""
        self._db = db
        self._changes = feed
        self._authority = authority
        self._local = local
        self._doors: dict[str, RemoteDoor] = {}
        self._reading = asyncio.Lock()
        self.workers: dict[str, Worker] = {}
        self.followed: set[str] = set()
        """By this replica."""
        self.supply: Supply = _nothing

    @property
    def is_local(self) -> bool:
        return self._local is not None

    def link(self, worker_id: str | None) -> WorkerLink:
        if self._local:
            return WorkerLink(LOCAL, self._local, self.supply)
        if worker_id is None:
            raise WorkerAway(ConnectionRefusedError())
        if worker_id not in self._doors:
            self._doors[worker_id] = RemoteDoor(lambda: self.workers.get(worker_id), self._authority.context)
        return WorkerLink(worker_id, self._doors[worker_id], self.supply)

    def of(self, sandbox: Sandbox) -> WorkerLink:
        if sandbox.unreachable:
            raise fleet.unreachable()
        return self.link(sandbox.worker_id)

    def reachable(self) -> list[Worker]:
        return [each for each in self.workers.values() if each.reachable]

    @property
    def runtimes(self) -> tuple[RuntimeName, ...]:
        """Those of workers that are away count too, or an outage would lower the default's isolation."""
        offered = {name for each in self.workers.values() if each.offer for name in each.offer.runtimes}
        return tuple(name for name in RuntimeName if name in offered)

    def runtime_for(self, asked: RuntimeName | None, fallback: RuntimeName | None) -> RuntimeName:
        if not (offers := [each.offer for each in self.workers.values() if each.offer]):
            raise SpaceError(Code.CAPACITY_UNAVAILABLE, "no worker has joined yet", {"reason": "no_worker"})
        return choose_runtime(asked, self.runtimes, fallback, offers[0].lacking)

    def for_building(self) -> str:
        if self._local:
            return LOCAL
        fit = [each for each in self.reachable() if each.offer and Feature.BUILDS in each.offer.features]
        if not fit:
            raise SpaceError(Code.SERVICE_UNAVAILABLE, "no worker can be reached", {"reason": "no_worker"})
        return min(
            fit, key=lambda each: (each.mode is not Mode.OPEN, each.load.is_short, each.load.promised_mib)
        ).id

    def count_in(self, worker: Worker, memory_mib: int, pools: Sequence[str]) -> None:
        """Until it next reports, so that a burst does not all go to one worker. From any thread."""
        if (now := self.workers.get(worker.id)) is not None:
            left = (replace(each, ready=max(0, each.ready - (each.key in pools))) for each in now.load.pools)
            load = replace(now.load, promised_mib=now.load.promised_mib + memory_mib, pools=tuple(left))
            self.workers = self.workers | {worker.id: replace(now, load=load)}

    async def refresh(self) -> None:
        async with self._reading:
            before, self.workers = (
                self.workers,
                {each.id: each for each in await self._db.read(workers.everyone)},
            )
        for name, door in list(self._doors.items()):
            was, now = before.get(name), self.workers.get(name)
            if now is None or (was and was.reachable and not now.reachable):
                door.hang_up()

    async def changed(self) -> None:
        """Call it after committing a change to a worker."""
        self._changes.announce(TOPIC)
        with suppress(SpaceError):
            await self.refresh()

    async def update(self, worker_id: str, **news: Any) -> None:
        await self._db.write(lambda db: workers.update(db, worker_id, **news), f"worker {worker_id}")
        if news.keys() != {"load"}:
            await self.changed()
